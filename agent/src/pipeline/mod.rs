//! From a project to published results: write an order, get an answer for each of its tasks, and
//! sign what came back.
//!
//! There are three routes. [`run`] does it all in one process. [`StagedOrder`] has the same steps
//! for separate commands, and `queue` sends the tasks to agents. Each of them writes its order in
//! `order`, asks `jlkiln_matrix::order::schedule` what is ready, and runs a job through `execute`.

pub mod deliver;
pub(crate) mod execute;
pub mod key_guard;
mod local;
mod logs;
mod order;
pub(crate) mod outbox;
mod packing;
mod prepare;
mod publish;
pub mod reproduce;
pub mod scan;
mod staged;
pub(crate) mod staging;
mod stepwise;
mod summary;
pub(crate) mod wire;

pub use self::local::{LocalRequest, run, run_unpublished};
pub use self::order::Options;
pub use self::prepare::Preparer;
pub use self::staged::StagedOrder;
pub use self::staging::Staging;
pub use self::summary::{JobSummary, RunSummary};
