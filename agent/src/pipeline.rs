//! `jlkiln run`: every job that this machine can serve, one after another, each published as it ends.

use std::cell::Cell as Flag;

use jlkiln_dist::index::Index;
use jlkiln_dist::publish::Publisher;
use jlkiln_matrix::job::Job;
use jlkiln_matrix::order::Answer;
use jlkiln_matrix::plan::{Cell, Target};
use jlkiln_matrix::record::Record;

use crate::ordering::{self, Options, Orderer};
use crate::probe::Host;
use crate::project::Project;
use crate::staging::Staging;
use crate::tally::{Summary, Tally};
use crate::{Context, Result, jobs};

/// A build goes to the listed system with the oldest libc that is at hand.
pub(crate) fn builder<'a>(hosts: &'a [Host], cells: &[&Cell]) -> Option<&'a Host> {
    let listed = hosts.iter().filter(|host| cells.iter().any(|cell| cell.os == host.machine.os));
    listed.min_by_key(|host| host.machine.glibc)
}

/// The host that stands for `cell`, or why the nearest one does not.
pub(crate) fn checker<'a>(hosts: &'a [Host], cell: &Cell) -> Result<&'a Host, String> {
    hosts.iter().find(|host| host.machine.mismatch(cell).is_none()).ok_or_else(|| {
        let nearest = hosts.iter().find(|host| host.machine.os == cell.os).unwrap_or(&hosts[0]);
        nearest.machine.mismatch(cell).unwrap_or_default()
    })
}

/// Runs the plan of `project`, and returns what happened with the index that now says so.
pub fn run(
    context: &Context,
    project: &Project,
    publisher: &Publisher<'_>,
    hosts: &[Host],
    options: Options,
) -> Result<(Summary, Index)> {
    project.check_files()?;
    let plan = project.plan()?;
    publisher.check_store()?;
    let index = publisher.current()?.map(|signed| signed.index);
    let builds: Vec<_> = plan.builds.iter().zip(plan.cells_by_build()).collect();
    let served = builds.iter().filter(|(_, cells)| builder(hosts, cells).is_some());
    let served: Vec<&Target> = served.map(|(build, _)| &build.target).collect();
    let staging = Staging::temporary(context, Some(publisher.store))?;
    let mut orderer = Orderer::new(context, (project, &plan), &served, &staging, index, options)?;

    let publish = |tally: &mut Tally| -> Result<Index> {
        context.check_cancelled()?;
        context.start("Publishing", format_args!("to {}", publisher.store));
        let index =
            publisher.publish(&staging.store, &std::mem::take(&mut tally.outcomes), &staging.scratch.join("copies"))?;
        staging.clear()?;
        Ok(index)
    };
    // A pass on another driver or GPU says nothing about this one.
    let may_reuse = |cell: &Cell, then: &Record| {
        checker(hosts, cell).is_ok_and(|Host { machine, .. }| {
            !cell.needs_gpu() || (&then.machine.driver, &then.machine.gpus) == (&machine.driver, &machine.gpus)
        })
    };
    let mut tally = Tally::default();
    ordering::unsupported(&plan).iter().for_each(|(cell, reason)| tally.unsupported(cell, reason));
    for (build, cells) in &builds {
        let Some(host) = builder(hosts, cells) else {
            let reason = format!("this machine runs {}", hosts[0].machine.os);
            tally.unbuilt(&ordering::unprepared(build, cells, &reason), &reason);
            continue;
        };
        let (lot, has_news) = (orderer.lot(build, cells, &may_reuse)?, Flag::new(false));
        tally.lot(&staging, &lot, &|job| {
            let answer = match job {
                Job::Check(check) => match checker(hosts, &check.cell) {
                    Ok(host) => jobs::attempt(context, job, &staging, host)?,
                    Err(reason) => Answer::Untested(reason),
                },
                Job::Build(_) => match jobs::refuse(context, &lot.build, &staging)? {
                    Some(refused) => Answer::Ran(refused.digest),
                    None => jobs::attempt(context, job, &staging, host)?,
                },
            };
            has_news.update(|news| news || matches!(answer, Answer::Ran(_)));
            Ok(answer)
        })?;
        if has_news.get() {
            orderer.index = Some(publish(&mut tally)?);
        }
    }
    let index = match orderer.index {
        Some(index) if tally.outcomes.is_empty() => index,
        _ => publish(&mut tally)?,
    };
    Ok((tally.summary, index))
}
