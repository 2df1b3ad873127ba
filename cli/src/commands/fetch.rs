use jlkiln_agent::install::{Fetched, fetch};
use jlkiln_agent::{Context, Result};
use jlkiln_dist::choose::ImageRequest;
use jlkiln_matrix::version::{JuliaRequest, Toolkit};
use serde_json::json;

use crate::args::stores::ReadArgs;
use crate::exit::ExitCode;
use crate::output::Output;

/// Verify and install the image that fits this machine, with the Julia that it needs
#[derive(clap::Args)]
pub struct Args {
    /// The artifact
    pub name: String,
    #[command(flatten)]
    pub store: ReadArgs,
    /// Take an image for this Julia [default: the newest that passed]
    #[arg(long)]
    pub julia: Option<JuliaRequest>,
    /// Take an image for this toolkit [default: the newest that fits]
    #[arg(long)]
    pub cuda: Option<Toolkit>,
    /// Take an earlier image if the newest that passed was revoked, or does not fit
    #[arg(long)]
    earlier: bool,
    /// Take an image that both passed and failed
    #[arg(long)]
    allow_flaky: bool,
    /// Take the newest image even if no machine has checked it, so that it may not work
    #[arg(long)]
    allow_untested: bool,
}

pub fn install(args: &Args, context: &Context, output: &Output) -> Result<Fetched> {
    let store = args.store.store(context)?;
    let request = ImageRequest {
        name: args.name.clone(),
        julia: args.julia.clone(),
        cuda: args.cuda,
        earlier: args.earlier,
        flaky: args.allow_flaky,
        untested: args.allow_untested,
    };
    let fetched = fetch(context, &args.store.client(context, &store)?, &request)?;
    let cell = &fetched.receipt.cell;
    match &fetched.difference {
        _ if fetched.is_untested => {
            context.warn(format_args!("{cell} is untested, and may not work."))
        }
        None => output.progress.say("Tested", format_args!("on exactly this combination: {cell}")),
        Some(difference) => output.progress.say(
            "Compatible",
            format_args!("but not tested here. It passed as {cell}, and {difference}"),
        ),
    }
    if fetched.is_reproduced {
        output.progress.say("Reproduced", "to the byte, by a second machine");
    }
    if let Some(newer) = &fetched.newer {
        context
            .warn(format_args!("this is an earlier image. The status of the newest is {newer}."));
    }
    Ok(fetched)
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let fetched = install(args, &output.context()?, output)?;
    let Fetched { receipt, folder, difference, was_installed, newer, is_untested, .. } = fetched;
    let value = json!({
        "name": args.name,
        "path": folder,
        "cell": receipt.cell,
        "exact": difference.is_none() && !is_untested,
        "untested": is_untested,
        "reproducible": fetched.is_reproducible,
        "reproduced": fetched.is_reproduced,
        "difference": difference,
        "newer": newer,
        "cached": was_installed,
        "sha256": receipt.archive,
        "julia": receipt.bundle.julia.version,
    });
    let state = if was_installed { "is up to date" } else { "is installed" };
    output.data(&value, || {
        format!("{0} {state} in {1}\nNext: jlkiln exec {0}\n", args.name, folder.display())
    });
    Ok(ExitCode::Success)
}
