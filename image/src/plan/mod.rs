//! Which way to try first to make an image, and which to try after each setback.
//!
//! Nothing here reads a file or runs a program.

mod reasons;
#[cfg(test)]
mod tests;

use jlkiln_matrix::config::{Backend, BuildOptions, Reproducible, whole_image_need};
use jlkiln_matrix::pkg::lock::JuliaPin;
use jlkiln_matrix::series::Series;
use jlkiln_matrix::system::os::Platform;
use jlkiln_matrix::{Finding, Status};
use jlkiln_runner::Error;
use jlkiln_runner::process::{Failure, Stop};
use jlkiln_triage::{CauseId, Sign};

pub(crate) use self::reasons::{NotChained, NotReproducible};

pub(crate) struct Planner<'a> {
    pub options: &'a BuildOptions,
    pub julia: &'a JuliaPin,
    /// Whether the job must give the bytes of an earlier one.
    pub is_repeat: bool,
    /// How many threads this machine can write an image with.
    pub threads: usize,
}

/// One way to make the image.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Attempt {
    pub backend: Backend,
    pub threads: usize,
    pub recording: Recording,
    /// Why it is a whole image, where a chained one was preferred.
    pub not_chained: Option<NotChained>,
    /// Whether precompiling has been started again once already.
    has_resumed: bool,
}

/// Whether the build keeps all that it takes to give the same bytes again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Recording {
    On,
    NotWanted,
    /// No image of this job can be reproducible on this machine.
    Impossible(NotReproducible),
    /// The caches were recorded, but the image is written in the ordinary way.
    Abandoned(NotReproducible),
}

/// What went wrong with an attempt, and may go better in another.
#[derive(Debug)]
pub(crate) enum Setback {
    CannotRecordHere(NotReproducible),
    NotRecorded(NotReproducible),
    PrecompileHung(Failure),
    WriterFailed {
        failure: Failure,
        evidence: String,
        ran_out_of_memory: bool,
        /// Whether it was the packages' own code that ran.
        was_loading: bool,
    },
    ChainFailed {
        reason: NotChained,
        evidence: String,
        /// How the process ended, if it was one that failed.
        failure: Option<Failure>,
    },
}

/// Why an attempt ended early.
#[derive(Debug)]
pub(crate) enum Halt {
    Setback(Setback),
    /// No other attempt would fare better.
    Stop(Stop),
}

