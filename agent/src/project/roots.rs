//! The packages that an image is asked to load.

use jlkiln_matrix::config::{Artifact, DEPENDENCIES, Kind};
use jlkiln_matrix::pkg::lock::JuliaPin;
use jlkiln_matrix::pkg::manifest::{Manifest, Package};
use jlkiln_matrix::plan::Target;
use jlkiln_matrix::text::spelling;
use jlkiln_runner::{Context, Result, toolchain};

use super::{Folder, Project};

/// The standard libraries that developers load, and that REPL and Pkg do not. Outside the image, each
/// would be precompiled again for every new image.
const FOR_DEVELOPING: [&str; 2] = ["Test", "Distributed"];

impl Project {
    /// Any package of the manifest, or of Julia's own, may be named.
    pub(crate) fn roots(
        &self,
        context: &Context,
        target: &Target,
        manifest: &Manifest,
        julia: &JuliaPin,
    ) -> Result<Vec<Package>> {
        let artifact = self.config.artifact(&target.artifact);
        let mut names = self.root_names(artifact);
        if artifact.leaves_project_out()
            && self.folder.toml.uuid.is_some()
            && names.contains(&self.name)
        {
            let fault =
                format!("`{DEPENDENCIES}` leaves {} out. Remove one of the two.", self.name);
            return Err(self.config_error(DEPENDENCIES, fault));
        }
        if names.is_empty() && artifact.kind.carries_julia() {
            let advice = "this project is no package, \
                so name the one with the entry point in `packages`.";
            return Err(self.config_error(&artifact.name, advice.into()));
        }
        for name in self.weak_dependencies_of(artifact, target.cuda).into_keys() {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let find = |name: &String| {
            let found = manifest.get(name).cloned();
            found.or_else(|| standard_library(context, julia, name)).ok_or_else(|| {
                let known = manifest.packages.iter().map(|package| package.name.as_str());
                let hint = spelling::hint(name, known.chain([DEPENDENCIES]));
                self.config_error(name, format!("the project does not depend on `{name}`. {hint}"))
            })
        };
        let mut roots: Vec<Package> = names.iter().map(find).collect::<Result<_>>()?;
        if artifact.leaves_project_out() {
            let for_tests = self.folder.toml.extras.keys().map(String::as_str);
            for name in FOR_DEVELOPING.into_iter().chain(for_tests) {
                if roots.iter().all(|root| root.name != name) {
                    roots.extend(standard_library(context, julia, name));
                }
            }
        }
        Ok(roots)
    }

    fn root_names(&self, artifact: &Artifact) -> Vec<String> {
        let toml = &self.folder.toml;
        let own = if toml.uuid.is_some() { toml.name.as_slice() } else { &[] };
        match (&artifact.packages, artifact.kind) {
            (Some(names), _) if artifact.leaves_project_out() => {
                let is_further =
                    |name: &&String| *name != DEPENDENCIES && !toml.deps.contains_key(*name);
                toml.deps.keys().chain(names.iter().filter(is_further)).cloned().collect()
            }
            (Some(names), _) => names.clone(),
            (None, Kind::Sysimage) => own.iter().chain(toml.deps.keys()).cloned().collect(),
            (None, Kind::App | Kind::Library) => own.to_vec(),
        }
    }
}

fn standard_library(context: &Context, julia: &JuliaPin, name: &str) -> Option<Package> {
    let julia = toolchain::same_version_here(context, julia).ok()?;
    let toml = Folder::find(&julia.stdlib().join(name)).ok()??.toml;
    Some(Package::named(&toml.name?, &toml.uuid?))
}
