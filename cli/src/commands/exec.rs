use std::ffi::OsString;
use std::path::PathBuf;

use jlkiln_agent::install::{self, LaunchRequest};
use jlkiln_dist::client::install::{Installs, Place, Receipt};
use jlkiln_dist::index::pin::Pin;
use jlkiln_dist::store::Store;
use jlkiln_runner::{Error, Result};

use crate::args::images::ImageArgs;
use crate::args::stores::project_here;
use crate::exit::ExitCode;
use crate::output::Output;
use crate::signals;

/// Start an installed app, or Julia with an installed sysimage. It is fetched first if need be
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    wanted: ImageArgs,
    /// Which of an app's executables to start
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// Start what is installed, whichever store and key are named, and never fetch
    #[arg(long)]
    offline: bool,
    /// Start a sysimage even if the project in use has other versions, sources or preferences of its packages
    #[arg(long)]
    allow_stale: bool,
    /// Add what this run compiles to a file, for `statements` in jlkiln.toml
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Passed to the app, or to Julia. For a library: a function to call, and its arguments
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

/// Whether the install is the image that the options, or the project in this folder, stand for.
fn is_wanted(receipt: &Receipt, image: &ImageArgs, installs: &Installs) -> Result<bool> {
    let is_from_store = match &image.store.store {
        // The store may have a successor by now.
        Some(store) => {
            Store::open(store)?.to_string() == receipt.store && receipt.revoked.is_none()
        }
        None => !is_name_of_another_project_here(receipt),
    };
    let is_signer = |named| receipt.keys.iter().any(|key| key.fingerprint() == named);
    let key = image.store.named_fingerprint()?;
    Ok(is_from_store
        && key.is_none_or(|key| receipt.keys.is_empty() || is_signer(key))
        && fits(receipt, image)
        && installs.folder(receipt.archive).exists())
}

fn fits(receipt: &Receipt, image: &ImageArgs) -> bool {
    let pin = image.image.pin.as_ref();
    // A version names its release, unless the store had none when this very pin was fetched.
    let may_be_meant = !matches!(pin, Some(Pin::Version(_)))
        || receipt.is_release != Some(false)
        || receipt.request.pin.as_ref() == pin;
    pin.is_none_or(|pin| pin.matches(receipt.version.as_ref(), receipt.archive))
        && may_be_meant
        && image.julia.as_ref().is_none_or(|julia| julia.matches(&receipt.bundle.julia.version))
        && image.cuda.is_none_or(|cuda| receipt.bundle.cuda == Some(cuda))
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
    let wanted = &args.wanted;
    let name = &wanted.image.name;
    let installs = Installs::new(&context.home.installs(), name)?;
    // A pin leaves alone what the name means without one.
    let place = if wanted.image.pin.is_some() { Place::Beside } else { Place::Current };
    let all = installs.all()?;
    let mut installed = None;
    for (_, receipt) in all.iter().filter(|(own, _)| [Place::Current, place].contains(own)) {
        if (args.offline && fits(receipt, wanted)) || is_wanted(receipt, wanted, &installs)? {
            installed = Some(receipt.clone());
            break;
        }
    }
    // A pin is looked for in the store that an install came from.
    let has_store = || -> Result<bool> {
        let is_remembered = !all.is_empty() && place == Place::Beside;
        Ok(wanted.store.store.is_some() || is_remembered || project_here(None)?.is_some())
    };
    let receipt = match installed {
        Some(receipt) => receipt,
        _ if args.offline || !has_store()? => {
            return Err(Error::Usage(format!(
                "`{name}` is not installed, or not as these options ask. \
                 Run `jlkiln fetch {name} --store STORE --key KEY`."
            )));
        }
        _ => {
            let fetched = wanted.fetch(&context, place)?;
            output.show_fit(&fetched);
            fetched.receipt
        }
    };
    let request = LaunchRequest {
        executable: args.bin.as_ref().unwrap_or(&receipt.bundle.name),
        arguments: &args.arguments,
        allow_stale: args.allow_stale,
        record: args.record.as_deref(),
    };
    let launch = install::prepare_launch(&context, &receipt, request)?;
    output.progress.clear();
    if args.record.is_some() {
        let status = launch.run(&context, signals::pass_on()?)?;
        std::process::exit(signals::exit_code(status));
    }
    signals::leave_to_child()?;
    let error = launch.replace_this_process();
    let folder = installs.folder(receipt.archive);
    Err(Error::Infrastructure(format!(
        "cannot start `{name}`: {error}. Delete {} and fetch it again.",
        folder.display()
    )))
}
