//! The advisories, applied to a project's files as they stand.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use jlkiln_matrix::Finding;
use jlkiln_matrix::advisory::Subject;
use jlkiln_matrix::pkg::lock::Lock;
use jlkiln_matrix::pkg::manifest::Manifest;
use jlkiln_matrix::plan::Cell;
use jlkiln_matrix::series::{JuliaRequest, Series};
use jlkiln_matrix::version::Version;
use jlkiln_runner::{Error, Result};
use jlkiln_triage::CauseId;

use super::preferences::Preferences;
use super::{Project, cuda};

impl Project {
    /// Needs no Julia and no network. The user's manifest is judged if there is one, and else the
    /// lock's.
    pub fn audit(&self) -> Result<Vec<Finding>> {
        let lock = self.read_lock()?.unwrap_or_default();
        let preferences = Preferences::of(self)?;
        let mut findings = self.ignored_preferences(&preferences);
        let artifacts = self.config.artifacts_by_name();
        let mut manifests = HashMap::new();
        for check in self.plan()?.checks {
            let cell = &check.cell;
            let (julia, manifest, toolkits) = match manifests.entry((cell.julia.clone(), cell.cuda))
            {
                Entry::Occupied(known) => &*known.into_mut(),
                Entry::Vacant(unknown) => {
                    let (julia, manifest) = self.expected_versions(&lock, cell)?;
                    findings.extend(other_series(&manifest, &julia));
                    let toolkits = cuda::offered_toolkits(&manifest);
                    &*unknown.insert((julia, manifest, toolkits))
                }
            };
            let options = artifacts[cell.artifact.as_str()].build_options(cell.os.platform());
            let subject = Subject {
                cell,
                options: &options,
                julia,
                manifest,
                preferences: &preferences.honoured,
            };
            for found in subject
                .audit(toolkits)
                .into_iter()
                .map(|found| found.unless_allowed(&options.allow))
            {
                if !findings.contains(&found) {
                    findings.push(found);
                }
            }
        }
        findings.sort_by_key(|found| found.severity);
        findings.dedup();
        Ok(findings)
    }

    /// The Julia and the manifest that a run would most likely take for `cell`.
    fn expected_versions(&self, lock: &Lock, cell: &Cell) -> Result<(Version, Manifest)> {
        let platform = cell.os.platform();
        let stated = match (lock.julia(&cell.julia, platform), &cell.julia) {
            (Some(pin), _) => Some(pin.version.clone()),
            (None, JuliaRequest::Exact(version)) => Some(version.clone()),
            (None, request) => request.series().map(Series::latest_release),
        };
        let backend = self.config.artifact(&cell.artifact).backend(platform).for_locking();
        let locked = stated.as_ref().and_then(|julia| lock.environment(julia, cell.cuda, backend));
        let manifest = match (self.user_manifest(stated.as_ref())?, locked) {
            (Some(manifest), _) => manifest,
            (None, Some(locked)) => Manifest::parse(&locked.manifest)
                .map_err(|error| Error::in_file(&self.lock_file(), error))?,
            (None, None) => Manifest::default(),
        };
        let julia =
            stated.or(manifest.julia_version.clone()).unwrap_or(Series::NEWEST.latest_release());
        Ok((julia, manifest))
    }

    fn ignored_preferences(&self, preferences: &Preferences) -> Vec<Finding> {
        let warn = |name: &String| Finding {
            package: Some(name.clone()),
            ..CauseId::PreferenceIgnored.finding().into_warning().saying(format!(
                "Julia ignores the preferences for {name}, \
                 because Project.toml does not name that package."
            ))
        };
        preferences.ignored.iter().map(warn).collect()
    }
}

fn other_series(manifest: &Manifest, julia: &Version) -> Option<Finding> {
    let resolved = manifest
        .julia_version
        .as_ref()
        .filter(|resolved| Series::of(resolved) != Series::of(julia))?;
    let message = format!(
        "The manifest is for Julia {resolved}, so it is resolved again for {}, \
         and versions may change.",
        Series::of(julia)
    );
    Some(CauseId::ManifestJuliaMismatch.finding().into_warning().saying(message))
}
