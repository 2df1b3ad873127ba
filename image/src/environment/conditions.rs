//! The file in which a process gets its conditions, and records those that it was not given.
//! `embedded/preload/src/conditions.rs` reads and writes it too.

use std::collections::BTreeMap;
use std::fmt::Write;

use jlkiln_matrix::record::job::BuildJob;
use jlkiln_matrix::record::recipe::{ClockReading, Conditions};
use jlkiln_runner::host;

use crate::plan::NotReproducible;

/// The text that each process of a build starts with.
pub(super) struct Given {
    /// For the caches of a build that is repeated, by UUID.
    pub caches: BTreeMap<String, String>,
    pub other_caches: String,
    pub image: String,
    pub cores: usize,
}

/// Whether the build's processes find the real time and a fresh seed.
pub(super) fn are_real(job: &BuildJob) -> bool {
    job.pinned.is_none() && job.repeats.is_none()
}

impl Given {
    pub fn of(job: &BuildJob) -> Self {
        let recipe = job.repeats.as_ref().map(|original| &original.recipe);
        let image = job.pinned.as_ref().or(recipe.and_then(|it| it.conditions.as_ref()));
        let cores = image.map_or_else(host::online_processors, |image| image.cores);
        let text_or_cores = |conditions: Option<&Conditions>| {
            conditions.map_or_else(|| format!("cores {cores}\n"), text)
        };
        // Pinned conditions follow from the job, so the first builder has no say in them.
        let recorded = recipe.filter(|_| job.pinned.is_none());
        let caches = recorded.iter().flat_map(|recipe| &recipe.caches);
        Self {
            caches: caches
                .filter_map(|cache| Some((cache.uuid.clone()?, text(cache.conditions.as_ref()?))))
                .collect(),
            other_caches: text_or_cores(job.pinned.as_ref()),
            image: text_or_cores(image),
            cores,
        }
    }
}

/// For a process that keeps nothing of its time or its random numbers.
pub(super) fn unrecorded(job: &BuildJob) -> String {
    let any_day = Default::default();
    text(&Conditions::on(any_day, Given::of(job).cores, job.seed()))
}

fn text(conditions: &Conditions) -> String {
    let mut text = format!("cores {}\nseed {}\n", conditions.cores, conditions.seed);
    for ClockReading { reads, nanoseconds } in &conditions.clock {
        let _ = writeln!(text, "clock {reads} {nanoseconds}");
    }
    text
}

/// What the process of `subject` has left in its file, or why that cannot be replayed.
pub(super) fn parse(subject: &str, text: &str) -> Result<Conditions, NotReproducible> {
    let values = |name: &'static str| {
        text.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' '))
    };
    if let Some(why) = values("ordinary").next() {
        return Err(NotReproducible::OrdinaryCache { package: subject.into(), why: why.into() });
    }
    let reading = |numbers: &str| {
        let (reads, nanoseconds) = numbers.split_once(' ')?;
        Some(ClockReading { reads: reads.parse().ok()?, nanoseconds: nanoseconds.parse().ok()? })
    };
    let conditions = || {
        Some(Conditions {
            cores: values("cores").next()?.parse().ok()?,
            seed: values("seed").next()?.parse().ok()?,
            clock: values("clock").map(reading).collect::<Option<_>>()?,
        })
    };
    conditions().ok_or_else(|| NotReproducible::Unrecorded(subject.into()))
}

#[cfg(test)]
mod tests {
    use jlkiln_matrix::Digest;

    use super::*;

    #[test]
    fn conditions_are_read_as_they_were_written() {
        let mut conditions = Conditions::on(jiff::civil::date(2001, 9, 9), 8, Digest::of("seed"));
        conditions.clock.push(ClockReading { reads: 7, nanoseconds: 1_000_000_000_000_000_000 });
        assert!(text(&conditions).contains("clock 0 999993600000000000\n"));
        assert_eq!(parse("A", &text(&conditions)), Ok(conditions));
    }

    #[test]
    fn a_file_that_cannot_be_replayed_names_its_package() {
        let ordinary =
            parse("A", "cores 2\nordinary it starts a thread\n").unwrap_err().to_string();
        assert_eq!(ordinary, "A had to be precompiled in the ordinary way: it starts a thread");
        assert_eq!(
            parse("A", "cores 2\n").unwrap_err().to_string(),
            "the conditions of A were not recorded"
        );
    }
}
