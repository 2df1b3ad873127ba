//! The process that loads the packages, scans them and writes the image.

use std::path::Path;
use std::process::Command;

use jlkiln_layout::Layout;
use jlkiln_matrix::Finding;
use jlkiln_matrix::advisory::repair_obstacle;
use jlkiln_matrix::config::{CHECK_BOUNDS, Compile};
use jlkiln_matrix::project::Package;
use jlkiln_supervise::Ending;
use jlkiln_triage::CauseId;
use serde_json::json;
use toml::Table;

use super::compile::Compiler;
use super::leaks::Scan;
use super::precompile::UNITS_FOLDER;
use super::reproducible;
use super::reproducible::conditions::Given;
use super::self_test::is_covered_by_tests;
use super::workload::TRACE_FILE;
use crate::julia::llvm_options;
use crate::julia::process::{Fallback, Step, Stop};
use crate::project::sources;
use crate::{Error, Result};

/// What the image process is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    /// The scan alone.
    Report,
    /// The scan alone, which fails if there are leaks.
    CleanReport,
    /// An image, unless there are leaks.
    Clean,
    Repaired,
    /// The bitcode of an image, leaks and all.
    Bitcode,
}

impl Goal {
    pub fn writes_image(self) -> bool {
        matches!(self, Self::Clean | Self::Repaired)
    }
}

/// A command that runs the image driver, with a backend's part of the request.
pub(super) struct Writer {
    pub command: Command,
    pub packages: Vec<Package>,
    pub chain: Option<serde_json::Value>,
    /// How many threads a reproducible build has, on any machine.
    pub shards: usize,
}

/// An image process that has ended.
pub(super) struct Written {
    pub step: Step,
    /// `None` if it ended before it had scanned.
    scan: Option<Scan>,
}

