//! Keeping `jlkiln.lock` true: pinning each Julia, and resolving the project for it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::config::Backend;
use jlkiln_matrix::lock::{self, JuliaPin, JuliaSource, Lock, LockedEnvironment, LockedJulia};
use jlkiln_matrix::plan::{Plan, Target};
use jlkiln_matrix::project::{self, Manifest};
use jlkiln_matrix::version::{JuliaRequest, Toolkit, Version};
use serde_json::json;

use crate::drivers::Exchange;
use crate::probe::PLATFORM;
use crate::project::environment::Environment;
use crate::project::{Project, sources};
use crate::toolchain::{self, Toolchain};
use crate::transcript::{Failure, Stop, Transcript, settle};
use crate::{Context, Error, Event, Result, pkg, tree};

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
}

pub struct Locked {
    pub lock: Lock,
    /// For a target of another platform that could not be resolved from here, the reason.
    resolved: BTreeMap<Target, Result<Rc<Resolved>, String>>,
    /// The manifests that have been updated already, for one platform. The others take them as they are.
    updated: BTreeSet<(Version, Option<Toolkit>, Backend)>,
}

fn backend(project: &Project, target: &Target) -> Backend {
    project.config.artifact(&target.artifact).backend(target.platform).for_locking()
}

impl Locked {
    /// Resolves `targets`. It writes nothing in the project.
    pub fn new(context: &Context, project: &Project, targets: &[&Target], mode: Mode) -> Result<Self> {
        let before = project.read_lock()?;
        if mode == Mode::Locked && before.is_none() {
            return Err(drifted(&[format!("there is no {}", lock::FILE_NAME)]));
        }
        context.add_source_folder(&project.folder.path);
        let mut locked = Self { lock: before.unwrap_or_default(), resolved: BTreeMap::new(), updated: BTreeSet::new() };
        // Later ones follow the Julia and the package versions of earlier ones.
        let mut targets = targets.to_vec();
        targets.sort_by_key(|target| (target.platform != PLATFORM, backend(project, target)));
        let (mut pins, mut shared) = (BTreeMap::new(), BTreeMap::new());
        for target in targets {
            let (julia, backend) = ((&target.julia, target.platform), backend(project, target));
            if let Entry::Vacant(entry) = pins.entry(julia) {
                entry.insert(excuse(context, target, locked.pin(context, target, mode))?);
            }
            if let Entry::Vacant(entry) = shared.entry((julia, target.cuda, backend)) {
                entry.insert(match pins[&julia].clone() {
                    Ok(pin) => {
                        excuse(context, target, locked.resolve(context, project, pin, (target.cuda, backend), mode))?
                            .map(Rc::new)
                    }
                    Err(reason) => Err(reason),
                });
            }
            locked.resolved.insert(target.clone(), shared[&(julia, target.cuda, backend)].clone());
        }
        Ok(locked)
    }

    /// Writes the lock if it has changed, with its entries for the other machines of `plan` kept.
    pub fn save(&mut self, project: &Project, plan: &Plan) -> Result<()> {
        self.drop_unused(project, plan);
        let text = self.lock.to_text();
        if project.read_lock()?.unwrap_or_default().to_text() != text {
            files::replace(&project.lock_file(), text.as_bytes())?;
        }
        Ok(())
    }

    pub fn get(&self, target: &Target) -> Result<&Resolved, &str> {
        self.resolved[target].as_deref().map_err(String::as_str)
    }

    /// A pinned Julia is not installed here: a machine that only checks apps never needs one.
    fn pin(&mut self, context: &Context, target: &Target, mode: Mode) -> Result<JuliaPin> {
        let request = &target.julia;
        match (self.lock.julia(request, target.platform), mode) {
            (None, Mode::Locked) => {
                return Err(drifted(&[format!("Julia {request} is not pinned for {}", target.platform)]));
            }
            // A pin that names another machine's own Julia, or a source that is ruled out here, may give way.
            (Some(pin), Mode::Keep)
                if pin.platform == PLATFORM
                    && (pin.source == JuliaSource::Installed || !context.julia_sources.contains(&pin.source)) =>
            {
                match toolchain::obtain(context, pin) {
                    Err(Error::Infrastructure(reason)) => {
                        context.emit(Event::Warning(&format!("pinning Julia {request} anew: {reason}")))
                    }
                    other => return other.map(|toolchain| toolchain.pin),
                }
            }
            (Some(pin), Mode::Keep | Mode::Locked) => return Ok(pin.clone()),
            _ => {}
        }
        let pin = if target.platform == PLATFORM {
            toolchain::choose(context, request, mode == Mode::Update)?.pin
        } else {
            let same = self.lock.julia(request, PLATFORM).map(|own| JuliaRequest::Exact(own.version.clone()));
            toolchain::pin_abroad(context, same.as_ref().unwrap_or(request), target.platform)?
        };
        self.lock.julias.retain(|julia| (&julia.request, julia.pin.platform) != (request, target.platform));
        self.lock.julias.push(LockedJulia { request: request.clone(), pin: pin.clone() });
        Ok(pin)
    }

