//! The symbols that only a GPU has, from the table that the scan in Julia reads too.

use std::sync::LazyLock;

use regex::RegexSet;
use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct Family {
    pattern: String,
    pub cause: String,
    #[serde(default)]
    in_libc: bool,
    #[serde(default)]
    host_libraries: Vec<String>,
}

static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct Table {
        family: Vec<Family>,
    }
    let text = include_str!("../../../image/julia/src/leaks/device_symbols.toml");
    let table: Table = toml::from_str(text).expect("the built-in table parses");
    table.family.into_iter().filter(|family| !family.in_libc).collect()
});

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(FAMILIES.iter().map(|family| &family.pattern)).expect("valid patterns")
});

impl Family {
    pub fn of(symbol: &str) -> Option<&'static Self> {
        // Nearly every symbol matches nothing, and finding that out is the quicker search.
        if !PATTERNS.is_match(symbol) {
            return None;
        }
        PATTERNS.matches(symbol).iter().next().map(|index| &FAMILIES[index])
    }

    /// Whether `library` may define such a symbol for the host.
    pub fn may_come_from(&self, library: &str) -> bool {
        self.host_libraries.iter().any(|name| library.contains(name))
    }
}
