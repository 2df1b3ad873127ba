//! Trying the scan for leaks and the repair on planted ones, since both lean on Julia's internals.

use jlkiln_matrix::Finding;
use jlkiln_matrix::version::Version;
use jlkiln_triage::CauseId;
use serde::Deserialize;
use serde_json::json;

use super::compile::Compiler;
use crate::Result;

/// Whether jlkiln's own tests do this, so that a build need not.
pub(super) fn is_covered_by_tests(julia: &Version) -> bool {
    matches!(julia.series(), (1, 10) | (1, 12))
}

/// `None` if both work.
pub(super) fn run(compiler: &mut Compiler<'_>) -> Result<Option<Finding>> {
    #[derive(Deserialize)]
    struct Reply {
        fault: Option<String>,
    }
    compiler.phase("self-test");
    let scratch = compiler.workspace.scratch();
    let exchange = compiler.exchange(&json!({}))?;
    let mut julia = compiler.toolchain.julia();
    julia.arg(compiler.driver("leaks/self_test.jl")).arg(&exchange.request);
    let step = compiler.run(&julia, &scratch)?;
    let Reply { fault } =
        exchange.reply()?.unwrap_or(Reply { fault: Some("Julia stopped".into()) });
    let version = &compiler.job.julia.version;
    Ok(fault.map(|fault| {
        let message =
            format!("The scan for leaks is blind on Julia {version}: in a self-test, {fault}.");
        CauseId::ScanBlind.finding().saying(message).with_evidence(&step.excerpt)
    }))
}
