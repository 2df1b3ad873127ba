use std::path::PathBuf;

use jlkiln_agent::project::Project;
use jlkiln_runner::Result;
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::Output;

/// Flag known-bad versions and settings, from the project's files alone
#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let project = Project::open(&args.dir)?;
    let findings = project.audit()?;
    output.data(&json!({ "findings": findings }), || {
        if !findings.is_empty() {
            output.findings(&findings)
        } else if project.folder.manifest_file(None).is_none() && !project.lock_file().exists() {
            "Nothing found, but no versions are pinned yet. Run `jlkiln lock` first.\n".into()
        } else {
            "No known problems.\n".into()
        }
    });
    Ok(ExitCode::of_findings(&findings))
}
