//! The route through agents: a job queue on NATS JetStream.
//!
//! A stream holds one message for each job, on a subject that says which machines can take it. A
//! key-value bucket holds each job's state. Every change there is a compare-and-swap, so a job gets
//! exactly one answer however often its message is delivered. Notifications only make things
//! prompt: if one is lost, the next poll finds the same change.

mod access;
pub mod agent;
mod connection;
mod discovery;
mod dispatch;
mod messages;
mod state;
mod streams;
mod subjects;
pub mod submit;

pub use self::access::Access;
pub use self::connection::Queue;
pub use self::discovery::{Activity, AgentInfo};
pub use self::subjects::{JobType, Repository};

/// A queue may still hold these when its agents are upgraded.
#[cfg(test)]
#[test]
fn the_messages_of_format_1_are_read() {
    use self::messages::JobMessage;
    use self::state::JobState;
    use crate::pipeline::wire::decode;

    let folder = jlkiln_testkit::repository().join("cli/tests/formats/1/queue");
    let sample = |name: &str| std::fs::read(folder.join(name)).unwrap();
    assert!(decode::<JobMessage>("", &sample("ticket.json")).unwrap().job.is_some());
    assert!(matches!(
        decode("", &sample("job.json")).unwrap(),
        jlkiln_matrix::record::job::Job::Build(_)
    ));
    let states: Vec<JobState> = decode("", &sample("states.json")).unwrap();
    assert!(matches!(
        states[..],
        [JobState::Queued { .. }, JobState::Running(_), JobState::Done { .. }]
    ));
    let newer = decode::<JobMessage>("it", br#"{"format": 3}"#).unwrap_err();
    assert!(newer.to_string().contains("Upgrade jlkiln"));
}
