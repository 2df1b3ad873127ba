//! Keeping `jlkiln.lock` true: pinning each Julia, and resolving the project for it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use jiff::Timestamp;
use jiff::tz::Offset;
use jlkiln_dist::files;
use jlkiln_matrix::config::{Artifact, Backend};
use jlkiln_matrix::pkg::lock::{
    self, JuliaPin, JuliaSource, Lock, LockedConditions, LockedEnvironment, LockedJulia,
};
use jlkiln_matrix::pkg::manifest::{self, Manifest};
use jlkiln_matrix::plan::{Plan, Target};
use jlkiln_matrix::series::JuliaRequest;
use jlkiln_matrix::text::urls::without_credentials;
use jlkiln_matrix::version::{Toolkit, Version};
use jlkiln_runner::host::{self, PLATFORM};
use jlkiln_runner::process::{Failure, JobLog, split_failure};
use jlkiln_runner::{Context, Error, ErrorKind, Result, toolchain};

use super::Project;
use super::environment::Environment;
use super::folder::{MAX_PROJECT_FILE_SIZE, read};
use super::resolve::Resolver;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Fail if the lock would have to change.
    Locked,
    /// Change only what no longer fits.
    Keep,
    /// Take the newest of everything that the user's own manifest does not pin.
    Update,
}

/// The project, resolved for one Julia and toolkit.
pub struct Resolved {
    pub julia: JuliaPin,
    pub(crate) environment: Environment,
    /// The manifest, or why there is none.
    pub manifest: Result<String, Failure>,
    pub(crate) log: String,
    /// Present if an artifact has `reproducible = true`.
    pub(crate) conditions: Option<LockedConditions>,
}

pub struct Locked {
    pub lock: Lock,
    /// For a target of another platform that could not be resolved from here, the reason.
    resolved: BTreeMap<Target, Result<Rc<Resolved>, String>>,
    /// The manifests that have been updated already, for one platform. The others take them as they
    /// are.
    updated: BTreeSet<ManifestKey>,
}

/// What the lock has one manifest for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ManifestKey {
    julia: Version,
    cuda: Option<Toolkit>,
    backend: Backend,
}

impl ManifestKey {
    fn of(locked: &LockedEnvironment) -> Self {
        Self { julia: locked.julia.clone(), cuda: locked.cuda, backend: locked.backend }
    }

    fn label(&self) -> String {
        let cuda = self.cuda.map(|cuda| format!(", CUDA {cuda}")).unwrap_or_default();
        let tool = if self.backend.is_native() { "" } else { ", with PackageCompiler" };
        format!("Julia {}{cuda}{tool}", self.julia)
    }
}

/// Gives the backend that a target of `project` is locked for.
fn backends(project: &Project) -> impl Fn(&Target) -> Backend {
    let artifacts = project.config.artifacts_by_name();
    move |target| artifacts[target.artifact.as_str()].backend(target.platform).for_locking()
}

impl Locked {
    /// Resolves `targets`. It writes nothing in the project.
    pub fn new(
        context: &Context,
        project: &Project,
        targets: &[&Target],
        mode: Mode,
    ) -> Result<Self> {
        let before = project.read_lock()?;
        if mode == Mode::Locked && before.is_none() {
            return Err(drifted(&[format!("there is no {}", lock::FILE_NAME)]));
        }
        let mut locked = Self {
            lock: before.unwrap_or_default(),
            resolved: BTreeMap::new(),
            updated: BTreeSet::new(),
        };
        // Version 0.1.0 left them in.
        for environment in &mut locked.lock.environments {
            environment.manifest = without_credentials(&environment.manifest);
        }
        locked.pin_conditions(context, project, mode);
        let backend_of = backends(project);
        // Later ones follow the Julia and the package versions of earlier ones.
        let mut targets = targets.to_vec();
        targets.sort_by_key(|target| (target.platform != PLATFORM, backend_of(target)));
        let mut pins = BTreeMap::new();
        let mut shared = BTreeMap::new();
        for target in targets {
            let julia = (&target.julia, target.platform);
            if let Entry::Vacant(unpinned) = pins.entry(julia) {
                let pin = locked.pin(context, target, mode);
                unpinned.insert(skip_if_foreign(context, target, pin)?);
            }
            let backend = backend_of(target);
            let key = (julia, target.cuda, backend);
            if let Entry::Vacant(unresolved) = shared.entry(key) {
                let resolved = match pins[&julia].clone() {
                    Ok(pin) => {
                        let resolved = locked.resolve(context, project, target, backend, pin, mode);
                        skip_if_foreign(context, target, resolved.map(Rc::new))?
                    }
                    Err(reason) => Err(reason),
                };
                unresolved.insert(resolved);
            }
            locked.resolved.insert(target.clone(), shared[&key].clone());
        }
        Ok(locked)
    }

