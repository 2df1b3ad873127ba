//! Finding the Julia for a request or a pin among the sources, and installing it.

use std::collections::BTreeSet;
use std::path::Path;

use jlkiln_dist::files;
use jlkiln_matrix::pkg::lock::{CondaLibraries, JuliaPin, JuliaSource};
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::series::{JuliaRequest, Series, preference};
use jlkiln_matrix::system::os::Platform;
use jlkiln_matrix::version::Version;
use jlkiln_matrix::{Blob, Digest};

use super::{
    Download, Offer, PIN_FILE, Toolchain, official, present, present_from, prune, runtime_file,
};
use crate::inspect::binary::code_digest;
use crate::{Context, Error, Result, host};

fn offers(context: &Context, source: JuliaSource) -> Result<Vec<Offer>> {
    match source {
        JuliaSource::Installed => Ok(Vec::new()),
        JuliaSource::Official => official::offers(context, host::PLATFORM),
        #[cfg(unix)]
        JuliaSource::CondaForge => super::conda::channel::offers(context),
        #[cfg(windows)]
        JuliaSource::CondaForge => Ok(Vec::new()),
    }
}

/// With no `libraries`, conda chooses them.
#[cfg_attr(windows, expect(unused_variables, reason = "conda-forge has no Julia for Windows"))]
fn download(
    context: &Context,
    offer: &Offer,
    libraries: &CondaLibraries,
    prefix: &Path,
) -> Result<()> {
    match &offer.download {
        Download::Archive { url, size } => {
            official::install(context, url, Blob { sha256: offer.sha256, size: *size }, prefix)
        }
        #[cfg(unix)]
        Download::Conda { .. } => super::conda::channel::install(context, offer, libraries, prefix),
    }
}

fn best(offers: impl Iterator<Item = Offer>) -> Option<Offer> {
    offers.max_by(|a, b| preference(&a.version).cmp(&preference(&b.version)))
}

/// The best Julia for `request`, from the first source that has one. With `update`, a newer patch
/// release is downloaded even if an older one is here.
pub fn choose(context: &Context, request: &JuliaRequest, update: bool) -> Result<Toolchain> {
    if *request == JuliaRequest::Any {
        let is_known = |version: &Version| Series::of(version).is_known();
        // A series that jlkiln does not know is taken only if no source has another.
        match choose_among(context, request, update, is_known) {
            Err(Error::Usage(_) | Error::Unavailable(_) | Error::Infrastructure(_)) => {}
            chosen => return chosen,
        }
    }
    choose_among(context, request, update, |_| true)
}

fn choose_among(
    context: &Context,
    request: &JuliaRequest,
    update: bool,
    will_do: fn(&Version) -> bool,
) -> Result<Toolchain> {
    let is_wanted = |version: &Version| request.matches(version) && will_do(version);
    let mut search = Search::default();
    for &source in &context.julia_sources {
        let mut here = present_from(context, source);
        search.versions.extend(here.iter().map(|toolchain| toolchain.pin.version.clone()));
        here.retain(|toolchain| is_wanted(&toolchain.pin.version));
        // With nothing to go by, the user's default Julia is the one that they expect.
        if *request != JuliaRequest::Any || source != JuliaSource::Installed {
            here.sort_by(|a, b| preference(&b.pin.version).cmp(&preference(&a.pin.version)));
        }
        let here = here.into_iter().next();
        // An older series that some other project downloaded does not answer a request for any
        // Julia.
        let is_leftover = |toolchain: &Toolchain| {
            *request == JuliaRequest::Any
                && source != JuliaSource::Installed
                && Series::of(&toolchain.pin.version) != Series::NEWEST
        };
        if let Some(toolchain) = &here
            && !update
            && !is_leftover(toolchain)
        {
            return Ok(toolchain.clone());
        }
        let offered =
            search.offers(context, source)?.into_iter().filter(|offer| is_wanted(&offer.version));
        match (best(offered), here) {
            (Some(offer), _) => {
                return install(context, source, &offer, &CondaLibraries::default(), &|_| true);
            }
            (None, Some(toolchain)) => return Ok(toolchain),
            (None, None) => {}
        }
    }
    Err(search.failure(&format!("Julia {request}"), "Change `matrix.julia`", Error::Usage))
}

/// The series that the allowed sources have. `None` stands for all, since the official download has
/// every one.
pub fn series_on_offer(context: &Context) -> Option<Vec<Series>> {
    if context.julia_sources.contains(&JuliaSource::Official) {
        return None;
    }
    let here = present(context).into_iter().map(|toolchain| toolchain.series());
    let offered = context.julia_sources.iter().filter_map(|source| offers(context, *source).ok());
    Some(here.chain(offered.flatten().map(|offer| Series::of(&offer.version))).collect())
}

