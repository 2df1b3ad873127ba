//! Reading a config, with errors that point at the line.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Config;
use crate::os::Os;
use crate::{spelling, text};

const AXES: [&str; 4] = ["os", "julia", "cuda", "driver"];

/// A mistake in a TOML file, and where it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub message: String,
    pub line: usize,
    pub column: usize,
    source_line: String,
    width: usize,
}

impl ConfigError {
    fn at(text: &str, span: Range<usize>, message: impl Into<String>) -> Self {
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |i| i + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |i| start + i);
        Self {
            message: message.into(),
            line: text[..start].matches('\n').count() + 1,
            column: text[line_start..start].chars().count() + 1,
            source_line: text::clip(&text[line_start..line_end], 200),
            width: text[start..text.floor_char_boundary(span.end.clamp(start, line_end))].chars().count().max(1),
        }
    }

    pub fn from_toml(text: &str, error: &toml::de::Error) -> Self {
        Self::at(text, error.span().unwrap_or(0..0), reword(error.message()))
    }

    /// Points at `word`, for a mistake that only shows once the project is known.
    pub fn about(text: &str, word: &str, message: impl Into<String>) -> Self {
        let start = ['"', '\''].iter().find_map(|quote| text.find(&format!("{quote}{word}{quote}")));
        Self::at(text, start.map_or(0..0, |start| start..start + word.len() + 2), message)
    }
}

/// Prints `LINE:COLUMN: message` and the line itself, to follow a file name and a colon.
impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { message, line, column, source_line, width } = self;
        write!(f, "{line}:{column}: {message}\n{line:>5} | {source_line}")?;
        if *column <= 200 {
            write!(f, "\n      | {}{}", " ".repeat(column - 1), "^".repeat(*width.min(&200)))?;
        }
        Ok(())
    }
}

impl std::error::Error for ConfigError {}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a suggestion.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let word = quoted.next().unwrap_or_default();
    if message.starts_with("unknown field") {
        format!("unknown key `{word}`. {}", spelling::hint(word, quoted))
    } else if message.starts_with("unknown variant") {
        format!("unknown value `{word}`. {}", spelling::hint(word, quoted))
    } else if message.starts_with("missing field") {
        let example = match word {
            "matrix" => "[matrix]` with `julia = [\"1.12\"]",
            "julia" => "julia = [\"1.12\"]",
            "artifact" => "[[artifact]]` with a `name` and a `kind",
            "kind" => "kind = \"sysimage\"` or `kind = \"app\"",
            _ => return format!("the key `{word}` is missing."),
        };
        format!("the key `{word}` is missing. Add `{example}`.")
    } else {
        message.trim().into()
    }
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let mut document = DeTable::parse(text).map_err(|error| ConfigError::from_toml(text, &error))?;
        for (key, value) in document.get_mut().iter_mut() {
            normalise(text, "", key.get_ref(), value)?;
        }
        let config = Self::deserialize(toml::Deserializer::from(document.clone()))
            .map_err(|error| ConfigError::from_toml(text, &error))?;
        config.validate(text, &Spanned::new(0..0, DeValue::Table(document.into_inner())))?;
        Ok(config)
    }

    fn validate(&self, text: &str, document: &Spanned<DeValue<'_>>) -> Result<(), ConfigError> {
        let fail = |path: &[&str], message: String| {
            let mut value = document;
            for step in path {
                let inner = value.get_ref();
                value = step.parse::<usize>().map_or_else(|_| inner.get(*step), |i| inner.get(i)).unwrap_or(value);
            }
            Err(ConfigError::at(text, value.span(), message))
        };
        if self.matrix.julia.is_empty() {
            return fail(&["matrix", "julia"], "name at least one Julia, such as \"1.12\".".into());
        }
        if self.artifacts.is_empty() {
            return fail(&["artifact"], "add at least one `[[artifact]]`.".into());
        }
        if self.publish.expires_days.is_some_and(|days| !(1..=3650).contains(&days)) {
            return fail(&["publish", "expires_days"], "`expires_days` must be between 1 and 3650.".into());
        }
        let mut names = BTreeSet::new();
        for (i, artifact) in self.artifacts.iter().enumerate() {
            let repeated = (!names.insert(artifact.name.to_lowercase()))
                .then(|| ("name", format!("two artifacts are named `{}`. Rename one.", artifact.name)));
            if let Some((key, reason)) = artifact.fault().or(repeated) {
                return fail(&["artifact", &i.to_string(), key], reason);
            }
        }
        let names: BTreeSet<&str> = self.artifacts.iter().map(|artifact| artifact.name.as_str()).collect();
        for (list, selectors) in [("include", &self.matrix.include), ("exclude", &self.matrix.exclude)] {
            for (i, selector) in selectors.iter().enumerate() {
                let reason = match &selector.artifact {
                    Some(name) if !names.contains(name.as_str()) => {
                        format!("unknown artifact `{name}`. {}", spelling::hint(name, names.iter().copied()))
                    }
                    _ if *selector == Default::default() => format!("an entry of `{list}` must name some axis."),
                    _ => continue,
                };
                return fail(&["matrix", list, &i.to_string(), "artifact"], reason);
            }
        }
        Ok(())
    }
}

/// Whether a single value may stand for a list.
pub(super) fn is_list(table: &str, key: &str) -> bool {
    match table {
        "" => key == "artifact",
        "matrix" | "files" | "runners" => true,
        _ => table == "artifact" && matches!(key, "packages" | "allow"),
    }
}

/// Whether a bare number stands for its digits.
pub(super) fn is_text(table: &str, key: &str) -> bool {
    AXES.contains(&key) || table == "env" || matches!(key, "args" | "expect")
}

/// Rewrites the forms that people type into the one form that the config's types read.
fn normalise<'a>(text: &'a str, table: &str, key: &str, value: &mut Spanned<DeValue<'a>>) -> Result<(), ConfigError> {
    let span = value.span();
    if is_list(table, key) && !value.get_ref().is_array() {
        let mut list = toml::de::DeArray::new();
        list.push(value.clone());
        *value.get_mut() = DeValue::Array(list);
    }
    match value.get_mut() {
        DeValue::Table(entries) => {
            return entries.iter_mut().try_for_each(|(inner, value)| normalise(text, key, inner.get_ref(), value));
        }
        DeValue::Array(items) => return items.iter_mut().try_for_each(|item| normalise(text, "list", key, item)),
        // The digits as typed, so that a bare 1.10 never becomes 1.1.
        bare @ (DeValue::Integer(_) | DeValue::Float(_)) if is_text(table, key) => {
            *bare = DeValue::String(text[span.clone()].into())
        }
        _ => {}
    }
    if let (DeValue::String(word), true) = (value.get_mut(), table != "env") {
        match key {
            "kind" | "leaks" | "compile" | "backend" => *word = word.trim().to_lowercase().into(),
            "os" | "hosted" => {
                *word = Os::from_config(word).map_err(|e| ConfigError::at(text, span, e))?.to_string().into()
            }
            _ => {}
        }
    }
    Ok(())
}
