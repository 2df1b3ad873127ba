//! The two ways in which a job's work stops early: it fails, or the machine does.

use jlkiln_matrix::{Finding, Status};

use crate::{Error, Result};

/// A job that did not pass, and why.
#[derive(Clone, Debug)]
pub struct Failure {
    pub status: Status,
    /// Root cause first.
    pub findings: Vec<Finding>,
}

impl From<Vec<Finding>> for Failure {
    fn from(findings: Vec<Finding>) -> Self {
        Self { status: Status::Fail, findings }
    }
}

/// Lets `?` pass on both a failure and an error.
#[derive(Debug)]
pub enum Stop {
    Failed(Failure),
    Error(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

/// Separates errors, in the outer result, from failures, in the inner one.
pub fn split_failure<T>(result: Result<T, Stop>) -> Result<Result<T, Failure>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Stop::Failed(failure)) => Ok(Err(failure)),
        Err(Stop::Error(error)) => Err(error),
    }
}

impl Stop {
    pub fn failed(finding: Finding) -> Self {
        Self::Failed(vec![finding].into())
    }
}