    /// Writes the lock if it has changed, with its entries for the other machines of `plan` kept.
    pub fn save(&mut self, project: &Project, plan: &Plan) -> Result<()> {
        self.drop_unused(project, plan);
        let text = self.lock.to_text();
        let before = project.read_lock()?.unwrap_or_default();
        if before.to_text() == text {
            return Ok(());
        }
        let file = project.lock_file();
        let old_text = read(&file, MAX_PROJECT_FILE_SIZE)?.unwrap_or_default();
        if let Some(key) = before.unknown_key(&old_text) {
            return Err(Error::Usage(format!(
                "{} has `{key}`, which this jlkiln does not know and would drop. Upgrade jlkiln",
                file.display()
            )));
        }
        Ok(files::replace(&file, text.as_bytes())?)
    }

    pub fn get(&self, target: &Target) -> Result<&Resolved, &str> {
        self.resolved[target].as_deref().map_err(String::as_str)
    }

    /// The project, as each Julia and toolkit has it.
    pub(crate) fn all_resolved(&self) -> impl Iterator<Item = &Resolved> {
        self.resolved.values().flatten().map(Rc::as_ref)
    }

    /// The folders of the packages that the project develops.
    pub(crate) fn developed_folders(&self) -> BTreeSet<PathBuf> {
        let environments = self.all_resolved().map(|it| &it.environment);
        environments.flat_map(|it| it.developed.values()).map(|it| it.path.clone()).collect()
    }

    fn pin_conditions(&mut self, context: &Context, project: &Project, mode: Mode) {
        if !project.config.artifacts.iter().any(Artifact::pins_conditions) {
            self.lock.conditions = None;
            return;
        }
        self.lock.conditions = Some(match (self.lock.conditions, mode) {
            (Some(pinned), Mode::Keep | Mode::Locked) => pinned,
            (None, Mode::Locked) => {
                context.warn(format_args!(
                    "{} has no date, so `reproducible = true` shows packages the year 2000 and \
                     one core. Run `jlkiln lock`, and commit the result.",
                    lock::FILE_NAME
                ));
                LockedConditions::FORMAT_1
            }
            (None, Mode::Keep) | (_, Mode::Update) => LockedConditions {
                date: Offset::UTC.to_datetime(Timestamp::now()).date(),
                cores: host::online_processors(),
            },
        });
    }

    /// A pinned Julia is not installed here: a machine that only checks apps never needs one.
    fn pin(&mut self, context: &Context, target: &Target, mode: Mode) -> Result<JuliaPin> {
        let request = &target.julia;
        match (self.lock.julia(request, target.platform), mode) {
            (None, Mode::Locked) => {
                return Err(drifted(&[format!(
                    "Julia {request} is not pinned for {}",
                    target.platform
                )]));
            }
            // A pin that names another machine's own Julia, or a source that is ruled out here, may
            // give way.
            (Some(pin), Mode::Keep)
                if pin.platform == PLATFORM
                    && (pin.source == JuliaSource::Installed
                        || !context.julia_sources.contains(&pin.source)) =>
            {
                match toolchain::obtain(context, pin) {
                    Err(Error::Infrastructure(reason) | Error::Unavailable(reason)) => {
                        context.warn(format_args!("pinning Julia {request} anew: {reason}"))
                    }
                    Err(error) => return Err(error),
                    Ok(_) => return self.with_libraries(context, target, pin.clone()),
                }
            }
            (Some(pin), Mode::Keep) => return self.with_libraries(context, target, pin.clone()),
            (Some(pin), Mode::Locked) => return Ok(pin.clone()),
            _ => {}
        }
        let pin = if target.platform == PLATFORM {
            toolchain::choose(context, request, mode == Mode::Update)?.pin
        } else {
            let same = self
                .lock
                .julia(request, PLATFORM)
                .map(|own| JuliaRequest::Exact(own.version.clone()));
            toolchain::pin_for_platform(context, same.as_ref().unwrap_or(request), target.platform)?
        };
        Ok(self.set_pin(target, pin))
    }

    fn set_pin(&mut self, target: &Target, pin: JuliaPin) -> JuliaPin {
        let request = &target.julia;
        self.lock
            .julias
            .retain(|julia| (&julia.request, julia.pin.platform) != (request, target.platform));
        self.lock.julias.push(LockedJulia { request: request.clone(), pin: pin.clone() });
        pin
    }

    /// A lock of format 1 may pin conda's Julia without the packages beside it, or without their
    /// checksums.
    fn with_libraries(
        &mut self,
        context: &Context,
        target: &Target,
        pin: JuliaPin,
    ) -> Result<JuliaPin> {
        if !pin.is_condas() || pin.platform != PLATFORM || !pin.libraries.checksums.is_empty() {
            return Ok(pin);
        }
        let obtained = match pin.libraries.specs.is_empty() {
            true => toolchain::obtain(context, &pin),
            false => toolchain::obtain_exactly(context, &pin),
        };
        match obtained {
            Ok(toolchain) => Ok(self.set_pin(target, toolchain.pin)),
            Err(Error::Cancelled) => Err(Error::Cancelled),
            // Only a build needs this Julia, and it will say what is wrong.
            Err(_) => Ok(pin),
        }
    }

