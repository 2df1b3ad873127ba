//! From a resolved project to jobs, with their files in staging.

use std::collections::BTreeMap;

use jlkiln_dist::archive::{Content, Digests, Listing};
use jlkiln_image::programs;
use jlkiln_matrix::Digest;
use jlkiln_matrix::advisory::Subject;
use jlkiln_matrix::config::BuildOptions;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::order::Smoke;
use jlkiln_matrix::pkg::lock::{Lock, LockedConditions};
use jlkiln_matrix::pkg::manifest::Manifest;
use jlkiln_matrix::plan::{Cell, Target};
use jlkiln_matrix::record::input::BuildInput;
use jlkiln_matrix::record::job::{BuildJob, Origin};
use jlkiln_matrix::record::recipe::Conditions;
use jlkiln_matrix::series::Series;
use jlkiln_runner::{Context, Error, Result};

use super::Staging;
use super::packing::{PackedPackage, ReadFiles, changed_meanwhile};
use crate::project::lock::Resolved;
use crate::project::sources::{self, Sources};
use crate::project::{Folder, PrivatePackages, Project};

pub struct Preparer<'a> {
    pub context: &'a Context,
    pub project: &'a Project,
    pub staging: &'a Staging<'a>,
    pub private: &'a PrivatePackages,
    pub origin: Origin,
    /// Whether builds start with no caches.
    pub fresh: bool,
    pub read_files: ReadFiles,
}

/// A job's sources, in staging.
struct Packed {
    archive: Archive,
    inputs: BTreeMap<String, Digest>,
    code: BTreeMap<String, Digests>,
    private_code: BTreeMap<String, Digests>,
}

