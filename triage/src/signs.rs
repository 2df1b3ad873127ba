//! The signs in `rules/signs.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

/// Something that a program's output suggests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sign {
    DiskFull,
    DownloadFailed,
    FileMissing,
    LoadingFailed,
    ProgramMissing,
    SandboxFailed,
}

static TEXTS: LazyLock<BTreeMap<Sign, Vec<String>>> = LazyLock::new(|| {
    toml::from_str(include_str!("../rules/signs.toml")).expect("the built-in signs parse")
});

impl Sign {
    pub fn is_in(self, output: &str) -> bool {
        TEXTS[&self].iter().any(|text| output.contains(text))
    }
}