impl Compiler<'_> {
    /// Julia's flags for how the image's code is compiled.
    pub(super) fn code_flags(&self) -> Vec<String> {
        let options = &self.job.options;
        let mut flags = vec![format!("-O{}", options.optimize)];
        if options.checks_bounds() {
            flags.push(CHECK_BOUNDS.into());
        }
        if options.compile == Compile::All {
            flags.push("--compile=all".into());
        }
        if options.trim {
            let trimming = [
                "--output-incremental=no",
                "--strip-ir",
                "--strip-metadata",
                "--experimental",
                "--trim=safe",
            ];
            flags.extend(trimming.map(String::from));
        }
        flags
    }

    /// Makes `julia` the process that starts from the image `parent`, runs the image driver and
    /// writes the objects.
    pub(super) fn image_writer(&self, mut julia: Command, parent: &Path, goal: Goal) -> Command {
        // More than one Julia thread can hang the image writer.
        julia.args(["--threads=1", "-C", &self.job.options.cpu_target]).args(self.code_flags());
        julia.arg("--sysimage").arg(parent);
        julia
            .arg(if goal == Goal::Bitcode { "--output-unopt-bc" } else { "--output-o" })
            .arg(self.objects());
        julia.arg(self.driver("image.jl"));
        if self.hurries_llvm() {
            julia.env(llvm_options::VARIABLE, llvm_options::UNOPTIMISED.join(" "));
        }
        julia
    }

    /// Julia does not start with an option that its LLVM lacks, so only tested series get any.
    fn hurries_llvm(&self) -> bool {
        let options = &self.job.options;
        options.optimize == 0
            && is_covered_by_tests(&self.job.julia.version)
            && !options.env.contains_key(llvm_options::VARIABLE)
    }

    /// Runs the image process. It runs once more with one thread if it runs out of memory, and in
    /// the ordinary way if what makes it reproducible may be why it failed.
    pub(super) fn write(&mut self, mut writer: Writer, goal: Goal) -> Result<Written, Stop> {
        let mut threads = if goal == Goal::Bitcode { 1 } else { self.image_threads() };
        loop {
            let caches = Self::caches_in(&self.image_depot());
            let written = self.write_with(&mut writer, goal, threads)?;
            let Some(failure) = written.step.failure(Fallback::JULIA) else {
                if goal.writes_image() && written.scan.is_some() {
                    self.note_image(&caches, writer.shards)?;
                }
                return Ok(written);
            };
            let is_starved =
                matches!(written.step.report.ending, Ending::MemoryLimit | Ending::KilledForMemory);
            let may_fall_back =
                goal.writes_image() && self.is_repeatable() && !reproducible::is_required(self.job);
            if is_starved && threads > 1 {
                self.context.warn(format_args!(
                    "{threads} image threads ran out of memory. Trying once more with 1."
                ));
                threads = 1;
            } else if may_fall_back && let Some(reason) = reproducible::blame(&failure) {
                self.give_up_repeating(reason)?;
            } else {
                return Ok(written);
            }
        }
    }

    fn write_with(&mut self, writer: &mut Writer, goal: Goal, threads: usize) -> Result<Written> {
        let request = json!({
            "root": self.workspace.bundle(),
            "name": self.job.target.artifact,
            "kind": self.job.options.kind,
            "executables": self.job.options.executables,
            "julia_flags": self.job.options.julia_flags,
            "builders_folders": self.job.options.relocate.then(|| self.builders_folders()),
            "project_text": self.users_project()?,
            "packages": writer.packages,
            "developed": sources::comparable_files(&self.job.code),
            "has_sources": !self.job.options.withhold_sources,
            "layout": Layout::of(self.job.julia.version.series()),
            "chain": writer.chain,
            "trace": Some(self.file(TRACE_FILE)).filter(|trace| trace.exists()),
            "leaks": match goal {
                _ if self.blindness.is_some() => "ignore",
                Goal::Report | Goal::CleanReport => "report",
                Goal::Clean => "fail",
                Goal::Repaired => "repair",
                Goal::Bitcode => "keep",
            },
        });
        let exchange = self.exchange(&request)?;
        let julia = &mut writer.command;
        julia.env("JLKILN_REQUEST", &exchange.request);
        self.set_threads(julia, writer.shards, threads);
        let scratch = self.workspace.scratch();
        if !goal.writes_image() {
            self.replace_depot(julia, &[self.workspace.side_depot()]);
            return Ok(Written { step: self.run(julia, &scratch)?, scan: exchange.reply()? });
        }
        self.replace_depot(julia, &[self.image_depot()]);
        let sandbox = self.writer_sandbox(&Given::of(self.job).image)?;
        let step = self.run_in(&sandbox, julia, &scratch)?;
        Ok(Written { step, scan: exchange.reply()? })
    }

    /// The folders that a package may keep in a constant, and that are others on its user's machine.
    fn builders_folders(&self) -> serde_json::Value {
        let workspace = self.workspace;
        json!({
            "home": workspace.home(),
            "temporary": workspace.temporary(),
            "depots": [workspace.compiled(), workspace.side_depot(), self.image_depot()],
            "units": self.file(UNITS_FOLDER),
        })
    }

    /// The project that an app keeps a user's preferences beside. It names every package, since
    /// Julia heeds no other's. A sysimage has none.
    fn users_project(&self) -> Result<Option<String>> {
        if !self.job.options.kind.carries_julia() {
            return Ok(None);
        }
        let mut project = self.workspace.project()?;
        let extras = project.entry("extras").or_insert(Table::new().into());
        if let Some(extras) = extras.as_table_mut() {
            let packages = self.job.packages.iter().filter(|package| !package.is_stdlib());
            extras.extend(packages.map(|it| (it.name.clone(), it.uuid.clone().into())));
        }
        Ok(Some(project.to_string()))
    }

    /// The leaks in the bitcode that [`Goal::Bitcode`] wrote.
    pub fn read_bitcode(&mut self) -> Result<Vec<Finding>, Stop> {
        self.phase("read bitcode");
        let exchange = self.exchange(&json!({ "bitcode": self.objects() }))?;
        let mut julia = self.toolchain.julia();
        julia.arg(self.driver("bitcode.jl")).arg(&exchange.request);
        self.run(&julia, &self.workspace.scratch())?.require_success(Fallback::JULIA)?;
        let scan: Scan = exchange
            .reply()?
            .ok_or_else(|| Error::Infrastructure("the bitcode reader gave no reply".into()))?;
        Ok(scan.findings(&self.workspace.bundle()))
    }
}

impl Written {
    /// The scan, if the process reached `goal`. Leaks that do not stop the build go to `findings`.
    pub fn conclude(
        self,
        compiler: &Compiler<'_>,
        goal: Goal,
        findings: &mut Vec<Finding>,
    ) -> Result<Scan, Stop> {
        let bundle = compiler.build_root();
        let leaks = self.scan.iter().flat_map(|scan| scan.findings(&bundle));
        match goal {
            Goal::Report | Goal::Bitcode => findings.extend(leaks),
            Goal::Repaired => {
                let advice = "Repaired: the method was kept out of the host code.";
                findings.extend(
                    leaks.map(|leak| Finding { advice: advice.into(), ..leak.into_warning() }),
                );
            }
            Goal::Clean | Goal::CleanReport => {
                let advice = repair_obstacle(&compiler.job.options, &compiler.job.julia.version)
                    .unwrap_or_default();
                let unrepaired: Vec<Finding> =
                    leaks.map(|leak| Finding { advice: advice.clone(), ..leak }).collect();
                if !unrepaired.is_empty() {
                    return Err(Stop::Failed(unrepaired.into()));
                }
            }
        }
        self.step.require_success(Fallback::JULIA)?;
        self.scan.ok_or_else(|| {
            let ended_early = CauseId::PackagePrecompileFailure
                .finding()
                .saying("A package ended the process while it was loaded.");
            Stop::Failed(vec![ended_early].into())
        })
    }
}
