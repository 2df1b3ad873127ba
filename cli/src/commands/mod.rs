//! One file for each command.

mod action;
mod agent;
mod agents;
mod audit;
mod build;
mod clean;
mod completions;
mod diagnose;
mod doctor;
mod exec;
mod fetch;
mod files;
mod gc;
mod init;
mod job;
mod keygen;
mod list;
mod lock;
mod path;
mod plan;
mod publish;
mod renew;
mod reproduce;
mod revoke;
mod run;
mod scan;
mod schema;
mod stage;
mod status;
mod submit;
mod uninstall;
mod update;
mod verify;

use jlkiln_runner::Result;

use crate::exit::ExitCode;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    Build(build::Args),
    Init(init::Args),
    Plan(plan::Args),
    Files(files::Args),
    Lock(lock::Args),
    Run(run::Args),
    Stage(stage::Args),
    Job(job::Args),
    Submit(submit::Args),
    Publish(publish::Args),
    Agent(agent::Args),
    Agents(agents::Args),
    Audit(audit::Args),
    Scan(scan::Args),
    Diagnose(diagnose::Args),
    Status(status::Args),
    Fetch(fetch::Args),
    Exec(exec::Args),
    List(list::Args),
    Update(update::Args),
    Path(path::Args),
    Uninstall(uninstall::Args),
    Verify(verify::Args),
    Keygen(keygen::Args),
    Renew(renew::Args),
    Revoke(revoke::Args),
    Gc(gc::Args),
    Reproduce(reproduce::Args),
    Doctor(doctor::Args),
    Clean(clean::Args),
    Schema(schema::Args),
    #[command(hide = true)]
    Action(action::Args),
    Completions(completions::Args),
}

impl Command {
    pub fn run(&self, output: &Output) -> Result<ExitCode> {
        match self {
            Self::Build(args) => build::run(args, output),
            Self::Init(args) => init::run(args, output),
            Self::Plan(args) => plan::run(args, output),
            Self::Files(args) => files::run(args, output),
            Self::Lock(args) => lock::run(args, output),
            Self::Run(args) => run::run(args, output),
            Self::Stage(args) => stage::run(args, output),
            Self::Job(args) => job::run(args, output),
            Self::Submit(args) => submit::run(args, output),
            Self::Publish(args) => publish::run(args, output),
            Self::Agent(args) => agent::run(args, output),
            Self::Agents(args) => agents::run(args, output),
            Self::Audit(args) => audit::run(args, output),
            Self::Scan(args) => scan::run(args, output),
            Self::Diagnose(args) => diagnose::run(args, output),
            Self::Status(args) => status::run(args, output),
            Self::Fetch(args) => fetch::run(args, output),
            Self::Exec(args) => exec::run(args, output),
            Self::List(args) => list::run(args, output),
            Self::Update(args) => update::run(args, output),
            Self::Path(args) => path::run(args, output),
            Self::Uninstall(args) => uninstall::run(args, output),
            Self::Verify(args) => verify::run(args, output),
            Self::Keygen(args) => keygen::run(args, output),
            Self::Renew(args) => renew::run(args, output),
            Self::Revoke(args) => revoke::run(args, output),
            Self::Gc(args) => gc::run(args, output),
            Self::Reproduce(args) => reproduce::run(args, output),
            Self::Doctor(args) => doctor::run(args, output),
            Self::Clean(args) => clean::run(args, output),
            Self::Schema(args) => schema::run(args, output),
            Self::Action(args) => action::run(args, output),
            Self::Completions(args) => completions::run(args, output),
        }
    }
}
