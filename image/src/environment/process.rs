//! One process of a build, from its command to its end.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use jlkiln_runner::Result;
use jlkiln_runner::host::sandbox::Sandbox;
use jlkiln_runner::process::{Ended, Invocation};
use jlkiln_supervise::Limits;

use super::Build;
use crate::protocol::{Exchange, Request};

pub(crate) struct Process<'a> {
    pub(super) build: &'a Build<'a>,
    pub command: Command,
    pub sandbox: Sandbox,
    /// Where it starts.
    pub folder: PathBuf,
    /// With `None`, it gets what is left of the build's time.
    pub time_limit: Option<Duration>,
}

impl<'a> Process<'a> {
    pub(super) fn new(build: &'a Build<'a>, command: Command) -> Self {
        let sandbox = build.sandbox.clone();
        Self { build, command, sandbox, folder: build.workspace.scratch(), time_limit: None }
    }

    /// Has Julia compile for the oldest processor that the image is meant for. Packages probe the
    /// processor while they are precompiled.
    pub fn on_baseline_cpu(mut self) -> Self {
        self.command.args(["-C", self.build.job.options.cpu_baseline()]);
        self
    }

    /// For a program that does so little that compiling it would take longer than running it.
    pub fn interpreted(mut self) -> Self {
        self.command.arg("--compile=min");
        self
    }

    pub fn run(&self) -> Result<Ended> {
        let Build { context, host, log, job, deadline, .. } = self.build;
        let deadline = deadline.get_or_init(|| Instant::now() + Duration::from_secs(job.timeout));
        let time_left = deadline.saturating_duration_since(Instant::now());
        let limits = Limits {
            idle: Some(Duration::from_secs(300)),
            // A package that leaves a task open prints that it is waiting, for ever.
            output_is_progress: false,
            memory: host.free_memory() / 100 * 97,
            processes: 512,
            respawner: Some("julia"),
            backtracer: Some("julia"),
            ..Limits::generous(self.time_limit.unwrap_or(time_left))
        };
        let Self { command, sandbox, folder, .. } = self;
        Invocation { command, sandbox, folder, limits: &limits }.run(context, log, None)
    }

    /// Runs the program of `request`, and returns its last reply if it gave any.
    pub fn ask<R: Request>(self, request: &R) -> Result<(Ended, Option<R::Reply>)> {
        let scratch = self.build.workspace.scratch();
        self.ask_in(&scratch, request)
    }

    /// As [`Self::ask`], with the request in `folder`. Processes that run at once each need their own.
    pub fn ask_in<R: Request>(
        mut self,
        folder: &Path,
        request: &R,
    ) -> Result<(Ended, Option<R::Reply>)> {
        let exchange = Exchange::new(folder, request)?;
        exchange.add_to(&mut self.command, &self.build.programs);
        Ok((self.run()?, exchange.reply()?))
    }
}
