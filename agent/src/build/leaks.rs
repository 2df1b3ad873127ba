//! What the image driver's scan reports, and the findings that it makes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jlkiln_matrix::Finding;
use jlkiln_triage::finding;
use serde::Deserialize;

use super::donors::Donor;

#[derive(Debug, Deserialize)]
struct Leak {
    cause: String,
    symbol: String,
    method: String,
    package: Option<String>,
    file: PathBuf,
    line: u64,
    caller: Option<String>,
    trail: Option<String>,
    by_signature: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Scan {
    leaks: Vec<Leak>,
    pub repaired: Vec<String>,
    /// The UUIDs of the packages in the image.
    pub loaded: BTreeSet<String>,
    /// The files that a chained image needs beside it.
    pub(super) donors: Vec<Donor>,
}

impl Scan {
    /// `bundle` is where the build had its files.
    pub fn findings(&self, bundle: &Path) -> Vec<Finding> {
        let describe = |leak: &Leak| {
            // `dev/NAME/src/a.jl` or `depot/packages/NAME/SLUG/src/a.jl`.
            let parts: Vec<_> = leak
                .file
                .strip_prefix(bundle)
                .into_iter()
                .flat_map(Path::iter)
                .map(|part| part.to_string_lossy())
                .collect();
            let (owner, file) = match parts.as_slice() {
                [top, name, rest @ ..] if top == "dev" => (Some(name.to_string()), rest.join("/")),
                [_, _, name, _, rest @ ..] => (Some(name.to_string()), rest.join("/")),
                _ => (None, leak.file.display().to_string()),
            };
            let reason = match leak.by_signature {
                Some(true) => "Julia compiles it because of its signature, whether or not it is called.\n",
                Some(false) => "Julia compiles it because it was precompiled.\n",
                None => "Found in the bitcode.",
            };
            let trail = leak
                .trail
                .as_deref()
                .unwrap_or_default()
                .replace(&format!("{}{}", bundle.display(), std::path::MAIN_SEPARATOR), "");
            Finding {
                package: leak.package.clone().or(owner),
                symbol: Some(leak.symbol.clone()),
                method: Some(leak.method.clone()),
                file: Some(file),
                line: Some(leak.line),
                caller: leak.caller.clone(),
                evidence: Some(format!("{reason}{trail}")),
                advice: "With `leaks = \"repair\"`, the default, a build keeps this out of the host code. \
                         To mend the package, move the method to an overlay table (`@device_function`)."
                    .into(),
                ..finding(&leak.cause)
                    .saying(format!("{} uses `{}`, which the host does not have.", leak.method, leak.symbol))
            }
        };
        self.leaks.iter().map(describe).collect()
    }
}
