//! All that a project's builds get, and so publish, worked out without Julia.

use std::collections::{BTreeMap, BTreeSet};

use jlkiln_matrix::config::Backend;
use jlkiln_matrix::version::Version;
use serde::Serialize;

use super::environment::Environment;
use super::preferences::Preferences;
use super::sources::{LeftOut, Sources};
use super::{Folder, Project};
use crate::host::PLATFORM;
use crate::julia::toolchain::NEWEST_TESTED;
use crate::{Context, Result};

#[derive(Debug, Default, Serialize)]
pub struct Inventory {
    /// Each as `PACKAGE/PATH`.
    pub files: BTreeSet<String>,
    /// Each as `PACKAGE.KEY`.
    pub preferences: BTreeSet<String>,
    pub left_out: BTreeSet<LeftOut>,
}

impl Project {
    pub fn inventory(&self, context: &Context) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        let sources = Sources::new(context, self)?;
        let artifacts = self.config.artifacts.iter();
        let workloads: BTreeSet<_> =
            artifacts.map(|artifact| artifact.build_options(PLATFORM).workload).collect();
        for (name, folder) in self.developed_packages()? {
            for workload in &workloads {
                let selection = sources.for_build(&folder, workload.as_deref())?;
                inventory.files.extend(selection.files.keys().map(|path| format!("{name}/{path}")));
                inventory.left_out.extend(selection.left_out);
            }
        }

        let preferences = Preferences::of(self)?;
        for (package, table) in &preferences.honoured {
            let keys = table.as_table().into_iter().flat_map(|table| table.keys());
            inventory.preferences.extend(keys.map(|key| format!("{package}.{key}")));
        }
        if let Some(path) = preferences.private_file
            && !sources.excludes(&path)
        {
            let reason = "git ignores it, so its preferences do not apply";
            inventory.left_out.insert(LeftOut { package: self.name.clone(), path, reason });
        }
        Ok(inventory)
    }

    /// Each Julia may have a manifest of its own, which may develop other packages.
    fn developed_packages(&self) -> Result<BTreeMap<String, Folder>> {
        let lock = self.read_lock()?.unwrap_or_default();
        let mut julias: BTreeSet<Version> =
            lock.julias.into_iter().map(|it| it.pin.version).collect();
        if julias.is_empty() {
            julias.insert(Version::new(NEWEST_TESTED.0, NEWEST_TESTED.1, 0));
        }
        let mut packages = BTreeMap::from([(self.name.clone(), self.folder.clone())]);
        for julia in &julias {
            packages.extend(Environment::new(self, julia, None, Backend::Native)?.developed);
        }
        Ok(packages)
    }
}
