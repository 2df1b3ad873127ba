//! Installing the download that fits this machine, with the Julia that it needs.

use std::path::PathBuf;
use std::sync::Once;

use jlkiln_dist::Refusal;
use jlkiln_dist::client::Client;
use jlkiln_dist::client::install::{self, Installer, Installs, Place, Receipt};
use jlkiln_dist::index::choose::{Choice, ImageRequest, choose, choose_update};
use jlkiln_dist::index::pin::Pin;
use jlkiln_dist::index::table;
use jlkiln_dist::store::layout;
use jlkiln_dist::store::records::read_record;
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::digest::Archive;
use jlkiln_matrix::plan::Target;
use jlkiln_matrix::text;
use jlkiln_matrix::version::Version;
use jlkiln_runner::host::{self, tree};
use jlkiln_runner::{Context, Event, Result, toolchain};

use super::{StablePaths, launcher, layers, links};

pub struct Fetched {
    pub receipt: Receipt,
    pub folder: PathBuf,
    /// How this machine differs from the one that was tested. `None` means that it does not.
    pub difference: Option<String>,
    pub was_installed: bool,
    /// The bytes of the archive and its layers that came from the store this time.
    pub downloaded: u64,
    /// The version of the install that this one has replaced.
    pub former_version: Option<Version>,
    /// What became of the newest image, if this is an earlier one.
    pub newer: Option<String>,
    pub is_untested: bool,
    pub is_reproducible: bool,
    /// Whether a second build gave the same bytes.
    pub is_reproduced: bool,
    /// The command that starts an app, if it got one.
    pub launcher: Option<PathBuf>,
}

/// An earlier install stays current until the new one is whole.
pub fn fetch(
    context: &Context,
    client: &Client<'_>,
    request: &ImageRequest,
    place: Place,
) -> Result<Fetched> {
    note_revocation(context, client, &request.name)?;
    let installs = Installs::new(&context.home.installs(), &request.name)?;
    let former = match place {
        Place::Current => installs.current().ok().flatten(),
        Place::Beside => None,
    };
    let own_former = former.as_ref().filter(|former| is_from(former, client));
    let former_version = own_former.and_then(|former| former.version.clone());
    // `--earlier` asks for what came before a revoked image.
    let may_go_back = request.earlier && own_former.is_some_and(|it| it.revoked.is_some());

    let needs_versions = matches!(request.pin, Some(Pin::Version(_)));
    let completed =
        needs_versions.then(|| client.index_with_versions(&request.name)).transpose()?;
    let rows = table::all_rows(completed.as_ref().unwrap_or(&client.index));
    let machine = &host::host().machine;
    let choice = match &former_version {
        Some(installed) if !may_go_back => choose_update(&rows, machine, request, installed)?,
        _ => choose(&rows, machine, request)?,
    };
    let record = read_record(client.store, choice.build.record)?;
    let (Some(job), Some(image)) = (record.build_job(), &record.image) else {
        let what = layout::record(choice.build.record);
        let reason = "it is not the record of an image".into();
        return Err(Refusal::Malformed { what, reason }.into());
    };
    let archive = image.archive.blob;
    let _lock = installs.lock()?;
    let folder = installs.folder(archive.sha256);
    let was_installed = install::read_bundle(&folder).is_ok()
        && tree::size(&folder) >= image.archive.installed_size();
    let downloaded = match was_installed {
        true => 0,
        false => download(context, client, &job.target, &image.archive, &installs)?,
    };
    let bundle = install::read_bundle(&folder)?;
    let julia = match bundle.kind {
        Kind::Sysimage => toolchain::obtain_for(context, &bundle)?.verified(),
        Kind::App | Kind::Library => None,
    };
    let details = choice.build.details.as_ref();
    let receipt = Receipt {
        format: install::FORMAT,
        store: client.store.to_string(),
        cell: choice.cell.clone(),
        record: choice.build.record,
        archive: archive.sha256,
        bundle,
        julia,
        packages: image.packages.clone(),
        code: job.code.clone(),
        keys: client.keys.clone(),
        revoked: None,
        version: job.project_version().cloned(),
        trees: details.map(|details| details.trees.clone()).unwrap_or_default(),
        is_release: choice.build.is_release(),
        request: request.clone(),
    };
    if let (Some(former), None) = (&former, own_former) {
        let (name, store) = (&request.name, &former.store);
        context.warn(format_args!("this replaces the `{name}` that came from {store}."));
    }
    let launcher = match place {
        Place::Current => make_current(context, &installs, &receipt)?,
        Place::Beside => keep_beside(&installs, &receipt).map(|()| None)?,
    };
    layers::remove_unused(context)?;
    let is_reproducible = image.recipe.is_some();
    let is_reproduced = choice.build.download.as_ref().is_some_and(|it| it.second_build.is_some());
    let Choice { difference, newer, is_untested, .. } = choice;
    Ok(Fetched {
        receipt,
        folder,
        difference,
        was_installed,
        downloaded,
        former_version,
        newer,
        is_untested,
        is_reproducible,
        is_reproduced,
        launcher,
    })
}

