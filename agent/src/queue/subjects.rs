//! The queue's subjects. They start with the repository, so that a server can grant each one apart.

use std::fmt;
use std::str::FromStr;

use jlkiln_matrix::config::BuilderId;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::record::machine::Machine;
use jlkiln_matrix::system::os::Os;
use jlkiln_matrix::version::{Driver, Toolkit};
use serde::{Deserialize, Serialize};

pub(super) const JOBS: &str = "jlkiln.jobs";

/// A dot would split a subject, and no name holds `=`.
fn token(name: impl fmt::Display) -> String {
    name.to_string().replace('.', "=")
}

/// `owner/name`, in lower case, as GitHub does not tell cases apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Repository(String);

impl FromStr for Repository {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte));
        match text.split_once('/') {
            Some((owner, name)) if is_plain && !owner.is_empty() && !name.is_empty() => {
                Ok(Self(text.to_lowercase()))
            }
            _ => Err(format!("`{text}` is not a repository such as \"owner/Package.jl\".")),
        }
    }
}

impl TryFrom<String> for Repository {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Repository {
    pub(super) fn token(&self) -> String {
        token(self)
    }

    /// Where agents hear that there are new jobs.
    pub(super) fn new_jobs_subject(&self) -> String {
        format!("jlkiln.new-jobs.{}", self.token())
    }

    /// Where submitters hear that a job has moved on.
    pub(super) fn updates_subject(&self) -> String {
        format!("jlkiln.updates.{}", self.token())
    }

    /// Where agents are asked to say who they are.
    pub(super) fn discovery_subject(&self) -> String {
        format!("jlkiln.discovery.{}", self.token())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobType {
    Build,
    Check,
}

/// What a job asks of a machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Requirement {
    /// An empty job, which tests the farm.
    Nothing,
    Build(Os),
    /// A build whose workload runs on a GPU.
    GpuBuild(Os, Option<Toolkit>, Option<Driver>),
    /// A second build, for this one machine.
    BuildOn(BuilderId),
    Check(Os, Option<Toolkit>, Option<Driver>),
}

impl Requirement {
    pub fn of(cell: &Cell) -> Self {
        Self::Check(cell.os.clone(), cell.cuda, cell.driver.clone())
    }

    pub fn needs_gpu(&self) -> bool {
        match self {
            Self::Nothing | Self::Build(_) | Self::BuildOn(_) => false,
            Self::GpuBuild(..) => true,
            Self::Check(_, cuda, driver) => cuda.is_some() || driver.is_some(),
        }
    }

    pub fn job_type(&self) -> Option<JobType> {
        match self {
            Self::Nothing => None,
            Self::Build(_) | Self::GpuBuild(..) | Self::BuildOn(_) => Some(JobType::Build),
            Self::Check(..) => Some(JobType::Check),
        }
    }

    /// Whether it is for the agent `builder`, which may take `only` one type of job.
    pub fn is_for(&self, only: Option<JobType>, builder: &BuilderId) -> bool {
        let is_for_another = matches!(self, Self::BuildOn(id) if id != builder);
        !is_for_another && only.zip(self.job_type()).is_none_or(|(only, own)| only == own)
    }

    pub fn is_met_by(&self, machine: &Machine) -> bool {
        match self {
            Self::Nothing | Self::BuildOn(_) => true,
            Self::Build(os) => machine.os == *os,
            Self::GpuBuild(os, cuda, driver) | Self::Check(os, cuda, driver) => {
                machine.cannot_serve(os, *cuda, driver.as_ref()).is_none()
            }
        }
    }
}

/// The subject for those jobs of one repository that ask the same of a machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JobSubject {
    pub repository: Repository,
    pub requirement: Requirement,
}

impl JobSubject {
    pub fn name(&self) -> String {
        fn optional(value: Option<impl fmt::Display>) -> String {
            value.map_or("any".into(), token)
        }
        let requirement = match &self.requirement {
            Requirement::Nothing => "empty".into(),
            Requirement::Build(os) => format!("build.{}", token(os)),
            Requirement::BuildOn(builder) => format!("again.{builder}"),
            Requirement::GpuBuild(os, cuda, driver) => {
                format!("build.{}.{}.{}", token(os), optional(*cuda), optional(driver.as_ref()))
            }
            Requirement::Check(os, cuda, driver) => {
                format!("check.{}.{}.{}", token(os), optional(*cuda), optional(driver.as_ref()))
            }
        };
        format!("{JOBS}.{}.{requirement}", self.repository.token())
    }

    /// `None` for a subject that this release does not write.
    pub fn parse(subject: &str) -> Option<Self> {
        let words: Vec<String> = subject
            .strip_prefix(JOBS)?
            .split('.')
            .skip(1)
            .map(|word| word.replace('=', "."))
            .collect();
        let requirement = match words.get(1..)? {
            [_] => Requirement::Nothing,
            [kind, id] if kind == "again" => Requirement::BuildOn(id.clone().try_into().ok()?),
            [_, os] => Requirement::Build(os.parse().ok()?),
            [job_type, os, cuda, driver] => {
                let requirement =
                    if job_type == "build" { Requirement::GpuBuild } else { Requirement::Check };
                requirement(os.parse().ok()?, cuda.parse().ok(), driver.parse().ok())
            }
            _ => return None,
        };
        Some(Self { repository: words[0].parse().ok()?, requirement })
            .filter(|parsed| parsed.name() == subject)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_is_read_as_it_was_written() {
        let subjects = [
            "empty",
            "build.ubuntu-24=04",
            "again.0123456789abcdef0123456789abcdef",
            "build.debian-12.12=9.any",
            "check.debian-12.12=9.550=54=14",
            "check.windows-2022.any.580",
        ];
        for subject in
            subjects.map(|requirement| format!("jlkiln.jobs.owner/solver=jl.{requirement}"))
        {
            assert_eq!(JobSubject::parse(&subject).unwrap().name(), subject);
        }
        for unknown in [
            "",
            "jlkiln.jobs",
            "jlkiln.jobs.a/b",
            "jlkiln.jobs.a/b.fly",
            "jlkiln.jobs.a/b.check.debian-12.rocm.any",
        ] {
            assert_eq!(JobSubject::parse(unknown), None);
        }
        assert!(
            ["a", "a/*", "a/b c", "a/>"].iter().all(|name| name.parse::<Repository>().is_err())
        );
    }
}
