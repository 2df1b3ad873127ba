//! The three ways to make an image, and the choice among them.

pub(super) mod chained;
pub(super) mod donors;
pub(super) mod native;
mod packagecompiler;

use std::path::PathBuf;

use jlkiln_matrix::Finding;
use jlkiln_matrix::advisory::repair_obstacle;
use jlkiln_matrix::config::{Backend, BuildOptions, Compile};
use jlkiln_matrix::job::BuildJob;
use jlkiln_triage::CauseId;

use self::chained::Unchained;
use super::compile::Compiler;
use super::leaks::Scan;
use super::writer::Goal;
use crate::julia::process::Stop;

/// A linked image.
pub(super) struct Built {
    pub backend: Backend,
    /// Why it is a whole image, where a chained one was preferred.
    pub fallback_reason: Option<String>,
    pub image: PathBuf,
    /// The files that must lie beside it, relative to its folder.
    pub donors: Vec<String>,
    pub scan: Scan,
}

/// Whether the build starts by making package images.
pub(super) fn tries_chained(options: &BuildOptions) -> bool {
    let is_wanted = options.prefer_chained || options.backend == Backend::Chained;
    is_wanted && !options.trim && options.compile != Compile::All
}

/// What the image process is to do about leaks.
fn goal(job: &BuildJob) -> Goal {
    match repair_obstacle(&job.options, &job.julia.version) {
        None => Goal::Repaired,
        Some(_) => Goal::Clean,
    }
}

/// Builds with the backend that the job prefers, or else with the one that it falls back to.
pub(super) fn build(
    compiler: &mut Compiler<'_>,
    warnings: &mut Vec<Finding>,
) -> Result<Built, Stop> {
    let options = &compiler.job.options;
    let whole = match options.backend {
        Backend::Chained => return chained::build(compiler, warnings).map_err(refuse),
        Backend::Native => native::build,
        Backend::PackageCompiler => packagecompiler::build,
    };
    if !options.prefer_chained {
        return whole(compiler, warnings);
    }
    let reason = match chained::build(compiler, warnings) {
        Ok(built) => return Ok(built),
        Err(Unchained::Stopped(stop)) => return Err(stop),
        Err(Unchained::Unsupported(reason)) => reason,
        Err(Unchained::Failed { reason, evidence }) => {
            let warning = cannot_chain(&reason).with_evidence(&evidence).into_warning();
            compiler
                .context
                .warn(format_args!("{} Building a whole one instead.", warning.message));
            warnings.push(warning);
            reason
        }
    };
    compiler.log.line(&format!("Building a whole image, because {reason}."));
    Ok(Built { fallback_reason: Some(reason), ..whole(compiler, warnings)? })
}

fn cannot_chain(reason: &str) -> Finding {
    CauseId::CannotChain.finding().saying(format!("The image cannot be chained, because {reason}."))
}

/// With `backend = "chained"`, there is nothing to fall back to.
fn refuse(unchained: Unchained) -> Stop {
    let found = match unchained {
        Unchained::Stopped(stop) => return stop,
        Unchained::Unsupported(reason) => cannot_chain(&reason),
        Unchained::Failed { reason, evidence } => cannot_chain(&reason).with_evidence(&evidence),
    };
    Stop::Failed(vec![found].into())
}
