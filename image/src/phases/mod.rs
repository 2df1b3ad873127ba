//! The phases of a build, in their order. Each takes the values of earlier ones, and returns its own.

pub(crate) mod download;

pub(crate) mod scripts;

pub(crate) mod self_test;

pub(crate) mod precompile;

pub(crate) mod trace;

pub(crate) mod kernels;

pub(crate) mod write;

pub(crate) mod link;

pub(crate) mod probe;

pub(crate) mod pack;

pub(crate) mod time;

use jlkiln_runner::process::{DefaultCauses, Ended};
use jlkiln_triage::CauseId;

use crate::plan::{NotChained, Setback};

/// For a process in which mostly the packages' code runs.
const WHILE_LOADING: DefaultCauses = DefaultCauses {
    exit: CauseId::PackagePrecompileFailure,
    crash: CauseId::RuntimeCrash,
    hang: CauseId::BuildHang,
};

/// For a process that only a chained image needs.
fn require_chain_step(process: &Ended, reason: NotChained) -> Result<(), Setback> {
    match process.failure(DefaultCauses::JULIA) {
        None => Ok(()),
        failure => Err(Setback::ChainFailed { reason, evidence: process.excerpt.clone(), failure }),
    }
}