/// Returns the bytes that it has taken from the store.
fn download(
    context: &Context,
    client: &Client<'_>,
    target: &Target,
    archive: &Archive,
    installs: &Installs,
) -> Result<u64> {
    let folder = installs.folder(archive.blob.sha256);
    jlkiln_dist::files::remove_tree(&folder)?;
    let start = Once::new();
    let progress = |done, total| {
        start.call_once(|| {
            let rest = match archive.download_size() - total {
                0 => String::new(),
                present => format!(", and {} are on this machine", text::size(present)),
            };
            context.start("Downloading", format_args!("{target} ({}{rest})", text::size(total)));
        });
        context.emit(Event::Transfer { done, total });
    };
    let installer = Installer {
        holder: &|_| Ok(client.store),
        layers: &layers::cache(context),
        downloads: &installs.downloads(),
        progress: &progress,
    };
    Ok(installer.install(archive, &folder)?)
}

/// Returns the command that starts an app, if it got one.
fn make_current(
    context: &Context,
    installs: &Installs,
    receipt: &Receipt,
) -> Result<Option<PathBuf>> {
    // An editor may start the image at any moment, so its path moves before the old one goes.
    let linked = StablePaths::point_at(context, receipt);
    installs.commit(Place::Current, receipt)?;
    let launcher = linked.and_then(|_| launcher::write_all(context, &receipt.bundle));
    Ok(launcher.unwrap_or_else(|error| {
        context.warn(format_args!("only `jlkiln exec` can start it: {error}"));
        None
    }))
}

/// It takes the place of the image that the same request gave before.
fn keep_beside(installs: &Installs, receipt: &Receipt) -> Result<()> {
    installs.commit(Place::Beside, receipt)?;
    for (place, other) in installs.all()? {
        let is_same_request = other.store == receipt.store && other.request == receipt.request;
        if place == Place::Beside && is_same_request && other.archive != receipt.archive {
            installs.release(other.archive)?;
        }
    }
    Ok(())
}

/// Whether the install came from this store, at this address or another.
fn is_from(receipt: &Receipt, client: &Client<'_>) -> bool {
    receipt.store == client.store.to_string() || client.index.build(receipt.record).is_some()
}

/// If an installed image was revoked, `exec` refuses it from now on, even if nothing replaces it.
fn note_revocation(context: &Context, client: &Client<'_>, name: &str) -> Result<()> {
    let Ok(installs) = Installs::new(&context.home.installs(), name) else { return Ok(()) };
    // The lock would make a folder for a name that was only mistyped.
    if installs.all().unwrap_or_default().is_empty() {
        return Ok(());
    }
    let _lock = installs.lock()?;
    for (place, receipt) in installs.all()? {
        if is_from(&receipt, client)
            && let Some(revocation) = client.index.revocation(receipt.archive)
        {
            let revoked = Some(revocation.reason.clone());
            installs.commit(place, &Receipt { revoked, ..receipt })?;
            if place == Place::Current {
                // An editor would go on starting it.
                links::remove(context, name)?;
            }
        }
    }
    Ok(())
}
