use std::ffi::OsString;

use jlkiln_agent::{Error, Result, install};
use jlkiln_dist::install::{Installs, Receipt};
use jlkiln_dist::store::Store;

use super::fetch;
use crate::args::stores::project_here;
use crate::exit::ExitCode;
use crate::output::Output;
use crate::signals;

/// Start an installed app, or Julia with an installed sysimage. It is fetched first if need be
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    image: fetch::Args,
    /// Start a sysimage even if the project in use has other versions or sources of its packages
    #[arg(long)]
    allow_stale: bool,
    /// Passed to the app, or to Julia
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

/// Whether the install is the image that the options, or the project in this folder, stand for.
fn is_wanted(receipt: &Receipt, image: &fetch::Args, installs: &Installs) -> Result<bool> {
    let is_from_store = match &image.store.store {
        // The store may have a successor by now.
        Some(store) => {
            Store::open(store)?.to_string() == receipt.store && receipt.revoked.is_none()
        }
        None => !is_name_of_another_project_here(receipt),
    };
    let key = image.store.named_key()?;
    Ok(is_from_store
        && key.is_none_or(|key| receipt.keys.is_empty() || receipt.keys.contains(&key))
        && image.julia.as_ref().is_none_or(|julia| julia.matches(&receipt.bundle.julia.version))
        && image.cuda.is_none_or(|cuda| receipt.bundle.cuda == Some(cuda))
        && installs.folder(receipt.archive).exists())
}

/// Whether the package in this folder builds an artifact of this name, and is not in the install.
fn is_name_of_another_project_here(receipt: &Receipt) -> bool {
    let Ok(Some(project)) = project_here(None) else { return false };
    let Some(uuid) = &project.folder.toml.uuid else { return false };
    let mut artifacts = project.config.artifacts.iter();
    artifacts.any(|artifact| artifact.name.eq_ignore_ascii_case(&receipt.bundle.name))
        && receipt.packages.iter().all(|package| package.uuid != *uuid)
        && !receipt.code.contains_key(&project.name)
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let image = &args.image;
    let installs = Installs::new(&context.home.installs(), &image.name)?;
    let receipt = match installs.current()? {
        Some(receipt) if is_wanted(&receipt, image, &installs)? => receipt,
        _ if image.store.store.is_none() && project_here(None)?.is_none() => {
            return Err(Error::Usage(format!(
                "`{0}` is not installed, or not as these options ask. \
                 Run `jlkiln fetch {0} --store STORE --key FILE`.",
                image.name
            )));
        }
        _ => fetch::install(image, &context, output)?.receipt,
    };
    let launch = install::prepare_launch(&context, &receipt, &args.arguments, args.allow_stale)?;
    output.progress.clear();
    signals::leave_to_child()?;
    let error = launch.replace_this_process();
    let folder = installs.folder(receipt.archive);
    Err(Error::Infrastructure(format!(
        "cannot start `{}`: {error}. Delete {} and fetch it again.",
        image.name,
        folder.display()
    )))
}
