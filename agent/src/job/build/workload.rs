//! Running the workload, whose trace says what an image must have compiled.

use std::process::Command;

use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files;
use jlkiln_matrix::job::GpuTrace;
use jlkiln_matrix::{Finding, Status};
use jlkiln_triage::CauseId;
use serde_json::json;

use super::compile::{Compiler, PRECOMPILE_FALLBACK};
use crate::Result;
use crate::host::sandbox::Sandbox;
use crate::inspect::secrets;
use crate::julia::drivers::Exchange;
use crate::julia::process::{Fallback, Step, Stop};

pub(super) const TRACE_FILE: &str = "trace.jl";

/// What became of a workload that wants a GPU.
#[derive(Default)]
pub(super) struct GpuOutcome {
    pub trace: Option<GpuTrace>,
    /// Why it did not run on one.
    pub warning: Option<Finding>,
}

impl Compiler<'_> {
    /// Has `julia` load the packages and run the workload, and leaves the trace in [`TRACE_FILE`].
    ///
    /// What is not precompiled yet is so under the image's own CPU target, because packages probe
    /// the CPU meanwhile.
    pub(super) fn warm(&mut self, mut julia: Command) -> Result<(), Stop> {
        let job = self.job;
        julia
            .args(["-C", job.options.cpu_baseline(), "--trace-compile"])
            .arg(self.file(TRACE_FILE));
        julia.arg(self.driver("warm.jl"));
        let cells = job.workload_cells();
        let has_gpu = !self.host.gpu_ids.is_empty()
            && cells.iter().any(|cell| self.host.machine.mismatch(cell).is_none());
        match &job.earlier_trace {
            _ if has_gpu => self.trace_on_gpu(julia),
            Some(trace) => self.take_trace(julia, trace),
            None if !cells.is_empty() => self.trace_without_gpu(julia),
            None => {
                let step = self.run_warm(julia, !job.options.trim, self.sandbox.clone())?;
                require_success(&step)
            }
        }
    }

    fn run_warm(
        &mut self,
        mut julia: Command,
        runs_workload: bool,
        sandbox: Sandbox,
    ) -> Result<Step> {
        let project = self.project_folder();
        let workload = self.job.options.workload.as_ref().filter(|_| runs_workload);
        let workload = workload.map(|file| project.join(file));
        let request = json!({ "packages": self.job.roots, "workload": workload });
        julia.arg(Exchange::new(&self.workspace.scratch(), &request)?.request);
        self.run_in(&sandbox, &julia, &project)
    }

    fn trace_on_gpu(&mut self, julia: Command) -> Result<(), Stop> {
        let mut sandbox = self.sandbox.clone();
        sandbox.show_gpus(self.host, &self.file("gpu"))?;
        require_success(&self.run_warm(julia, true, sandbox)?)?;
        let listing = Listing::from([(TRACE_FILE.into(), Content::File(self.file(TRACE_FILE)))]);
        // A type's parameter may be any symbol, and the trace is published.
        let secrets = secrets::scan_listing(&listing)?;
        if !secrets.is_empty() {
            return Err(Stop::Failed(secrets.into()));
        }
        self.gpu.trace = Some(GpuTrace {
            files: self.files.put_source(&listing)?,
            gpu: self.host.machine.gpus[0].name.clone(),
            job: self.job.id(),
        });
        Ok(())
    }

    /// The packages are still loaded, since that precompiles them.
    fn take_trace(&mut self, julia: Command, trace: &GpuTrace) -> Result<(), Stop> {
        require_success(&self.run_warm(julia, false, self.sandbox.clone())?)?;
        let folder = self.file("earlier-trace");
        files::remove_tree(&folder)?;
        self.files.unpack_source(&trace.files, &folder)?;
        files::rename(&folder.join(TRACE_FILE), &self.file(TRACE_FILE))?;
        let age = match trace.job == self.job.id() {
            true => "for the same inputs",
            false => "for an earlier build, so newer code is compiled on first use",
        };
        self.warn_of_gpu(format!("The image has what it compiled on {} {age}.", trace.gpu));
        self.gpu.trace = Some(trace.clone());
        Ok(())
    }

    /// The workload may well fail, and what it has compiled by then is still of use.
    fn trace_without_gpu(&mut self, julia: Command) -> Result<(), Stop> {
        let mut sandbox = self.sandbox.clone();
        sandbox.hide_gpus();
        let step = self.run_warm(julia, true, sandbox)?;
        match require_success(&step) {
            Err(Stop::Failed(failure))
                if step.phase.is_some() && failure.status == Status::Fail =>
            {
                self.log.line("The workload failed without a GPU, and the build goes on.");
            }
            other => other?,
        }
        self.warn_of_gpu("No earlier trace exists, so GPU code is compiled at each start.".into());
        Ok(())
    }

    fn warn_of_gpu(&mut self, consequence: String) {
        let message = format!("The workload did not run on a GPU. {consequence}");
        self.gpu.warning =
            Some(CauseId::WorkloadWithoutGpu.finding().saying(message).into_warning());
    }
}

/// The driver announces a phase only once the packages have loaded.
fn require_success(step: &Step) -> Result<(), Stop> {
    let exit =
        if step.phase.is_some() { CauseId::WorkloadFailed } else { PRECOMPILE_FALLBACK.exit };
    step.require_success(Fallback { exit, ..PRECOMPILE_FALLBACK })
}
