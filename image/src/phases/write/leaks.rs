//! From the leaks that a scan reports to findings.

use std::path::Path;

use jlkiln_matrix::Finding;
use jlkiln_matrix::advisory::repair_obstacle;
use jlkiln_runner::process::Stop;
use jlkiln_triage::finding;

use crate::environment::Build;
use crate::protocol::image::Leak;

const ADVICE: &str = "With `leaks = \"repair\"`, the default, a build keeps this out of the host \
    code. To mend the package, move the method to an overlay table (`@device_function`).";

pub(crate) fn findings(build: &Build<'_>, leaks: &[Leak]) -> Vec<Finding> {
    let bundle = build.program_path(&build.workspace.bundle()).text();
    leaks.iter().map(|leak| leak.finding(Path::new(&bundle))).collect()
}

/// The warnings for `leaks` that were kept out of the image.
pub(crate) fn repaired(build: &Build<'_>, leaks: &[Leak]) -> Vec<Finding> {
    let advice = "Repaired: the method was kept out of the host code.";
    let warning = |leak: Finding| Finding { advice: advice.into(), ..leak.into_warning() };
    findings(build, leaks).into_iter().map(warning).collect()
}

/// For a build that cannot repair leaks, or was told not to.
pub(crate) fn require_none(build: &Build<'_>, leaks: &[Leak]) -> Result<(), Stop> {
    let advice = repair_obstacle(&build.job.options).unwrap_or_default();
    let error = |leak: Finding| Finding { advice: advice.clone(), ..leak };
    let errors: Vec<Finding> = findings(build, leaks).into_iter().map(error).collect();
    if errors.is_empty() { Ok(()) } else { Err(Stop::Failed(errors.into())) }
}

impl Leak {
    fn finding(&self, bundle: &Path) -> Finding {
        let (owner, file) = self.package_and_file(bundle);
        let reason = match self.by_signature {
            Some(true) => {
                "Julia compiles it because of its signature, whether or not it is called.\n"
            }
            Some(false) => "Julia compiles it because it was precompiled.\n",
            None => "Found in the bitcode.",
        };
        let prefix = format!("{}{}", bundle.display(), std::path::MAIN_SEPARATOR);
        let trail = self.trail.as_deref().unwrap_or_default().replace(&prefix, "");
        let message =
            format!("{} uses `{}`, which the host does not have.", self.method, self.symbol);
        Finding {
            package: self.package.clone().or(owner),
            symbol: Some(self.symbol.clone()),
            method: Some(self.method.clone()),
            file: Some(file),
            line: Some(self.line),
            caller: self.caller.clone(),
            evidence: Some(format!("{reason}{trail}")),
            advice: ADVICE.into(),
            ..finding(&self.cause).saying(message)
        }
    }

    /// From `dev/NAME/src/a.jl` or `depot/packages/NAME/SLUG/src/a.jl`, the name and `src/a.jl`.
    fn package_and_file(&self, bundle: &Path) -> (Option<String>, String) {
        let inside = self.file.strip_prefix(bundle).unwrap_or(Path::new(""));
        let parts: Vec<_> = inside.iter().map(|part| part.to_string_lossy()).collect();
        match parts.as_slice() {
            [top, name, rest @ ..] if top == "dev" => (Some(name.to_string()), rest.join("/")),
            [_, _, name, _, rest @ ..] => (Some(name.to_string()), rest.join("/")),
            _ => (None, self.file.display().to_string()),
        }
    }
}
