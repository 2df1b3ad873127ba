//! What the command line changes in a config, for one run.

use super::Config;
use crate::text::spelling;

/// Each takes the place of the config's key of the same name, for every artifact.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub optimize: Option<u8>,
    pub cpu_target: Option<String>,
    pub interactive: Option<bool>,
    pub reproducible: Option<bool>,
}

impl Config {
    /// Fails with the reason if an artifact then contradicts itself.
    pub fn apply(&mut self, overrides: Overrides) -> Result<(), String> {
        for artifact in &mut self.artifacts {
            artifact.optimize = overrides.optimize.or(artifact.optimize);
            artifact.cpu_target = overrides.cpu_target.clone().or(artifact.cpu_target.take());
            artifact.reproducible = overrides.reproducible.or(artifact.reproducible);
            if !artifact.kind.carries_julia() {
                artifact.interactive = overrides.interactive.or(artifact.interactive);
            }
            if let Some((_, reason)) = artifact.fault() {
                return Err(format!(
                    "with these options, `{}` cannot be built: {reason}",
                    artifact.name
                ));
            }
        }
        Ok(())
    }

    /// The artifacts that `names` stand for, each as the config spells it. No name stands for all.
    pub fn choose_artifacts(&self, names: &[String]) -> Result<Vec<String>, String> {
        let known = || self.artifacts.iter().map(|artifact| artifact.name.as_str());
        if let Some(name) = names.iter().find(|it| !known().any(|own| own.eq_ignore_ascii_case(it)))
        {
            return Err(format!(
                "there is no artifact `{name}`. {}",
                spelling::hint(name, known())
            ));
        }
        let is_chosen =
            |own: &&str| names.is_empty() || names.iter().any(|it| own.eq_ignore_ascii_case(it));
        Ok(known().filter(is_chosen).map(String::from).collect())
    }
}
