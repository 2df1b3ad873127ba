use std::ffi::OsString;

use jlkiln_agent::{Error, Result, launch};
use jlkiln_dist::install::{Receipt, Shelf};
use jlkiln_dist::store::Store;

use super::fetch;
use crate::failure::Code;
use crate::output::Output;
use crate::signals;
use crate::stores::project_here;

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

pub fn run(args: &Args, output: &Output) -> Result<Code> {
    let (context, image) = (output.context()?, &args.image);
    let shelf = Shelf::new(&context.home.installs(), &image.name)?;
    let named_store = image.store.store.as_deref().map(Store::open).transpose()?.map(|store| store.to_string());
    let is_wanted = |receipt: &Receipt| {
        named_store.as_ref().is_none_or(|store| *store == receipt.store)
            && image.julia.as_ref().is_none_or(|julia| julia.matches(&receipt.bundle.julia.version))
            && image.cuda.is_none_or(|cuda| receipt.bundle.cuda == Some(cuda))
            && shelf.folder(receipt.archive).exists()
    };
    let receipt = match shelf.current()?.filter(is_wanted) {
        Some(receipt) => receipt,
        None if named_store.is_none() && project_here(None)?.is_none() => {
            return Err(Error::Usage(format!(
                "`{0}` is not installed. Run `jlkiln fetch {0} --store STORE --key FILE`.",
                image.name
            )));
        }
        None => fetch::install(image, &context, output)?.receipt,
    };
    let launch = launch::prepare(&context, &receipt, &args.arguments, args.allow_stale)?;
    output.progress.clear();
    signals::leave_to_child()?;
    let error = launch.replace_this_process();
    let folder = shelf.folder(receipt.archive);
    Err(Error::Infrastructure(format!(
        "cannot start `{}`: {error}. Delete {} and fetch it again.",
        image.name,
        folder.display()
    )))
}
