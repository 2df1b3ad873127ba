use std::collections::BTreeSet;

use jlkiln_dist::publish::revoke::{Reach, Revoked};
use jlkiln_matrix::Digest;
use jlkiln_runner::Result;
use jlkiln_runner::inspect::secrets::Redactor;
use serde_json::json;

use crate::args::stores::WriteArgs;
use crate::exit::ExitCode;
use crate::output::Output;

/// Withdraw images, so that they are never offered again
#[derive(clap::Args)]
pub struct Args {
    /// An artifact's name, for all its present images, or 8 or more digits of an archive's digest
    #[arg(value_name = "NAME|DIGEST")]
    what: String,
    /// For a leak: every image of that project that was built with this file or folder, however old
    #[arg(long, value_name = "PATH")]
    file: Option<String>,
    /// For a leak: every image of that project, however old
    #[arg(long, conflicts_with = "file")]
    all: bool,
    /// What users are told
    #[arg(long, default_value = "withdrawn by the publisher")]
    reason: String,
    #[command(flatten)]
    store: WriteArgs,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    // The reason may well be a token that leaked.
    let reason = Redactor::default().clean(&args.reason);
    let signed = args.store.open_existing(output)?;
    let reach = match &args.file {
        Some(file) => Reach::File(file),
        None if args.all => Reach::All,
        None => Reach::Named,
    };
    let Revoked { archives, others } = signed.publisher().revoke(&args.what, reach, &reason)?;
    signed.deploy(output);
    output.data(&json!({ "revoked": archives, "others": others }), || {
        let list: String = archives.iter().map(|archive| format!("Revoked {archive}\n")).collect();
        format!("{list}Next: `jlkiln gc` removes their files and sources from the store.\n")
    });
    if !others.is_empty() {
        output.progress.warn(&format!("{}.", describe_others(&others)));
    }
    Ok(ExitCode::Success)
}

pub fn describe_others(archives: &BTreeSet<Digest>) -> String {
    const MOST_NAMED: usize = 12;
    let mut names: Vec<String> = archives.iter().take(MOST_NAMED).map(Digest::short).collect();
    if archives.len() > MOST_NAMED {
        names.push(format!("and {} more", archives.len() - MOST_NAMED));
    }
    format!(
        "the project's earlier and other images are still served, and may hold the same files: {}. \
         If something private went out, run `jlkiln revoke NAME` with `--file PATH` or `--all`, \
         and then `jlkiln gc`",
        names.join(", ")
    )
}
