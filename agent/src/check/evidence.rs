//! From what a check saw to its findings.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use jlkiln_matrix::record::job::CheckJob;
use jlkiln_matrix::record::{Bundle, Observed};
use jlkiln_matrix::{Finding, text};
use jlkiln_runner::host::sandbox;
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::inspect::libraries::is_system_library;
use jlkiln_runner::process::{DefaultCauses, Ended, Failure, Stop};
use jlkiln_supervise::Ending;
use jlkiln_triage::{CauseId, Logged, Sign, policy};

use super::observe::Observer;
use super::trial::{Role, Trial};

pub(super) const DEFAULT_CAUSES: DefaultCauses = DefaultCauses {
    exit: CauseId::SmokeTestFailed,
    crash: CauseId::RuntimeCrash,
    hang: CauseId::RuntimeHang,
};

pub(super) struct Evidence<'a> {
    pub job: &'a CheckJob,
    pub trial: &'a Trial<'a>,
    pub bundle: &'a Bundle,
    pub process: &'a Ended,
    pub observer: &'a Observer,
    pub libraries: &'a BTreeSet<PathBuf>,
    pub host_programs: BTreeSet<String>,
    pub had_network: bool,
    /// The folders that a user would have too.
    pub shipped: &'a [&'a Path],
    /// A file that was written in an install that could not be made read-only.
    pub written: Option<String>,
}

/// `path` without its `..`. The files may be gone, or have been in a sandbox, so none is looked at.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = tidy.pop(),
            _ => tidy.push(part),
        }
    }
    tidy
}

