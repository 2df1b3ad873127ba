//! Reading a config, with errors that point at the line.

use std::collections::BTreeSet;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Config, ConfigError};
use crate::system::os::Os;
use crate::text::spelling;

const AXES: [&str; 4] = ["os", "julia", "cuda", "driver"];

impl Config {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let mut document =
            DeTable::parse(text).map_err(|error| ConfigError::from_toml(text, &error))?;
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
                value = step
                    .parse::<usize>()
                    .map_or_else(|_| inner.get(*step), |i| inner.get(i))
                    .unwrap_or(value);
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
            return fail(
                &["publish", "expires_days"],
                "`expires_days` must be between 1 and 3650.".into(),
            );
        }
        let mut names = BTreeSet::new();
        for (i, artifact) in self.artifacts.iter().enumerate() {
            let repeated = (!names.insert(artifact.name.to_lowercase())).then(|| {
                ("name", format!("two artifacts are named `{}`. Rename one.", artifact.name))
            });
            if let Some((key, reason)) = artifact.fault().or(repeated) {
                return fail(&["artifact", &i.to_string(), key], reason);
            }
        }
        let names: BTreeSet<&str> =
            self.artifacts.iter().map(|artifact| artifact.name.as_str()).collect();
        for (list, selectors) in
            [("include", &self.matrix.include), ("exclude", &self.matrix.exclude)]
        {
            for (i, selector) in selectors.iter().enumerate() {
                let reason = match &selector.artifact {
                    Some(name) if !names.contains(name.as_str()) => {
                        format!(
                            "unknown artifact `{name}`. {}",
                            spelling::hint(name, names.iter().copied())
                        )
                    }
                    _ if *selector == Default::default() => {
                        format!("an entry of `{list}` must name some axis.")
                    }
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
        "matrix" | "files" => true,
        "runners" => key != "only_hosted",
        _ => {
            table == "artifact"
                && matches!(key, "packages" | "workload" | "statements" | "allow" | "julia_flags")
        }
    }
}

/// Whether a bare number stands for its digits.
pub(super) fn is_text(table: &str, key: &str) -> bool {
    AXES.contains(&key) || table == "env" || matches!(key, "args" | "expect")
}

/// Whether the user chooses the keys of `table`, so that they mean nothing to jlkiln.
fn has_own_keys(table: &str) -> bool {
    matches!(table, "env" | "executables" | "checks")
}

/// Rewrites the forms that people type into the one form that the config's types read.
fn normalise<'a>(
    text: &'a str,
    table: &str,
    key: &str,
    value: &mut Spanned<DeValue<'a>>,
) -> Result<(), ConfigError> {
    let span = value.span();
    if is_list(table, key) && !value.get_ref().is_array() {
        let mut list = toml::de::DeArray::new();
        list.push(value.clone());
        *value.get_mut() = DeValue::Array(list);
    }
    match value.get_mut() {
        DeValue::Table(entries) => {
            return entries
                .iter_mut()
                .try_for_each(|(inner, value)| normalise(text, key, inner.get_ref(), value));
        }
        DeValue::Array(items) => {
            return items.iter_mut().try_for_each(|item| normalise(text, "list", key, item));
        }
        // The digits as typed, so that a bare 1.10 never becomes 1.1.
        bare @ (DeValue::Integer(_) | DeValue::Float(_)) if is_text(table, key) => {
            *bare = DeValue::String(text[span.clone()].into())
        }
        _ => {}
    }
    if let (DeValue::String(word), true) = (value.get_mut(), !has_own_keys(table)) {
        match key {
            "kind" | "leaks" | "compile" | "backend" => *word = word.trim().to_lowercase().into(),
            "os" | "hosted" => {
                *word = Os::from_config(word)
                    .map_err(|e| ConfigError::at(text, span, e))?
                    .to_string()
                    .into()
            }
            _ => {}
        }
    }
    Ok(())
}
