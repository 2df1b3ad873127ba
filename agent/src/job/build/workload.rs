//! Running the workload, whose trace says what an image must have compiled.

use std::collections::BTreeSet;
use std::process::Command;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::job::GpuTrace;
use jlkiln_matrix::{Finding, Status};
use jlkiln_triage::CauseId;
use serde_json::json;

use super::compile::{Compiler, PRECOMPILE_FALLBACK};
use crate::Result;
use crate::host::tree;
use crate::inspect::secrets;
use crate::julia::process::{Fallback, Step, Stop};

pub(super) const TRACE_FILE: &str = "trace.jl";
/// The kernels that the workload launched, if they can be shipped.
pub(super) const KERNELS_FILE: &str = "kernels.jls";

/// Gives the Julia that loads the packages as the backend wants them.
type Julia<'a> = fn(&Compiler<'a>) -> Command;

/// What is done once the packages have loaded.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    LoadOnly,
    /// The workload runs, on whatever this machine has.
    Anywhere,
    OnGpu,
    WithoutGpu,
}

/// What became of a workload that wants a GPU.
#[derive(Default)]
pub(super) struct GpuOutcome {
    pub trace: Option<GpuTrace>,
    /// Why it did not run on one.
    pub warning: Option<Finding>,
}

impl<'a> Compiler<'a> {
    /// Has `julia` load the packages and run the workload, and leaves the trace in [`TRACE_FILE`].
    ///
    /// What is not precompiled yet is so under the image's own CPU target, because packages probe
    /// the CPU meanwhile.
    pub(super) fn warm(&mut self, julia: Julia<'a>) -> Result<(), Stop> {
        let job = self.job;
        let cells = job.workload_cells();
        let has_gpu = !self.host.gpu_ids.is_empty()
            && cells.iter().any(|cell| self.host.machine.mismatch(cell).is_none());
        let given = job.repeats.as_ref().and_then(|original| original.recipe.trace.as_ref());
        match (&job.earlier_trace, given) {
            _ if job.options.trim => {
                return require_success(&self.run_warm(julia, Work::LoadOnly)?);
            }
            _ if has_gpu => return self.trace_on_gpu(julia),
            (Some(trace), _) => return self.take_gpu_trace(julia, trace),
            (None, Some(trace)) => self.take_trace(julia, trace)?,
            (None, None) if !cells.is_empty() => self.trace_without_gpu(julia)?,
            (None, None) => require_success(&self.run_warm(julia, Work::Anywhere)?)?,
        }
        if self.reproduction.is_some() {
            let trace = self.keep_trace()?;
            self.reproduction.get_or_insert_default().trace = Some(trace);
        }
        Ok(())
    }

    /// In a reproducible build, the trace must not depend on which caches were there before.
    fn run_warm(&mut self, julia: Julia<'a>, work: Work) -> Result<Step, Stop> {
        let before = Self::caches_in(&self.workspace.side_depot());
        let mut step = self.run_once(julia(self), work)?;
        if self.reproduction.is_none() {
            return Ok(step);
        }
        let has_precompiled = Self::caches_in(&self.workspace.side_depot()) != before;
        if has_precompiled && require_success(&step).is_ok() {
            step = self.run_once(julia(self), work)?;
        }
        // Tasks and threads compile in any order.
        if let Some(bytes) = files::optional(fs::read(self.file(TRACE_FILE)))? {
            let lines: BTreeSet<&[u8]> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
            fs::write(self.file(TRACE_FILE), Vec::from_iter(lines).concat())?;
        }
        Ok(step)
    }

