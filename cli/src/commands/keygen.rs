use std::path::PathBuf;

use jlkiln_dist::signing::keys::SecretKey;
use jlkiln_runner::Result;
use serde_json::json;

use crate::exit::ExitCode;
use crate::output::Output;

/// Make a signing key, with its public key beside it. It overwrites nothing
#[derive(clap::Args)]
pub struct Args {
    /// Where the private key goes [default: this machine's own key, in JLKILN_HOME]
    file: Option<PathBuf>,
}

pub fn run(args: &Args, output: &Output) -> Result<ExitCode> {
    let private =
        std::path::absolute(args.file.clone().unwrap_or(output.context()?.home.default_key()))?;
    let key = SecretKey::generate();
    let public = key.save(&private)?;
    let fingerprint = format!("sha256:{}", key.public().fingerprint());
    output.data(
        &json!({
            "private_key": private,
            "public_key": public,
            "id": key.public().to_string(),
            "fingerprint": fingerprint,
        }),
        || {
            format!(
                "Private key: {} (keep it secret)\nPublic key:  {} (give it to your users)\n\
                 Fingerprint: {fingerprint}\n",
                private.display(),
                public.display()
            )
        },
    );
    Ok(ExitCode::Success)
}