/// A Julia with the runtime of `pin`, wherever it can be had.
pub fn obtain(context: &Context, pin: &JuliaPin) -> Result<Toolchain> {
    obtain_matching(context, pin, &CondaLibraries::default(), &|_| true)
}

/// A Julia that can start the sysimage in `bundle`. One whose own sysimage was replaced cannot lend
/// its code.
pub fn obtain_for(context: &Context, bundle: &Bundle) -> Result<Toolchain> {
    let can_lend = |toolchain: &Toolchain| {
        bundle.borrowed_image.is_none()
            || bundle.borrowed_image == code_digest(&toolchain.stock_image())
    };
    obtain_matching(context, &bundle.julia, &CondaLibraries::default(), &can_lend)
}

/// The Julia of `pin` with every file as it was pinned. One that the user installed may have been
/// changed, so it will do only if it was such a one that was pinned.
pub fn obtain_exactly(context: &Context, pin: &JuliaPin) -> Result<Toolchain> {
    let is_exact = |toolchain: &Toolchain| {
        toolchain.pin.libraries.satisfies(&pin.libraries)
            && (pin.source == JuliaSource::Installed || toolchain.is_downloaded())
    };
    obtain_matching(context, pin, &pin.libraries, &is_exact)
}

/// `libraries` are installed with it, if it must be.
fn obtain_matching(
    context: &Context,
    pin: &JuliaPin,
    libraries: &CondaLibraries,
    will_do: &dyn Fn(&Toolchain) -> bool,
) -> Result<Toolchain> {
    let intact = |toolchain: &Toolchain| {
        // An installed Julia has just been hashed, to find out what it is.
        toolchain.pin.source == JuliaSource::Installed
            || files::hash_file(&runtime_file(&toolchain.prefix))
                .is_ok_and(|file| file.sha256 == pin.runtime)
    };
    let as_pinned = |toolchain: Toolchain| {
        prune::touch(&toolchain.prefix);
        // An earlier release may have installed it. If it is read-only, it works where it did.
        let _ = toolchain.drop_executable_stacks();
        let pin = JuliaPin { libraries: toolchain.pin.libraries, ..pin.clone() };
        Toolchain { prefix: toolchain.prefix, pin }
    };
    if let Some(toolchain) = present(context)
        .into_iter()
        .find(|t| t.pin.runtime == pin.runtime && will_do(t) && intact(t))
    {
        return Ok(as_pinned(toolchain));
    }
    let mut search = Search::default();
    let origin = if pin.is_condas() { JuliaSource::CondaForge } else { JuliaSource::Official };
    if context.julia_sources.contains(&origin) {
        let offered = search.offers(context, origin)?;
        if let Some(offer) = offered
            .iter()
            .find(|offer| offer.version == pin.version && offer.build() == pin.build.as_deref())
        {
            if pin.sha256.is_some_and(|pinned| pinned != offer.sha256) {
                return Err(Error::Refused(format!(
                    "the {origin} download of Julia {} no longer has the checksum that was pinned. \
                     If the file was replaced on purpose, \
                     its publisher must run `jlkiln lock --update`.",
                    pin.version
                )));
            }
            let toolchain = install(context, origin, offer, libraries, will_do)?;
            if toolchain.pin.runtime == pin.runtime && will_do(&toolchain) {
                return Ok(as_pinned(toolchain));
            }
            search.problems.push(format!("the {origin} build of that version is another runtime"));
        }
    } else {
        search
            .problems
            .push(format!("it is not installed, and JLKILN_JULIA_SOURCE rules out `{origin}`"));
    }
    let wanted = format!(
        "the {} build of Julia {} (runtime {})",
        pin.source,
        pin.version,
        pin.runtime.short()
    );
    // The pin is no mistake of this user's.
    Err(search.failure(&wanted, "Put that Julia on PATH", Error::Infrastructure))
}

/// A Julia that runs here, and has the version of `pin`, which may be for another platform.
pub fn same_version_here(context: &Context, pin: &JuliaPin) -> Result<Toolchain> {
    if pin.platform == host::PLATFORM {
        obtain(context, pin)
    } else {
        choose(context, &JuliaRequest::Exact(pin.version.clone()), false)
    }
}

