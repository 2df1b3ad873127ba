//! A list of the project's scripts, as a record stores it.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// Paths in the project, with `/` between folders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Scripts(Vec<String>);

/// A record of format 1 has at most one script, and its seal is of these very bytes.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    AtMostOne(Option<String>),
    Several(Vec<String>),
}

impl Scripts {
    pub(super) fn from_config(paths: &[String]) -> Self {
        Self(paths.iter().map(|path| portable_path(path)).collect())
    }

    pub(super) fn is_none(&self) -> bool {
        self.0.is_empty()
    }
}

impl Deref for Scripts {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl From<Stored> for Scripts {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::AtMostOne(path) => Self(Vec::from_iter(path)),
            Stored::Several(paths) => Self(paths),
        }
    }
}

impl From<Scripts> for Stored {
    fn from(Scripts(mut paths): Scripts) -> Self {
        if paths.len() > 1 { Self::Several(paths) } else { Self::AtMostOne(paths.pop()) }
    }
}

pub(super) fn portable_path(path: &str) -> String {
    path.replace('\\', "/").trim_start_matches("./").into()
}

#[cfg(test)]
#[test]
fn each_stored_form_is_written_as_it_was_read() {
    for (text, count) in [("null", 0), (r#""a.jl""#, 1), (r#"["a.jl","b.jl"]"#, 2)] {
        let scripts: Scripts = serde_json::from_str(text).unwrap();
        assert_eq!((scripts.len(), serde_json::to_string(&scripts).unwrap()), (count, text.into()));
    }
}
