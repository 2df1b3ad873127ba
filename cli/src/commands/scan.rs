use std::path::PathBuf;

use jlkiln_agent::pipeline::scan;
use jlkiln_agent::project::{Folder, Project};
use jlkiln_runner::{Error, Result};
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::Output;
use crate::signals;

/// Find GPU leaks in a project, or in an image, archive or app that any tool built
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".", value_name = "DIR|FILE")]
    path: PathBuf,
    /// Read a project's bitcode instead of inferring it. This is the reference, and takes minutes
    #[arg(long)]
    deep: bool,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let mut context = output.context()?;
    context.shares_caches = !crate::github::is_shared_runner();
    signals::cancel_on_interrupt(&context)?;
    let (findings, glibc) = if Folder::find(&args.path)?.is_some() {
        (scan::project(&context, &Project::open(&args.path)?, args.deep)?, None)
    } else if args.deep {
        return Err(Error::Usage(format!(
            "`--deep` needs a project, and {} has no Project.toml.",
            args.path.display()
        )));
    } else {
        let report = scan::built(&context, &args.path)?;
        (report.findings, report.glibc)
    };
    output.data(&json!({ "findings": findings, "glibc": glibc }), || {
        let verdict = if findings.is_empty() {
            "No leaks found.\n".into()
        } else {
            output.findings(&findings)
        };
        verdict + &glibc.map(|glibc| format!("Needs glibc {glibc} or later.\n")).unwrap_or_default()
    });
    Ok(ExitCode::of_findings(&findings))
}
