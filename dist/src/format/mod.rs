//! The stored forms, and the rules for reading what another release wrote.
//!
//! A reader passes over a field that it does not know. A writer refuses the file instead, since
//! it would drop that field.

mod v1;
mod v2;

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub(crate) use self::v1::{complete_builds, complete_receipt};
use crate::{Error, Refusal, Result, files};

/// A document, as far as this release knows it.
pub(crate) struct Parsed<T> {
    pub known: T,
    /// The refusal to write it again, if it holds more than `known`.
    pub loss: Option<Refusal>,
}

impl<T> Parsed<T> {
    /// For a caller that writes the document again.
    pub fn whole(self) -> Result<T> {
        match self.loss {
            Some(refusal) => Err(refusal.into()),
            None => Ok(self.known),
        }
    }
}

/// Reads a JSON document with a `format` number, unless that is above `newest`.
pub(crate) fn parse<T: DeserializeOwned>(
    what: &str,
    bytes: &[u8],
    newest: u32,
) -> Result<Parsed<T>> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let header: Header = serde_json::from_slice(bytes).map_err(|error| refusal(what, &error))?;
    if header.format > newest {
        let (found, known) = (header.format, newest);
        return Err(Refusal::NewerFormat { what: what.into(), found, known }.into());
    }
    parse_unnumbered(what, bytes)
}

pub(crate) fn parse_unnumbered<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<Parsed<T>> {
    let mut loss = None;
    let note_field = |path: serde_ignored::Path<'_>| {
        let unknown = format!("its field `{path}`").replace(".?", "");
        loss.get_or_insert(Refusal::NewerContent { what: what.into(), unknown });
    };
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let known = serde_ignored::deserialize(&mut json, note_field);
    Ok(Parsed { known: known.map_err(|error| refusal(what, &error))?, loss })
}

/// For a document that is only read.
pub fn parse_versioned<T: DeserializeOwned>(what: &str, bytes: &[u8], newest: u32) -> Result<T> {
    Ok(parse(what, bytes, newest)?.known)
}

fn refusal(what: &str, error: &serde_json::Error) -> Refusal {
    let reason = error.to_string();
    match reason.strip_prefix("unknown variant ").and_then(|rest| rest.split(',').next()) {
        Some(word) => Refusal::NewerContent { what: what.into(), unknown: word.into() },
        None => Refusal::Malformed { what: what.into(), reason },
    }
}

/// As [`parse`], for a file on this machine, whose damage is no publisher's doing.
pub(crate) fn read_own_file<T: DeserializeOwned>(
    path: &Path,
    newest: u32,
    advice: &str,
) -> Result<Option<Parsed<T>>> {
    let Some(bytes) = files::optional(fs_err::read(path))? else { return Ok(None) };
    match parse(&path.display().to_string(), &bytes, newest) {
        Err(Error::Refused(Refusal::Malformed { what, reason })) => {
            Err(Error::Invalid(format!("{what} is damaged: {reason}. {advice}")))
        }
        other => other.map(Some),
    }
}
