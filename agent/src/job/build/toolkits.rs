//! Asking the runtime JLL that a build has downloaded whether it has the build's toolkit.

use jlkiln_matrix::Finding;
use jlkiln_matrix::advisory::{RUNTIME_JLL, toolkit_refusal};

use super::compile::Compiler;
use crate::project::cuda::toolkits_in;

/// The JLL itself only logs that, and the image could then never use a GPU.
pub(super) fn refusal(compiler: &Compiler<'_>) -> Option<Finding> {
    let job = compiler.job;
    let jll = job.packages.iter().find(|package| package.name == RUNTIME_JLL)?;
    let dependency = compiler.dependencies.iter().find(|it| it.uuid == jll.uuid)?;
    let offered = toolkits_in(&compiler.workspace.bundle().join(&dependency.folder));
    toolkit_refusal(jll, &offered, job.target.cuda?).filter(|_| !offered.is_empty())
}
