//! Running as a step of a GitHub workflow: its outputs and summary, and the verdict on its commit.

mod annotations;
pub mod cache;
mod report;

use std::io::Write;
use std::path::Path;

use jlkiln_runner::{Error, Result};
use serde_json::Value;

pub use self::report::CommitReport;

/// GitHub's limit on one output, and on one step's summary.
const MAX_FILE_ENTRY: usize = 1_000_000;

#[derive(clap::Args)]
pub struct Flag {
    /// Act as a step of a GitHub workflow: set its outputs, and report on its commit
    #[arg(long)]
    github: bool,
}

pub struct Workflow {
    event: Value,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether this process is a step of a workflow, with or without `--github`.
pub fn is_runner() -> bool {
    variable("GITHUB_ACTIONS").is_some()
}

/// A self-hosted runner builds for whichever repository asks.
pub fn is_shared_runner() -> bool {
    is_runner() && !is_hosted()
}

fn is_hosted() -> bool {
    variable("RUNNER_ENVIRONMENT").as_deref() == Some("github-hosted")
}

fn append(variable_name: &str, text: &str) -> std::io::Result<()> {
    let Some(path) = variable(variable_name) else { return Ok(()) };
    fs_err::OpenOptions::new().create(true).append(true).open(path)?.write_all(text.as_bytes())
}

impl Flag {
    pub fn workflow(&self) -> Result<Option<Workflow>> {
        if !self.github {
            return Ok(None);
        }
        let Some(file) = variable("GITHUB_EVENT_PATH") else {
            return Ok(Some(Workflow { event: Value::Null }));
        };
        let text = jlkiln_dist::files::read_text(Path::new(&file), 64 << 20)?;
        let event = serde_json::from_str(&text)
            .map_err(|error| Error::Usage(format!("{file} is not an event: {error}")))?;
        Ok(Some(Workflow { event }))
    }

    /// For a step that runs the project's code on this machine.
    pub fn workflow_to_build(&self) -> Result<Option<Workflow>> {
        let workflow = self.workflow()?;
        if !is_hosted() {
            workflow.iter().try_for_each(Workflow::refuse_fork)?;
        }
        Ok(workflow)
    }
}

impl Workflow {
    /// Fails if the code comes from a fork.
    pub fn refuse_fork(&self) -> Result<()> {
        let sources = ["/pull_request/head/repo", "/workflow_run/head_repository"];
        let own = &self.event["repository"]["full_name"];
        if sources
            .iter()
            .filter_map(|path| self.event.pointer(path))
            .any(|source| source["full_name"] != *own)
        {
            let advice = "Review it, and push it to a branch of this repository.";
            return Err(Error::Refused(format!(
                "code from a fork does not run on a self-hosted machine. {advice}"
            )));
        }
        Ok(())
    }

    pub fn is_public(&self) -> bool {
        self.event["repository"]["private"] == false
    }

    /// Differs for each run of the workflow, and for each new attempt at one.
    pub fn run_name(&self) -> String {
        ["GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT"]
            .map(|name| variable(name).unwrap_or_default())
            .join(".")
    }

    /// A pull request runs on a merge commit that nobody sees, so its head gets the verdict.
    fn commit(&self) -> Option<String> {
        self.event["pull_request"]["head"]["sha"]
            .as_str()
            .map(String::from)
            .or_else(|| variable("GITHUB_SHA"))
    }

    /// The job's later steps find the programs in `folder`.
    pub fn add_to_path(&self, folder: &Path) -> Result<()> {
        Ok(append("GITHUB_PATH", &format!("{}\n", folder.display()))?)
    }

    pub fn set_output(&self, name: &str, value: &str) -> Result<()> {
        if value.len() > MAX_FILE_ENTRY {
            let advice = "List fewer cells, or use `jlkiln submit`, which has no such limit.";
            return Err(Error::Usage(format!(
                "the output `{name}` would pass GitHub's limit of 1 MB. {advice}"
            )));
        }
        Ok(append("GITHUB_OUTPUT", &format!("{name}={}\n", value.replace(['\n', '\r'], " ")))?)
    }
}