    fn resolve(
        &mut self,
        context: &Context,
        project: &Project,
        target: &Target,
        backend: Backend,
        pin: JuliaPin,
        mode: Mode,
    ) -> Result<Resolved> {
        let key = ManifestKey { julia: pin.version.clone(), cuda: target.cuda, backend };
        let environment = Environment::new(project, &key.julia, key.cuda, backend)?;
        let conditions = self.lock.conditions;
        let update = mode == Mode::Update && self.updated.insert(key.clone());
        for locked in &mut self.lock.environments {
            environment.upgrade_inputs(&mut locked.inputs);
        }
        let earlier = self.lock.environment(&key.julia, key.cuda, backend).cloned();
        let drift = match &earlier {
            Some(earlier) => lock::drift(&earlier.inputs, &environment.inputs),
            None => vec![format!("no manifest is pinned for {}", key.label())],
        };
        if let Some(earlier) = &earlier
            && drift.is_empty()
            && !update
        {
            let manifest = Ok(earlier.manifest.clone());
            return Ok(Resolved {
                julia: pin,
                environment,
                manifest,
                log: String::new(),
                conditions,
            });
        }
        if mode == Mode::Locked {
            return Err(drifted(&drift));
        }

        context.start("Resolving", format_args!("{} for {}", project.name, key.label()));
        let seed = match &earlier {
            Some(earlier) if !update => Some(earlier),
            _ if backend.is_native() => None,
            // PackageCompiler is added to the versions that the other backends have.
            _ => self.lock.environment(&key.julia, key.cuda, Backend::Native),
        };
        let resolver = Resolver {
            toolchain: &toolchain::same_version_here(context, &pin)?,
            environment: &environment,
            earlier: seed.map(|seed| seed.manifest.as_str()),
            update,
        };
        let log = JobLog::default();
        let manifest = split_failure(resolver.run(context, &log))?;
        if let Ok(manifest) = &manifest {
            if let Some(earlier) = &earlier {
                report_changes(context, &earlier.manifest, manifest);
            }
            report_moved_pins(context, &environment, &key, manifest);
            self.lock.environments.retain(|locked| ManifestKey::of(locked) != key);
            self.lock.environments.push(LockedEnvironment {
                julia: key.julia,
                cuda: key.cuda,
                backend,
                inputs: environment.inputs.clone(),
                manifest: manifest.clone(),
            });
        }
        Ok(Resolved { julia: pin, environment, manifest, log: log.text(), conditions })
    }

    fn drop_unused(&mut self, project: &Project, plan: &Plan) {
        let targets = || plan.builds.iter().map(|build| &build.target);
        self.lock.julias.retain(|julia| {
            targets().any(|it| it.julia == julia.request && it.platform == julia.pin.platform)
        });
        let backend_of = backends(project);
        let mut used = BTreeSet::new();
        for target in targets() {
            // A platform that has no pin yet will take the manifest of one that has.
            for julia in self.lock.julias.iter().filter(|julia| julia.request == target.julia) {
                let julia = julia.pin.version.clone();
                used.insert(ManifestKey { julia, cuda: target.cuda, backend: backend_of(target) });
            }
        }
        self.lock.environments.retain(|locked| used.contains(&ManifestKey::of(locked)));
    }
}

fn report_changes(context: &Context, old_manifest: &str, new_manifest: &str) {
    let packages = |text: &str| Manifest::parse(text).unwrap_or_default().packages;
    for change in manifest::differences(&packages(old_manifest), &packages(new_manifest)) {
        context.start("Locking", change);
    }
}

fn report_moved_pins(
    context: &Context,
    environment: &Environment,
    key: &ManifestKey,
    manifest: &str,
) {
    let moved = environment.moved_pins(&Manifest::parse(manifest).unwrap_or_default());
    if !moved.is_empty() {
        context.warn(format_args!(
            "these versions in the project's manifest do not fit its bounds with {}, and moved: {}",
            key.label(),
            moved.join(", ")
        ));
    }
}

/// What cannot be had for another platform stops only that platform's builds.
fn skip_if_foreign<T>(
    context: &Context,
    target: &Target,
    result: Result<T>,
) -> Result<Result<T, String>> {
    match result {
        Err(error)
            if target.platform != PLATFORM
                && (error.kind() == ErrorKind::Infrastructure
                    || matches!(error, Error::Store(_))) =>
        {
            let reason =
                format!("Julia {} is not pinned for {}: {error}", target.julia, target.platform);
            context.warn(&reason);
            Ok(Err(reason))
        }
        other => other.map(Ok),
    }
}

fn drifted(changes: &[String]) -> Error {
    let list: String = changes.iter().map(|change| format!("\n  {change}")).collect();
    Error::Refused(format!(
        "{} is out of date, and `--locked` forbids changing it:{list}\n\
         Run `jlkiln lock`, and commit the result.",
        lock::FILE_NAME
    ))
}
