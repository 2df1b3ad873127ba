//! The form of everything that a farm's machines pass to one another: JSON, with a format number.

use jlkiln_matrix::order::FORMAT;
use jlkiln_runner::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Document<T> {
    format: u32,
    content: T,
}

pub(crate) fn encode(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Document { format: FORMAT, content }).expect("plain data")
}

pub(crate) fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    Ok(jlkiln_dist::format::parse_versioned::<Document<T>>(what, bytes, FORMAT)?.content)
}
