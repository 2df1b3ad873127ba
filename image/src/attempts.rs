//! Following the plan from one attempt to the next.

use jlkiln_matrix::Finding;
use jlkiln_matrix::series::Series;
use jlkiln_runner::host::{self, Host};
use jlkiln_runner::job::JobContext;
use jlkiln_runner::process::Stop;

use crate::plan::{Attempt, Halt, Planner, Setback};

pub(crate) struct Attempts<'a> {
    job_context: JobContext<'a>,
    plan: Planner<'a>,
    pub current: Attempt,
}

impl<'a> Attempts<'a> {
    pub fn new(job_context: JobContext<'a>, plan: Planner<'a>) -> Result<Self, Stop> {
        let current = plan.first().map_err(Stop::Failed)?;
        let series = Series::of(&plan.julia.version);
        if !series.is_known() {
            job_context.context.warn(format_args!(
                "this jlkiln does not know Julia {series}, so it builds a whole image. \
                 That takes minutes and some 6 GB. Upgrade jlkiln, or ask for Julia {}.",
                Series::NEWEST
            ));
        }
        let attempts = Self { job_context, plan, current };
        attempts.log_reasons(None);
        Ok(attempts)
    }

    /// Calls `work` with one attempt after another, until it succeeds or the plan has no more.
    pub fn run<T>(&mut self, mut work: impl FnMut(&Attempt) -> Result<T, Halt>) -> Result<T, Stop> {
        loop {
            match work(&self.current) {
                Ok(value) => return Ok(value),
                Err(Halt::Stop(stop)) => return Err(stop),
                Err(Halt::Setback(setback)) => self.advance(setback)?,
            }
        }
    }

    fn advance(&mut self, setback: Setback) -> Result<(), Stop> {
        let evidence = setback.evidence().map(String::from);
        let next = self.plan.after(&self.current, setback).map_err(Stop::Failed)?;
        let last = std::mem::replace(&mut self.current, next);
        let context = self.job_context.context;
        if let (None, Some(reason)) = (&last.not_chained, &self.current.not_chained) {
            let warning = Finding { evidence, ..reason.finding().into_warning() };
            context.warn(format_args!("{} Building a whole one instead.", warning.message));
            self.job_context.log.add_warning(warning);
        } else if self.current.threads < last.threads {
            let threads = last.threads;
            context.warn(format_args!(
                "{threads} image threads ran out of memory. Trying once more with 1."
            ));
        }
        self.log_reasons(Some(&last));
        Ok(())
    }

    /// Logs what the current attempt gives up, and the `last` did not.
    fn log_reasons(&self, last: Option<&Attempt>) {
        let log = self.job_context.log;
        if let Some(reason) = self.current.recording.obstacle()
            && last.is_none_or(|last| last.recording.obstacle().is_none())
        {
            log.line(&format!("The image will not be reproducible, because {reason}."));
        }
        if let Some(reason) = &self.current.not_chained
            && last.is_none_or(|last| last.not_chained.is_none())
        {
            log.line(&format!("Building a whole image, because {reason}."));
        }
    }
}

/// Writing Base alone takes some 3 GB, and each thread holds its own share of the code on top.
pub(crate) fn image_threads(host: &Host) -> usize {
    let affordable = (host.free_memory().saturating_sub(3 << 30) / (3 << 29)) as usize;
    let asked = std::env::var("JULIA_IMAGE_THREADS").ok().and_then(|count| count.parse().ok());
    asked.unwrap_or_else(|| host::cores().min(affordable).min(16)).max(1)
}