impl Preparer<'_> {
    /// The job that builds the image for `cells`.
    pub fn build_job(
        &self,
        target: &Target,
        cells: &[&Cell],
        resolved: &Resolved,
    ) -> Result<BuildJob> {
        let artifact = self.project.config.artifact(&target.artifact);
        let options = artifact.build_options(target.platform);
        if options.trim
            && let Some(obstacle) = Series::of(&resolved.julia.version).trim_obstacle()
        {
            let fault = format!("{obstacle}. Change `matrix.julia`, or remove `trim`.");
            return Err(self.project.config_error("trim", fault));
        }
        let manifest_text = resolved.manifest.as_deref().unwrap_or_default();
        let manifest = Manifest::parse(manifest_text)
            .map_err(|error| Error::in_file(&self.project.lock_file(), error))?;
        let mut environment = resolved.environment.clone();
        let mut repairs = Vec::new();
        // The cells of one image have its platform in common, and a repair depends on no more.
        if let Some(cell) = cells.first() {
            let subject = Subject {
                cell,
                options: &options,
                julia: &resolved.julia.version,
                manifest: &manifest,
                preferences: &resolved.environment.preferences,
            };
            for repair in subject.repairs() {
                environment.set_preference(&repair.package, repair.key, repair.value);
                repairs.push(repair.warning);
            }
        }
        let mut inputs = BTreeMap::from([
            (BuildInput::Manifest.key(), Digest::of(manifest_text)),
            (BuildInput::Preferences.key(), Digest::of(environment.preferences.to_string())),
            (BuildInput::Options.key(), Digest::of_json(&options)),
            (BuildInput::Julia.key(), resolved.julia.runtime),
            (BuildInput::Jlkiln.key(), programs::digest()),
        ]);
        if !resolved.julia.libraries.specs.is_empty() {
            inputs.insert(
                BuildInput::Libraries.key(),
                Digest::of_json(&resolved.julia.libraries.specs),
            );
        }
        let pinned = resolved.conditions.filter(|_| artifact.pins_conditions());
        let pinned = pinned.map(|locked| self.pinned_conditions(locked));
        if let Some(pinned) = &pinned {
            inputs.insert(BuildInput::Conditions.key(), Digest::of_json(pinned));
        }
        let needs_project = !artifact.leaves_project_out() || !options.workload.is_empty();
        let listing = environment.files(manifest_text);
        let packed = self.pack(listing, resolved, &manifest, &options, needs_project)?;
        inputs.extend(packed.inputs);
        let roots = if resolved.manifest.is_ok() {
            self.project.roots(self.context, target, &manifest, &resolved.julia)?
        } else {
            Vec::new()
        };
        inputs.insert(BuildInput::Roots.key(), Digest::of_json(&roots));
        Ok(BuildJob {
            target: target.clone(),
            origin: self.origin.clone(),
            julia: resolved.julia.clone(),
            options,
            timeout: artifact.build_timeout(),
            source: packed.archive,
            inputs,
            fresh: self.fresh,
            roots,
            packages: manifest.packages,
            code: packed.code,
            private_code: packed.private_code,
            gpu_cells: cells.iter().filter(|cell| cell.needs_gpu()).copied().cloned().collect(),
            earlier_trace: None,
            repairs,
            salt: None,
            pinned,
            repeats: None,
        })
    }

    /// Stages `listing` and the packages' files. The digests are those of the bytes in the archive.
    fn pack(
        &self,
        mut listing: Listing,
        resolved: &Resolved,
        manifest: &Manifest,
        options: &BuildOptions,
        needs_project: bool,
    ) -> Result<Packed> {
        let developed = resolved.environment.developed.iter();
        let mut folders: BTreeMap<&String, &Folder> =
            developed.filter(|(name, _)| manifest.get(name).is_some()).collect();
        folders.insert(&self.project.name, &self.project.folder);
        let sources = Sources::new(self.context, self.project)?;
        let mut packages = Vec::new();
        for (name, folder) in folders {
            let mut own = self.read_files.listing(sources.for_build(folder, options)?.files)?;
            if *name == self.project.name && !needs_project {
                // So an edit changes no input. Pkg only wants the package's main file to exist.
                own.retain(|path, _| options.statements.contains(path));
                own.insert(format!("src/{name}.jl"), Content::Bytes(Vec::new()));
            }
            own.remove("JuliaProject.toml");
            own.insert("Project.toml".into(), sources::portable_project(folder)?);
            packages.push((
                name,
                PackedPackage::add(&mut listing, &format!("dev/{name}"), own),
                false,
            ));
        }
        for package in self.private.listed_in(manifest) {
            let own = sources::listing(sources.for_clone(&package.clone)?.files)?;
            packages.push((
                &package.name,
                PackedPackage::add(&mut listing, &package.place, own),
                true,
            ));
        }

        let (archive, digests) = self.staging.put_source(&listing)?;
        let [code, private_code] = Default::default();
        let mut packed = Packed { archive, inputs: BTreeMap::new(), code, private_code };
        for (name, package, is_private) in packages {
            let (digest, mut files) = package.digests(&digests);
            packed.inputs.insert(BuildInput::Source(name).key(), digest);
            files.retain(|path, _| {
                path != "Project.toml" && options.traced_files().all(|it| it != path)
            });
            let code = if is_private { &mut packed.private_code } else { &mut packed.code };
            code.insert(name.clone(), files);
        }
        Ok(packed)
    }

    /// Fails if the project was edited, or another commit checked out, since `origin` was read.
    pub(super) fn require_unchanged(&self, lock: &Lock) -> Result<()> {
        if self.project.origin(lock) != self.origin || !self.project.is_unchanged() {
            return Err(changed_meanwhile("the project"));
        }
        self.read_files.require_unchanged()
    }

    /// The seed follows from which project this is, so that no two projects draw the same numbers.
    fn pinned_conditions(&self, locked: LockedConditions) -> Conditions {
        let seed =
            Digest::of_json(&(&self.project.name, &self.project.folder.toml.uuid, locked.date));
        Conditions::on(locked.date, locked.cores, seed)
    }

    pub fn smoke(&self, artifact: &str) -> Result<Smoke> {
        let options = self.project.config.artifact(artifact).check_options();
        let files = Sources::new(self.context, self.project)?.for_check(&options)?;
        let (files, _) = self.staging.put_source(&self.read_files.listing(files)?)?;
        Ok(Smoke { options, files, checker: programs::digest() })
    }
}
