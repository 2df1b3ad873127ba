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

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let image = &args.image;
    let installs = Installs::new(&context.home.installs(), &image.name)?;
    let named_store =
        image.store.store.as_deref().map(Store::open).transpose()?.map(|store| store.to_string());
    let is_wanted = |receipt: &Receipt| {
        named_store.as_ref().is_none_or(|store| *store == receipt.store)
            && image.julia.as_ref().is_none_or(|julia| julia.matches(&receipt.bundle.julia.version))
            && image.cuda.is_none_or(|cuda| receipt.bundle.cuda == Some(cuda))
            && installs.folder(receipt.archive).exists()
    };
    let receipt = match installs.current()?.filter(is_wanted) {
        Some(receipt) => receipt,
        None if named_store.is_none() && project_here(None)?.is_none() => {
            return Err(Error::Usage(format!(
                "`{0}` is not installed. Run `jlkiln fetch {0} --store STORE --key FILE`.",
                image.name
            )));
        }
        None => fetch::install(image, &context, output)?.receipt,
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
