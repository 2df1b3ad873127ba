use jlkiln_agent::Result;
use jlkiln_matrix::text;
use serde_json::json;

use crate::args::stores::WriteArgs;
use crate::exit::ExitCode;
use crate::output::Output;

/// Delete the objects in a store that neither its index nor a publisher at work needs
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: WriteArgs,
    /// First cut each cell's history to this many results. Its newest pass always stays
    #[arg(long, value_name = "COUNT")]
    keep: Option<usize>,
    /// Only say what would go
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let signed = args.store.open_existing(output)?;
    let garbage = signed.publisher().collect_garbage(args.keep, args.dry_run)?;
    if !args.dry_run {
        signed.deploy(output);
    }
    let keys: Vec<&str> = garbage.objects.iter().map(|object| object.key.as_str()).collect();
    let bytes: u64 = garbage.objects.iter().map(|object| object.size).sum();
    let value = json!({
        "dry_run": args.dry_run,
        "objects": keys,
        "bytes": bytes,
        "forgotten": garbage.forgotten,
    });
    output.data(&value, || {
        let verb = if args.dry_run { "Would delete" } else { "Deleted" };
        let list: String = keys.iter().map(|key| format!("{key}\n")).collect();
        format!(
            "{list}{verb} {} objects ({}) and {} old results.\n",
            keys.len(),
            text::size(bytes),
            garbage.forgotten
        )
    });
    Ok(ExitCode::Success)
}