    fn resolve(
        &mut self,
        context: &Context,
        project: &Project,
        pin: JuliaPin,
        (cuda, backend): (Option<Toolkit>, Backend),
        mode: Mode,
    ) -> Result<Resolved> {
        let julia = pin.version.clone();
        let environment = Environment::new(project, &julia, cuda, backend)?;
        let is_repeat = mode == Mode::Update && !self.updated.insert((julia.clone(), cuda, backend));
        let mode = if is_repeat { Mode::Keep } else { mode };
        environment.developed.values().for_each(|package| context.add_source_folder(&package.path));
        let label = format!("Julia {julia}{}", cuda.map(|cuda| format!(", CUDA {cuda}")).unwrap_or_default());
        let label = if backend.is_native() { label } else { label + ", with PackageCompiler" };
        let earlier = self.lock.environment(&julia, cuda, backend).cloned();
        let drift = match &earlier {
            Some(earlier) => lock::drift(&earlier.inputs, &environment.inputs),
            None => vec![format!("no manifest is pinned for {label}")],
        };
        match &earlier {
            Some(earlier) if drift.is_empty() && mode != Mode::Update => {
                return Ok(Resolved {
                    julia: pin,
                    environment,
                    manifest: Ok(earlier.manifest.clone()),
                    log: String::new(),
                });
            }
            _ if mode == Mode::Locked => return Err(drifted(&drift)),
            _ => context.start("Resolving", format_args!("{} for {label}", project.name)),
        }
        let mut transcript = Transcript::new();
        let native = self.lock.environment(&julia, cuda, Backend::Native).filter(|_| !backend.is_native());
        let seed = earlier.as_ref().filter(|_| mode != Mode::Update).or(native).map(|seed| seed.manifest.as_str());
        let manifest = settle(run_resolver(
            context,
            &toolchain::local_twin(context, &pin)?,
            &environment,
            seed,
            mode,
            &mut transcript,
        ))?;
        if let Ok(manifest) = &manifest {
            let packages = |text: &str| Manifest::parse(text).unwrap_or_default().packages;
            for change in earlier
                .iter()
                .flat_map(|earlier| project::differences(&packages(&earlier.manifest), &packages(manifest)))
            {
                context.start("Locking", change);
            }
            self.lock
                .environments
                .retain(|locked| (&locked.julia, locked.cuda, locked.backend) != (&julia, cuda, backend));
            self.lock.environments.push(LockedEnvironment {
                julia,
                cuda,
                backend,
                inputs: environment.inputs.clone(),
                manifest: manifest.clone(),
            });
        }
        Ok(Resolved { julia: pin, environment, manifest, log: transcript.text() })
    }

    fn drop_unused(&mut self, project: &Project, plan: &Plan) {
        let targets = || plan.builds.iter().map(|build| &build.target);
        let julias = &mut self.lock.julias;
        julias.retain(|julia| {
            targets().any(|target| (&target.julia, target.platform) == (&julia.request, julia.pin.platform))
        });
        self.lock.environments.retain(|locked| {
            let mut pins = julias.iter().filter(|julia| julia.pin.version == locked.julia);
            let uses = |target: &Target| (target.cuda, backend(project, target)) == (locked.cuda, locked.backend);
            pins.any(|julia| targets().any(|target| target.julia == julia.request && uses(target)))
        });
    }
}

/// What cannot be had for another platform stops only that platform's builds.
fn excuse<T>(context: &Context, target: &Target, result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(error @ (Error::Infrastructure(_) | Error::Store(_))) if target.platform != PLATFORM => {
            let reason = format!("Julia {} is not pinned for {}: {error}", target.julia, target.platform);
            context.emit(Event::Warning(&reason));
            Ok(Err(reason))
        }
        other => other.map(Ok),
    }
}

fn drifted(changes: &[String]) -> Error {
    let list: String = changes.iter().map(|change| format!("\n  {change}")).collect();
    Error::Refused(format!(
        "{} is out of date, and `--locked` forbids changing it:{list}\nRun `jlkiln lock`, and commit the result.",
        lock::FILE_NAME
    ))
}

fn run_resolver(
    context: &Context,
    toolchain: &Toolchain,
    environment: &Environment,
    earlier: Option<&str>,
    mode: Mode,
    transcript: &mut Transcript,
) -> Result<String, Stop> {
    let scratch = context.home.scratch()?;
    let folder = scratch.join("resolve");
    let (seed, repositories) = environment.seed(earlier);
    let mut files = environment.files(&seed);
    for (name, package) in &environment.developed {
        files.insert(format!("dev/{name}/Project.toml"), sources::portable_project(package)?);
        files.insert(format!("dev/{name}/src/{name}.jl"), jlkiln_dist::archive::Content::Bytes(Vec::new()));
    }
    tree::write_generated(&files, &folder)?;
    let exchange = Exchange::new(&folder, &json!({ "repositories": repositories, "update": mode == Mode::Update }))?;
    transcript.phase(context, "resolve");
    pkg::run(context, toolchain, transcript, ("resolve.jl", &exchange), &folder.join("project"), &folder)?;
    Ok(fs::read_to_string(folder.join("project/Manifest.toml"))?)
}
