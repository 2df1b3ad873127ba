//! A project's preferences, as Julia reads them.

use jlkiln_matrix::project::parse_table;
use toml::{Table, Value};

use super::folder::{Folder, first_file, load};
use crate::Result;

pub(crate) struct Preferences {
    pub honoured: Table,
    /// The packages whose preferences Julia drops, because the project does not name them.
    pub ignored: Vec<String>,
}

impl Preferences {
    pub fn of(folder: &Folder) -> Result<Self> {
        let mut all = folder.toml.preferences.clone();
        if let Some(file) =
            first_file(&folder.path, &["JuliaLocalPreferences.toml", "LocalPreferences.toml"])
        {
            merge(&mut all, load(&file, parse_table)?);
        }
        let toml = &folder.toml;
        let is_named = |name: &String| {
            toml.name.as_ref() == Some(name)
                || [&toml.deps, &toml.extras, &toml.weakdeps]
                    .iter()
                    .any(|list| list.contains_key(name))
        };
        let (honoured, ignored): (Table, Table) =
            all.into_iter().partition(|(name, _)| is_named(name));
        Ok(Self { honoured, ignored: ignored.into_iter().map(|(name, _)| name).collect() })
    }
}

/// Lays `over` on `base`, key by key.
pub(super) fn merge(base: &mut Table, over: Table) {
    let cleared = over.get("__clear__").and_then(Value::as_array).into_iter().flatten();
    for key in cleared.filter_map(Value::as_str) {
        base.remove(key);
    }
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(over)) => merge(inner, over),
            (_, value) => _ = base.insert(key, value),
        }
    }
}
