use jlkiln_dist::publish::garbage::Leftover;
use jlkiln_matrix::text;
use jlkiln_runner::Result;
use serde_json::json;

use crate::args::stores::WriteArgs;
use crate::exit::ExitCode;
use crate::output::Output;

/// Delete what jlkiln wrote to a store, and neither its index nor a publisher at work needs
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
    let left: Vec<String> = garbage.leftovers.iter().map(describe).collect();
    let value = json!({
        "dry_run": args.dry_run,
        "objects": keys,
        "bytes": bytes,
        "forgotten": garbage.forgotten,
        "left": left,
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
    for leftover in &left {
        output
            .progress
            .error(&format!("the files of the revoked images may still be had: {leftover}."));
    }
    Ok(ExitCode::negative_if(!left.is_empty() && !args.dry_run))
}

fn describe(leftover: &Leftover) -> String {
    match leftover {
        Leftover::Images(archives) => super::revoke::describe_others(archives),
        Leftover::Reserved(keys) => format!(
            "a publisher that is at work, or was killed, has uploaded {}. \
             `jlkiln revoke NAME --all` withdraws that too, and otherwise `gc` takes it after a day",
            keys.join(", ")
        ),
        Leftover::History(how) => (*how).into(),
    }
}