/// Pins the official Julia for another platform. It is downloaded to be identified, and not kept.
pub fn pin_for_platform(
    context: &Context,
    request: &JuliaRequest,
    platform: Platform,
) -> Result<JuliaPin> {
    let source = JuliaSource::Official;
    if !context.julia_sources.contains(&source) {
        return Err(Error::Infrastructure(format!(
            "only the {source} download can be pinned from here, \
             and JLKILN_JULIA_SOURCE rules it out"
        )));
    }
    let offered = official::offers(context, platform)?
        .into_iter()
        .filter(|offer| request.matches(&offer.version));
    let offer = best(offered).ok_or_else(|| {
        Error::Infrastructure(format!("there is no {source} Julia {request} for it"))
    })?;
    context.start("Pinning", format_args!("Julia {} for {platform}", offer.version));
    let scratch = context.home.scratch()?;
    download(context, &offer, &CondaLibraries::default(), &scratch.join("julia"))?;
    let runtime = files::hash_file(&scratch.join("julia").join(platform.runtime_path()))?.sha256;
    Ok(JuliaPin {
        version: offer.version,
        platform,
        source,
        build: None,
        sha256: Some(offer.sha256),
        runtime,
        libraries: CondaLibraries::default(),
    })
}

#[derive(Default)]
struct Search {
    versions: BTreeSet<Version>,
    problems: Vec<String>,
    /// Whether some source that downloads gave its list.
    answered: bool,
    /// Whether some source was away.
    is_transient: bool,
}

impl Search {
    /// A source that cannot be reached is noted, and the search goes on.
    fn offers(&mut self, context: &Context, source: JuliaSource) -> Result<Vec<Offer>> {
        match offers(context, source) {
            Ok(offered) => {
                self.versions.extend(offered.iter().map(|offer| offer.version.clone()));
                self.answered |= source != JuliaSource::Installed;
                Ok(offered)
            }
            Err(Error::Cancelled) => Err(Error::Cancelled),
            Err(error) => {
                self.is_transient |= error.is_transient();
                self.problems.push(format!("{source}: {error}"));
                Ok(Vec::new())
            }
        }
    }

    /// `absent` makes the error for a Julia that no source has.
    fn failure(self, wanted: &str, advice: &str, absent: fn(String) -> Error) -> Error {
        let usable: Vec<String> = self
            .versions
            .iter()
            .filter(|v| JuliaRequest::Any.matches(v))
            .map(Version::to_string)
            .collect();
        let list = if usable.is_empty() { "none".into() } else { usable.join(", ") };
        let problems: String =
            self.problems.iter().map(|problem| format!("\n  {problem}")).collect();
        let message = format!(
            "{wanted} cannot be had. Available: {list}. \
             {advice}, or allow another JLKILN_JULIA_SOURCE.{problems}"
        );
        if self.answered || self.problems.is_empty() {
            absent(message)
        } else if self.is_transient {
            Error::Unavailable(message)
        } else {
            Error::Infrastructure(message)
        }
    }
}

fn install(
    context: &Context,
    source: JuliaSource,
    offer: &Offer,
    libraries: &CondaLibraries,
    will_do: &dyn Fn(&Toolchain) -> bool,
) -> Result<Toolchain> {
    context.home.prepare()?;
    let content = match libraries.specs.as_slice() {
        [] => offer.sha256,
        specs => Digest::of_json(&(offer.sha256, specs)),
    };
    let name = format!("julia-{}-{source}-{}", offer.version, &content.short()[..8]);
    let prefix = context.home.toolchains().join(name);
    let _lock = context.lock(&prefix.with_added_extension("lock"), "the same Julia")?;
    let is_whole = |t: &Toolchain| {
        Toolchain::inspect(&prefix, source).is_some_and(|now| now.pin.runtime == t.pin.runtime)
    };
    if let Some(toolchain) = present_from(context, source)
        .into_iter()
        .find(|t| t.prefix == prefix && is_whole(t) && will_do(t))
    {
        return Ok(toolchain);
    }
    context.start("Installing", format_args!("Julia {} from {source}", offer.version));
    files::remove_tree(&prefix)?;
    let finished = download(context, offer, libraries, &prefix).and_then(|()| {
        let found = Toolchain::inspect(&prefix, source)
            .filter(|toolchain| toolchain.pin.version == offer.version);
        let mut toolchain = found.ok_or_else(|| {
            Error::Infrastructure(format!(
                "the {source} download does not hold Julia {}",
                offer.version
            ))
        })?;
        toolchain.pin.sha256 = Some(offer.sha256);
        files::replace(
            &prefix.join(PIN_FILE),
            &serde_json::to_vec(&toolchain.pin).expect("plain data"),
        )?;
        toolchain.drop_executable_stacks()?;
        Ok(toolchain)
    });
    finished.inspect_err(|_| _ = files::remove_tree(&prefix))
}
