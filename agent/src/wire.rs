//! The form of everything that a farm's machines pass to one another: JSON, with a format number.

use jlkiln_matrix::order::FORMAT;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Serialize, Deserialize)]
struct Document<T> {
    format: u32,
    content: T,
}

pub(crate) fn encode(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Document { format: FORMAT, content }).expect("plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    Ok(jlkiln_dist::parse_versioned::<Document<T>>(what, bytes, FORMAT)?.content)
}

/// Agents and submitters are upgraded at different times, so each must go on reading these.
#[cfg(test)]
#[test]
fn the_messages_of_format_1_are_read() {
    use crate::queue::board::State;
    use crate::queue::roll::Card;
    use crate::queue::tickets::Ticket;

    let sample =
        |name: &str| std::fs::read(jlkiln_testkit::repository().join("cli/tests/formats/1/queue").join(name)).unwrap();
    assert!(decode::<Ticket>("", &sample("ticket.json")).unwrap().job.is_some());
    assert_eq!(decode::<Card>("", &sample("card.json")).unwrap().jobs.len(), 1);
    assert!(matches!(decode("", &sample("job.json")).unwrap(), jlkiln_matrix::job::Job::Build(_)));
    let states: Vec<State> = decode("", &sample("states.json")).unwrap();
    assert!(matches!(states[..], [State::Queued { .. }, State::Running(_), State::Done { .. }]));
    assert!(decode::<Ticket>("it", br#"{"format": 2}"#).unwrap_err().to_string().contains("Upgrade jlkiln"));
}
