use std::path::PathBuf;

use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_runner::Result;
use serde_json::json;

use crate::args::stores::WriteArgs;
use crate::exit::ExitCode;
use crate::output::Output;

/// Sign a store's index again with a new expiry, or hand the store over to a new key
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    store: WriteArgs,
    /// Sign with this key from now on. Users who hold the old public key follow by themselves
    #[arg(long, value_name = "PRIVATE_KEY_FILE")]
    rotate_to: Option<PathBuf>,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let next = args.rotate_to.as_deref().map(SecretKey::load).transpose()?;
    let owned = args.store.open_existing(output)?;
    let publisher = owned.publisher();
    let index = next.as_ref().map_or_else(|| publisher.renew(), |next| publisher.rotate(next))?;
    owned.deploy(output);
    let key = next.as_ref().unwrap_or(publisher.key).public().to_string();
    output
        .data(&json!({ "sequence": index.sequence, "expires": index.expires, "key": key }), || {
            format!("The index is signed by key {key}, and valid until {}.\n", index.expires)
        });
    Ok(ExitCode::Success)
}
