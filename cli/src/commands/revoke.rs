use jlkiln_agent::Result;
use jlkiln_agent::inspect::secrets::Redactor;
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
    let archives = signed.publisher().revoke(&args.what, &reason)?;
    signed.deploy(output);
    output.data(&json!({ "revoked": archives }), || {
        let list: String = archives.iter().map(|archive| format!("Revoked {archive}\n")).collect();
        format!("{list}Next: `jlkiln gc` removes their files and sources from the store.\n")
    });
    Ok(ExitCode::Success)
}
