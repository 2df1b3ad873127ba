//! Installing the download that fits this machine, with the Julia that it needs.

use jlkiln_dist::choose::{Wish, choose};
use jlkiln_dist::client::{Client, read_record};
use jlkiln_dist::install::{self, Receipt, Shelf};
use jlkiln_dist::store::layout;
use jlkiln_dist::{Refusal, table};
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::text;

use crate::{Context, Event, Result, probe, toolchain};

pub struct Fetched {
    pub receipt: Receipt,
    pub folder: std::path::PathBuf,
    /// How this machine differs from the one that was tested. `None` means that it does not.
    pub difference: Option<String>,
    pub was_installed: bool,
}

/// An earlier install stays current until the new one is whole.
pub fn fetch(context: &Context, client: &Client<'_>, wish: &Wish) -> Result<Fetched> {
    let rows = table::rows(&client.index);
    let choice = choose(&rows, &probe::host().machine, wish)?;
    let record = read_record(client.store, choice.build.record)?;
    let (job, image) = record.build_job().zip(record.image.as_ref()).ok_or_else(|| Refusal::Malformed {
        what: layout::record(choice.build.record),
        reason: "it is not the record of an image".into(),
    })?;
    let (archive, shelf) = (image.archive.blob, Shelf::new(&context.home.installs(), &wish.name)?);
    let _lock = shelf.lock()?;
    let folder = shelf.folder(archive.sha256);
    let was_installed = install::read_bundle(&folder).is_ok();
    if !was_installed {
        context.start("Downloading", format_args!("{} ({})", choice.build.target, text::size(archive.size)));
        jlkiln_dist::files::remove_tree(&folder)?;
        let progress = |done| context.emit(Event::Transfer { done, total: archive.size });
        install::unpack_verified(
            client.store,
            &layout::archive(archive.sha256),
            &image.archive,
            &shelf.downloads(),
            &folder,
            &progress,
        )?;
    }
    let bundle = install::read_bundle(&folder)?;
    let julia = match bundle.kind {
        Kind::Sysimage => toolchain::obtain(context, &bundle.julia)?.verified(),
        Kind::App => None,
    };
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
    };
    shelf.commit(&receipt)?;
    Ok(Fetched { receipt, folder, difference: choice.difference, was_installed })
}
