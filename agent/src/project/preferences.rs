//! A project's preferences, as Julia reads them.

use jlkiln_matrix::pkg::project::parse_table;
use jlkiln_runner::Result;
use jlkiln_runner::inspect::binary::file_name;
use toml::{Table, Value};

use super::folder::{first_file, load};
use super::{Project, sources};

pub(crate) struct Preferences {
    pub honoured: Table,
    /// The packages whose preferences Julia drops, because the project does not name them.
    pub ignored: Vec<String>,
    /// The name of the local file, if it is not read because it is private.
    pub private_file: Option<String>,
}

impl Preferences {
    /// Preferences are published with an image, so a file that git does not track does not count.
    pub fn of(project: &Project) -> Result<Self> {
        let folder = &project.folder;
        let mut all = folder.toml.preferences.clone();
        let mut private_file = None;
        if let Some(file) =
            first_file(&folder.path, &["JuliaLocalPreferences.toml", "LocalPreferences.toml"])
        {
            if sources::is_published(project, &file_name(&file))? {
                merge(&mut all, load(&file, parse_table)?);
            } else {
                private_file = Some(file_name(&file));
            }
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
        Ok(Self {
            honoured,
            ignored: ignored.into_iter().map(|(name, _)| name).collect(),
            private_file,
        })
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
