use jlkiln_agent::install;
use jlkiln_dist::client::install::{Installs, Place};
use jlkiln_runner::Result;
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::progress::inert;
use crate::output::{Output, columns, optional};

/// Show what is installed
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let mut installs = Vec::new();
    let mut rows = Vec::new();
    let mut all = Vec::new();
    for name in install::names(&context)? {
        match install::all_of(&context, &name) {
            Ok(found) => all.extend(found),
            Err(error) => context.warn(error),
        }
    }
    for (place, receipt) in all {
        let bundle = &receipt.bundle;
        let pin = receipt.request.pin.as_ref();
        installs.push(json!({
            "name": bundle.name,
            "version": receipt.version.as_ref(),
            "store": receipt.store,
            "path": Installs::new(&context.home.installs(), &bundle.name)?.folder(receipt.archive),
            "kind": bundle.kind,
            "julia": bundle.julia.version,
            "cuda": bundle.cuda,
            "sha256": receipt.archive,
            "pin": pin.map(ToString::to_string),
            "current": place == Place::Current,
            "revoked": receipt.revoked,
        }));
        let revoked = receipt.revoked.as_ref().map(|reason| format!("revoked: {}", inert(reason)));
        let pinned = pin.map(|pin| match place {
            Place::Current => format!("pinned to {pin}"),
            Place::Beside => format!("only for {}@{pin}", bundle.name),
        });
        rows.push([
            bundle.name.clone(),
            optional(receipt.version.as_ref()),
            receipt.archive.short(),
            bundle.julia.version.to_string(),
            optional(bundle.cuda),
            receipt.store.clone(),
            optional(revoked.or(pinned)),
        ]);
    }
    output.data(&json!({ "installs": installs }), || match rows.is_empty() {
        true => "Nothing is installed. `jlkiln fetch` installs an image.\n".into(),
        false => columns(["Name", "Version", "Digest", "Julia", "CUDA", "Store", "Note"], &rows),
    });
    Ok(ExitCode::Success)
}
