use jlkiln_agent::cleaning::{self, Cleaning, Holding};
use jlkiln_matrix::text;
use jlkiln_runner::Result;
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::{Output, columns};

/// Show what jlkiln holds on this machine, and free what nothing uses
#[derive(clap::Args)]
pub struct Args {
    /// Only show what would be freed
    #[arg(long)]
    dry_run: bool,
    /// Also free the finished builds that were never published
    #[arg(long)]
    all: bool,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let context = output.context()?;
    let cleaning = Cleaning { is_dry_run: args.dry_run, takes_unpublished: args.all };
    let holdings = cleaning::clean(&context, cleaning)?;
    let bytes: u64 = holdings.iter().map(|holding| holding.bytes).sum();
    let freed: u64 = holdings.iter().map(|holding| holding.freed).sum();
    let home = context.home.path();
    let report = json!({ "dry_run": args.dry_run, "home": home, "holdings": holdings, "bytes": bytes, "freed": freed });
    output.data(&report, || {
        let rows: Vec<_> = holdings.iter().filter(|holding| holding.bytes > 0).map(row).collect();
        let verb = if args.dry_run { "Would free" } else { "Freed" };
        let table = columns(["What", "Size", verb, "The rest stays, since"], &rows);
        format!(
            "{table}{verb} {} of {} in {}\n",
            text::size(freed),
            text::size(bytes),
            home.display()
        )
    });
    Ok(ExitCode::Success)
}

fn row(holding: &Holding) -> [String; 4] {
    let Holding { name, bytes, freed, kept_because } = *holding;
    let has_rest = text::size(freed) != text::size(bytes);
    let reason = if has_rest { kept_because } else { "" };
    [name.into(), text::size(bytes), text::size(freed), reason.into()]
}