    fn run_once(&mut self, mut julia: Command, work: Work) -> Result<Step, Stop> {
        let options = &self.job.options;
        let project = self.project_folder();
        let mut request = json!({ "packages": self.job.roots });
        if let Some(workload) = options.workload.as_ref().filter(|_| work != Work::LoadOnly) {
            request["workload"] = json!(project.join(workload));
        }
        let mut sandbox = self.sandbox.clone();
        self.replace_depot(&mut julia, &[self.workspace.side_depot(), self.workspace.compiled()]);
        let live_trace = self.file("live-trace.jl");
        match work {
            Work::LoadOnly | Work::Anywhere => {}
            Work::WithoutGpu => sandbox.hide_gpus(),
            Work::OnGpu => {
                sandbox.show_gpus(self.host, &self.file("gpu"))?;
                request["kernels"] = json!(self.file(KERNELS_FILE));
                request["live_trace"] = json!(live_trace);
                request["trace"] = json!(self.file(TRACE_FILE));
            }
        }
        julia.args(["-C", options.cpu_baseline(), "--trace-compile"]).arg(&live_trace);
        julia.arg(self.driver("warm.jl"));
        julia.arg(self.exchange(&request)?.request);
        for file in [TRACE_FILE, KERNELS_FILE] {
            files::optional(fs::remove_file(self.file(file)))?;
        }
        let step = match request.get("workload") {
            Some(_) => self.leaving_no_writes(|it| it.run_in(&sandbox, &julia, &project))?,
            None => self.run_in(&sandbox, &julia, &project)?,
        };
        // The driver has made the copy itself if it went on to note the kernels.
        if !self.file(TRACE_FILE).exists() {
            files::optional(fs::rename(live_trace, self.file(TRACE_FILE)))?;
        }
        Ok(step)
    }

    /// Runs `work` on copies of the project's files, so that nothing which it writes is shipped.
    fn leaving_no_writes(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<Step>,
    ) -> Result<Step, Stop> {
        let places = ["project", "dev"];
        let folders =
            places.map(|it| (self.workspace.bundle().join(it), self.file(&format!("own-{it}"))));
        for (folder, aside) in &folders {
            files::rename(folder, aside)?;
            tree::copy_with_times(aside, folder)?;
        }
        let step = work(self)?;
        for (folder, aside) in &folders {
            files::remove_tree(folder)?;
            files::rename(aside, folder)?;
        }
        self.restore_packages()?;
        Ok(step)
    }

    /// Precompiles the packages by loading them, for a backend that has no step of its own for that.
    /// What they write meanwhile is then not taken for the workload's.
    pub(super) fn precompile_by_loading(&mut self, julia: Julia<'a>) -> Result<(), Stop> {
        if self.job.options.workload.is_none() || self.job.options.trim {
            return Ok(());
        }
        require_success(&self.run_once(julia(self), Work::LoadOnly)?)
    }

    fn trace_on_gpu(&mut self, julia: Julia<'a>) -> Result<(), Stop> {
        require_success(&self.run_warm(julia, Work::OnGpu)?)?;
        self.gpu.trace = Some(GpuTrace {
            files: self.keep_trace()?,
            gpu: self.host.machine.gpus[0].name.clone(),
            inputs: self.job.code_digest(),
        });
        Ok(())
    }

    /// Packs the trace, so that another build can take it as an input.
    fn keep_trace(&self) -> Result<Archive, Stop> {
        let made = [TRACE_FILE, KERNELS_FILE].into_iter().filter(|name| self.file(name).exists());
        let listing: Listing =
            made.map(|name| (name.into(), Content::File(self.file(name)))).collect();
        // A type's parameter may be any symbol, and the trace is published.
        let secrets = secrets::scan_listing(&listing)?;
        if !secrets.is_empty() {
            return Err(Stop::Failed(secrets.into()));
        }
        Ok(self.files.put_source(&listing)?)
    }

    /// The packages are still loaded, since that precompiles them.
    fn take_trace(&mut self, julia: Julia<'a>, trace: &Archive) -> Result<(), Stop> {
        require_success(&self.run_warm(julia, Work::LoadOnly)?)?;
        let folder = self.file("earlier-trace");
        files::remove_tree(&folder)?;
        self.files.unpack_source(trace, &folder)?;
        for name in [TRACE_FILE, KERNELS_FILE] {
            files::optional(fs::remove_file(self.file(name)))?;
            files::optional(fs::rename(folder.join(name), self.file(name)))?;
        }
        Ok(())
    }

    fn take_gpu_trace(&mut self, julia: Julia<'a>, trace: &GpuTrace) -> Result<(), Stop> {
        self.take_trace(julia, &trace.files)?;
        let age = match trace.inputs == self.job.code_digest() {
            true => "for the same inputs",
            false => "for an earlier build, so kernels and newer code are compiled on first use",
        };
        self.warn_of_gpu(format!("The image has what it compiled on {} {age}.", trace.gpu));
        self.gpu.trace = Some(trace.clone());
        Ok(())
    }

    /// The workload may well fail, and what it has compiled by then is still of use.
    fn trace_without_gpu(&mut self, julia: Julia<'a>) -> Result<(), Stop> {
        let step = self.run_warm(julia, Work::WithoutGpu)?;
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