impl Evidence<'_> {
    /// Paths are given relative to `scratch`, as `install/...`, `julia/...` and `run/driver/...`.
    pub fn observed(&self, scratch: &Path, install: &Path) -> Observed {
        let name = |path: &PathBuf| {
            let path = tidy(path);
            match path.strip_prefix(install) {
                Ok(shipped) => Path::new("install").join(shipped).display().to_string(),
                Err(_) => path.strip_prefix(scratch).unwrap_or(&path).display().to_string(),
            }
        };
        let driver = self.libraries.iter().rfind(|path| {
            ["libcuda.so", "nvcuda.dll"].iter().any(|name| file_name(path).starts_with(name))
        });
        let real_name = |path: &PathBuf| match path.read_link() {
            Ok(target) if path.starts_with(scratch.join("run/driver")) => {
                format!("the host's {}", file_name(&target))
            }
            _ => name(path),
        };
        Observed {
            exit_code: if let Ending::Exited(code) = self.process.report.ending {
                Some(code)
            } else {
                None
            },
            libraries: self
                .libraries
                .iter()
                .map(name)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect(),
            gpu_use: self.gpu_use(),
            kernel_launches: self.observer.kernel_launches(),
            driver_library: driver.map(real_name),
        }
    }

    /// Fails if the program did. Otherwise it returns what else is wrong, or worth a warning.
    pub fn findings(&self) -> Result<Vec<Finding>, Stop> {
        if let Some(mut failure) = self.process.failure(DEFAULT_CAUSES) {
            self.name_baked_path(&mut failure);
            self.name_workload(&mut failure);
            return Err(Stop::Failed(failure));
        }
        // `allow` excuses what was observed on the side, never a wrong result or a GPU that was not
        // used.
        let side = self
            .logged_errors()
            .chain(self.host_libraries())
            .chain(self.leftovers())
            .chain(self.install_writes());
        let side = side.map(|found| found.unless_allowed(&self.job.options.allow));
        Ok(side.chain(self.wrong_output()).chain(self.unused_gpu()).chain(self.doubts()).collect())
    }

    /// Warnings of what the program may have leaned on. `allow` silences them.
    fn doubts(&self) -> impl Iterator<Item = Finding> {
        let programs = self.host_programs.iter().map(|name| Finding {
            symbol: Some(name.clone()),
            ..CauseId::HostProgram.finding().saying(format!(
                "The program ran `{name}`, which is not in the download, so a user must have it."
            ))
        });
        let options = &self.job.options;
        let network =
            (self.had_network && !options.network).then(|| CauseId::NetworkNotBlocked.finding());
        let doubts = programs.chain(network).filter(|found| !options.allow.contains(&found.cause));
        doubts.map(Finding::into_warning)
    }

    /// A complaint about a file of the build, or about one that this machine has and the check was
    /// not shown.
    fn name_baked_path(&self, failure: &mut Failure) {
        let workspace = Path::new(&self.bundle.build_root).parent().unwrap_or(Path::new("/"));
        let is_builders = |path: &Path| {
            let is_shown = self.shipped.iter().any(|folder| path.starts_with(folder))
                || sandbox::is_system_path(path);
            path.starts_with(workspace) || (path.is_absolute() && path.is_file() && !is_shown)
        };
        let complaints = self.process.excerpt.lines().filter(|line| Sign::FileMissing.is_in(line));
        let mut named = complaints
            .flat_map(|line| line.split(['"', '`', '\'']))
            .map(|word| tidy(Path::new(word.trim_end_matches('\\'))));
        let first = &mut failure.findings[0];
        if matches!(self.process.report.ending, Ending::Exited(_))
            && !policy(first).explains_missing_file
            && named.any(|path| is_builders(&path))
        {
            *first = Finding {
                package: first.package.take(),
                ..CauseId::BakedBuildPath.finding().with_evidence(&self.process.excerpt)
            };
        }
    }

    /// The config does not say that the check runs the workload, so the advice does.
    fn name_workload(&self, failure: &mut Failure) {
        if let Some(workload) = self.trial.workload {
            failure.findings[0].advice += &format!(
                " With no `smoke`, the check runs the workload, {workload}. \
                 If that needs more than a user has, name another script in `smoke`."
            );
        }
    }

    /// Julia and CUDA.jl log some failures and carry on, so a clean exit does not rule them out.
    fn logged_errors(&self) -> impl Iterator<Item = Finding> {
        let stderr = String::from_utf8_lossy(&self.observer.stderr);
        let loading_failed = Sign::LoadingFailed.is_in(&stderr);
        let named = self.process.diagnosis.iter().filter(|it| !CauseId::Unknown.is_cause_of(it));
        named.cloned().filter_map(move |found| match policy(&found).logged {
            Logged::FailsOnGpu if !self.job.cell.needs_gpu() => Some(found.into_warning()),
            Logged::FailsOnGpu | Logged::Fails => Some(found),
            Logged::FailsWhileLoading => loading_failed.then_some(found),
        })
    }

    fn host_libraries(&self) -> impl Iterator<Item = Finding> {
        let is_shipped = |path: &Path| {
            self.shipped.iter().any(|folder| path.starts_with(folder)) || path.starts_with("/proc")
        };
        // glibc's plug-ins, the driver of WSL 2, or anything of Windows' own.
        let is_systems = |path: &Path| {
            if cfg!(windows) {
                sandbox::is_system_path(path)
            } else {
                path.iter().any(|part| part == "gconv") || path.starts_with("/usr/lib/wsl")
            }
        };
        let foreign = self.libraries.iter().map(|path| tidy(path)).filter(move |path| {
            path.is_absolute()
                && !is_shipped(path)
                && !is_systems(path)
                && !is_system_library(&file_name(path))
        });
        foreign.map(|path| Finding {
            symbol: Some(file_name(&path)),
            ..CauseId::HostLibrary.finding().saying(format!(
                "{} came from this machine, not from the download.",
                path.display()
            ))
        })
    }

    fn leftovers(&self) -> Option<Finding> {
        let tree = &self.process.report.ended;
        (!tree.is_empty()).then(|| CauseId::DetachedProcess.finding().with_evidence(tree))
    }

    fn install_writes(&self) -> Option<Finding> {
        self.written.as_ref().map(|file| {
            CauseId::ReadOnlyDepot
                .finding()
                .saying(format!("The program wrote {file} in its install."))
        })
    }

    fn wrong_output(&self) -> Option<Finding> {
        let expected = self.trial.expect?;
        let printed = String::from_utf8_lossy(&self.observer.stdout);
        (!printed.contains(expected)).then(|| {
            let evidence = if self.process.excerpt.is_empty() {
                "It printed nothing."
            } else {
                &self.process.excerpt
            };
            CauseId::UnexpectedOutput
                .finding()
                .saying(format!("Standard output does not hold {expected:?}."))
                .with_evidence(text::clip(evidence, 2000))
        })
    }

    /// Where launches cannot be counted, a context must do.
    fn gpu_use(&self) -> Option<String> {
        match self.observer.kernel_launches() {
            None => self.observer.context_seen.clone(),
            Some(0) => None,
            Some(1) => Some("it launched 1 kernel".into()),
            Some(count) => Some(format!("it launched {count} kernels")),
        }
    }

    fn unused_gpu(&self) -> Option<Finding> {
        let must_use_gpu = self.job.cell.needs_gpu() && self.trial.role == Role::Main;
        if !must_use_gpu || self.gpu_use().is_some() {
            return None;
        }
        let unused = CauseId::GpuNotUsed.finding().with_evidence(&self.process.excerpt);
        Some(match self.observer.context_seen {
            Some(_) => unused.saying("The program created a CUDA context, and launched no kernel."),
            None => unused,
        })
    }
}
