//! All that a project's builds get, and so publish.

use std::collections::{BTreeMap, BTreeSet};

use jlkiln_matrix::config::Backend;
use jlkiln_matrix::series::Series;
use jlkiln_matrix::version::Version;
use jlkiln_runner::host::PLATFORM;
use jlkiln_runner::{Context, Result};
use serde::Serialize;

use super::environment::Environment;
use super::lock::{Locked, Mode};
use super::preferences::Preferences;
use super::registries::OwnRegistries;
use super::sources::{LeftOut, Selection, Sources};
use super::{PrivatePackages, Project};

#[derive(Debug, Default, Serialize)]
pub struct Inventory {
    /// Each as `PACKAGE/PATH`.
    pub files: BTreeSet<String>,
    /// Each as `PACKAGE.KEY`.
    pub preferences: BTreeSet<String>,
    pub left_out: BTreeSet<LeftOut>,
}

impl Inventory {
    fn add(&mut self, package: &str, selection: Selection) {
        self.files.extend(selection.files.keys().map(|path| format!("{package}/{path}")));
        self.left_out.extend(selection.left_out);
    }
}

impl Project {
    /// The private packages, for which the project must be resolved. That takes Julia, so it is
    /// done only if a package may come from a repository.
    pub fn private_packages(&self, context: &Context) -> Result<PrivatePackages> {
        let may_use_own_registry =
            !self.folder.toml.deps.is_empty() && !OwnRegistries::read().is_empty();
        if !may_use_own_registry && !self.environments()?.iter().any(Environment::has_repositories)
        {
            return Ok(PrivatePackages::default());
        }
        let plan = self.plan()?;
        let targets: Vec<_> = plan.builds.iter().map(|build| &build.target).collect();
        PrivatePackages::of(context, &Locked::new(context, self, &targets, Mode::Keep)?)
    }

    pub fn inventory(&self, context: &Context, private: &PrivatePackages) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        let sources = Sources::new(context, self)?;
        let artifacts = self.config.artifacts.iter();
        let mut all_options: Vec<_> = artifacts.map(|it| it.build_options(PLATFORM)).collect();
        all_options.dedup_by(|one, other| one.traced_files().eq(other.traced_files()));
        let mut packages = BTreeMap::from([(self.name.clone(), self.folder.clone())]);
        packages.extend(self.environments()?.into_iter().flat_map(|it| it.developed));
        for (name, folder) in packages {
            for options in &all_options {
                inventory.add(&name, sources.for_build(&folder, options)?);
            }
        }
        for package in private.all() {
            inventory.add(&package.name, sources.for_clone(&package.clone)?);
        }

        let preferences = Preferences::of(self)?;
        for (package, table) in &preferences.honoured {
            let keys = table.as_table().into_iter().flat_map(|table| table.keys());
            inventory.preferences.extend(keys.map(|key| format!("{package}.{key}")));
        }
        if let Some(path) = preferences.private_file
            && !sources.excludes(&path)
        {
            let reason =
                "git ignores it or it was never added, so its preferences do not apply".into();
            inventory.left_out.insert(LeftOut { package: self.name.clone(), path, reason });
        }
        Ok(inventory)
    }

    /// Each Julia may have a manifest of its own, which may develop other packages.
    fn environments(&self) -> Result<Vec<Environment>> {
        let lock = self.read_lock()?.unwrap_or_default();
        let mut julias: BTreeSet<Version> =
            lock.julias.into_iter().map(|it| it.pin.version).collect();
        if julias.is_empty() {
            julias.insert(Series::NEWEST.latest_release());
        }
        julias.iter().map(|julia| Environment::new(self, julia, None, Backend::Native)).collect()
    }
}