impl Planner<'_> {
    pub fn first(&self) -> Result<Attempt, Failure> {
        let wants_chain = self.options.prefer_chained || self.requires_chain();
        let mut attempt = Attempt {
            backend: if wants_chain { Backend::Chained } else { self.options.backend },
            threads: self.threads,
            recording: Recording::NotWanted,
            not_chained: None,
            has_resumed: false,
        };
        if self.options.reproducible != Reproducible::No {
            attempt.recording = match self.recording_obstacle() {
                None => Recording::On,
                Some(reason) => Recording::Impossible(self.unless_required(reason)?),
            };
        }
        match self.chain_obstacle() {
            Some(reason) if wants_chain => self.whole_instead(attempt, reason, None),
            _ => Ok(attempt),
        }
    }

    /// The attempt to make once `attempt` has met `setback`, or else how the build has failed.
    pub fn after(&self, attempt: &Attempt, setback: Setback) -> Result<Attempt, Failure> {
        let attempt = attempt.clone();
        let may_abandon = attempt.recording == Recording::On && !self.requires_recording();
        match setback {
            Setback::CannotRecordHere(reason) => {
                let recording = Recording::Impossible(self.unless_required(reason)?);
                Ok(Attempt { recording, ..attempt })
            }
            Setback::NotRecorded(reason) => {
                let recording = Recording::Abandoned(self.unless_required(reason)?);
                Ok(Attempt { recording, ..attempt })
            }
            // The next run keeps the caches, and makes the one that hung in the ordinary way.
            Setback::PrecompileHung(_) if may_abandon && !attempt.has_resumed => {
                Ok(Attempt { has_resumed: true, ..attempt })
            }
            Setback::PrecompileHung(failure) => Err(failure),
            Setback::WriterFailed { ran_out_of_memory: true, .. } if attempt.threads > 1 => {
                Ok(Attempt { threads: 1, ..attempt })
            }
            Setback::WriterFailed { failure, evidence, was_loading, .. } => {
                if may_abandon && let Some(reason) = blame_recording(&failure) {
                    return Ok(Attempt { recording: Recording::Abandoned(reason), ..attempt });
                }
                if attempt.backend != Backend::Chained || was_loading {
                    return Err(failure);
                }
                let reason = NotChained::NotWritten;
                self.after(
                    &attempt,
                    Setback::ChainFailed { reason, evidence, failure: Some(failure) },
                )
            }
            // A whole image needs more time and more memory still.
            Setback::ChainFailed { failure: Some(failure), .. }
                if failure.status == Status::Inconclusive =>
            {
                Err(failure)
            }
            Setback::ChainFailed { reason, evidence, .. } => {
                self.whole_instead(attempt, reason, Some(evidence))
            }
        }
    }

    fn requires_recording(&self) -> bool {
        requires_recording(self.options, self.is_repeat)
    }

    fn requires_chain(&self) -> bool {
        self.options.backend == Backend::Chained
    }

    fn chain_obstacle(&self) -> Option<NotChained> {
        let series = Series::of(&self.julia.version);
        if let Some(need) = whole_image_need(self.options.trim, self.options.compile) {
            Some(NotChained::Options(need))
        } else if self.julia.platform != Platform::LinuxX64 {
            Some(NotChained::Platform)
        } else if !series.can_chain {
            Some(NotChained::Series(series))
        } else {
            None
        }
    }

    fn recording_obstacle(&self) -> Option<NotReproducible> {
        let series = Series::of(&self.julia.version);
        if self.julia.platform != Platform::LinuxX64 {
            Some(NotReproducible::Platform)
        } else if !series.can_be_reproducible {
            Some(NotReproducible::Series(series))
        } else if self.options.backend == Backend::PackageCompiler {
            Some(NotReproducible::PackageCompiler)
        } else if self.julia.is_condas() && self.julia.libraries.specs.is_empty() {
            Some(NotReproducible::UnpinnedLibraries)
        } else {
            None
        }
    }

    fn unless_required(&self, reason: NotReproducible) -> Result<NotReproducible, Failure> {
        if self.requires_recording() { Err(vec![reason.finding()].into()) } else { Ok(reason) }
    }

    fn whole_instead(
        &self,
        attempt: Attempt,
        reason: NotChained,
        evidence: Option<String>,
    ) -> Result<Attempt, Failure> {
        if self.requires_chain() {
            return Err(vec![Finding { evidence, ..reason.finding() }].into());
        }
        // A whole image has caches of its own, so what spoiled the others may not spoil these.
        let recording = match attempt.recording {
            Recording::Abandoned(_) => Recording::On,
            other => other,
        };
        Ok(Attempt {
            backend: self.options.backend,
            threads: attempt.threads,
            recording,
            not_chained: Some(reason),
            has_resumed: false,
        })
    }
}

impl Setback {
    /// The output of the process that failed.
    pub fn evidence(&self) -> Option<&str> {
        match self {
            Self::WriterFailed { evidence, .. } | Self::ChainFailed { evidence, .. } => {
                Some(evidence)
            }
            Self::CannotRecordHere(_) | Self::NotRecorded(_) | Self::PrecompileHung(_) => None,
        }
    }
}

impl Recording {
    /// Why the image is not reproducible, where that was preferred.
    pub fn obstacle(&self) -> Option<&NotReproducible> {
        match self {
            Self::On | Self::NotWanted => None,
            Self::Impossible(reason) | Self::Abandoned(reason) => Some(reason),
        }
    }
}

/// Whether a build is to fail if it cannot be reproducible.
pub(crate) fn requires_recording(options: &BuildOptions, is_repeat: bool) -> bool {
    options.reproducible == Reproducible::Required || is_repeat
}

/// Says what went wrong, if an ordinary build might not have met `failure`.
fn blame_recording(failure: &Failure) -> Option<NotReproducible> {
    let suspects = [
        CauseId::FrozenClock,
        CauseId::NotReproducible,
        CauseId::CompilerCrash,
        CauseId::RuntimeCrash,
        CauseId::BuildHang,
    ];
    let found = failure.findings.first()?;
    let is_suspect = suspects.iter().any(|cause| cause.is_cause_of(found));
    // A recorded build has a fixed `PATH`, so an ordinary one may find the program.
    let lacks_program = Sign::ProgramMissing.is_in(found.evidence.as_deref().unwrap_or_default());
    (is_suspect || lacks_program).then(|| NotReproducible::WriterFailed {
        cause: found.cause.clone(),
        message: found.message.trim_end_matches('.').into(),
    })
}

impl From<Setback> for Halt {
    fn from(setback: Setback) -> Self {
        Self::Setback(setback)
    }
}

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Stop(error.into())
    }
}

impl From<std::io::Error> for Halt {
    fn from(error: std::io::Error) -> Self {
        Self::Stop(error.into())
    }
}
