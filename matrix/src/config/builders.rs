//! How `publish.builders` names a machine.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Digest;

/// The fingerprint of the key that a machine makes for itself.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct BuilderId(String);

impl BuilderId {
    const DIGITS: usize = 32;

    /// `key` is in PEM form.
    pub fn of(key: &str) -> Self {
        Self(Digest::of(key).to_string()[..Self::DIGITS].into())
    }
}

impl TryFrom<String> for BuilderId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digits = text.trim().to_ascii_lowercase();
        if digits.len() != Self::DIGITS || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(format!(
                "`{text}` names no builder. `jlkiln doctor` shows a machine's id."
            ));
        }
        Ok(Self(digits))
    }
}

impl fmt::Display for BuilderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
