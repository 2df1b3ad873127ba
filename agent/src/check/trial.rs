//! The commands that a check runs: the image's own, and then each further workload or executable.

use std::time::Duration;

use jlkiln_matrix::Finding;
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::record::job::CheckJob;
use jlkiln_matrix::text::spelling;
use jlkiln_runner::process::Failure;
use jlkiln_supervise::Limits;
use jlkiln_triage::CauseId;

/// A command that may be a server, or wait for input, gets no longer than this to show that it
/// starts.
const TIME_TO_START: Duration = Duration::from_secs(20);
const IDLE_TIME_TO_START: Duration = Duration::from_secs(3);

/// How a program may well end when it gets no arguments.
const USUAL_ENDINGS: [CauseId; 6] = [
    CauseId::SmokeTestFailed,
    CauseId::RuntimeHang,
    CauseId::TimeLimit,
    CauseId::OutputFlood,
    CauseId::OutOfMemory,
    CauseId::ProcessLimit,
];

/// One command of a check.
pub(super) struct Trial<'a> {
    pub executable: &'a str,
    pub args: &'a [String],
    pub expect: Option<&'a str>,
    /// What a sysimage runs, if it has no smoke test.
    pub workload: Option<&'a String>,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The command with the artifact's name. In a GPU cell, it must use the GPU.
    Main,
    /// A further workload, or a further executable that the config has a check for.
    Checked,
    /// One that it has none for. It is only started, and is not reported as tested.
    Unchecked,
}

/// Fails if the config has a check for an executable that the app lacks.
pub(super) fn all<'a>(job: &'a CheckJob, bundle: &'a Bundle) -> Result<Vec<Trial<'a>>, Failure> {
    let options = &job.options;
    let commands = bundle.commands();
    if let Some(name) = options.executables.keys().find(|it| !commands.contains(&it.as_str())) {
        let hint = spelling::hint(name, commands);
        let message = format!("`checks` names `{name}`, which is no executable of the app. {hint}");
        return Err(vec![CauseId::NoEntryPoint.finding().saying(message)].into());
    }
    let mut workloads = options.workloads_for(job.cell.needs_gpu()).iter();
    let started = |executable| Trial {
        executable,
        args: &[],
        expect: None,
        workload: None,
        role: Role::Unchecked,
    };
    let mut trials = vec![Trial {
        args: &options.args,
        expect: options.expect.as_deref(),
        workload: workloads.next(),
        role: Role::Main,
        ..started(&bundle.name)
    }];
    for workload in workloads {
        trials.push(Trial {
            workload: Some(workload),
            role: Role::Checked,
            ..started(&bundle.name)
        });
    }
    for executable in commands.into_iter().skip(1) {
        trials.push(match options.executables.get(executable) {
            Some(check) => Trial {
                args: &check.args,
                expect: check.expect.as_deref(),
                role: Role::Checked,
                ..started(executable)
            },
            None => started(executable),
        });
    }
    Ok(trials)
}

impl Trial<'_> {
    pub fn limits(&self, usual: Limits) -> Limits {
        match self.role {
            Role::Main | Role::Checked => usual,
            Role::Unchecked => Limits {
                time: usual.time.min(TIME_TO_START),
                idle: Some(IDLE_TIME_TO_START),
                ..usual
            },
        }
    }

    /// Whether `failure` says nothing against the download.
    pub fn excuses(&self, failure: &Failure) -> bool {
        let is_usual = |cause: &CauseId| cause.is_cause_of(&failure.findings[0]);
        self.role == Role::Unchecked && USUAL_ENDINGS.iter().any(is_usual)
    }

    /// The warning that keeps it from being taken for tested.
    pub fn warning(&self) -> Option<Finding> {
        let message = format!("`{}` has no check. It was started, and no more.", self.executable);
        let warning = CauseId::ExecutableUnchecked.finding().saying(message).into_warning();
        (self.role == Role::Unchecked).then_some(warning)
    }

    /// Makes `findings` say which executable or workload they are of.
    pub fn name_in(&self, findings: &mut [Finding]) {
        if self.role == Role::Main {
            return;
        }
        let name = self.workload.map_or(self.executable, String::as_str);
        for finding in findings {
            finding.message = format!("In `{name}`: {}", finding.message);
        }
    }
}
