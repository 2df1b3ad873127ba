//! What a user is told of an image that was fetched.

use jlkiln_agent::install::Fetched;
use jlkiln_dist::index::pin::Pin;
use serde_json::{Value, json};

use super::Output;

impl Output {
    /// Says how far the image can be trusted on this machine.
    pub fn show_fit(&self, fetched: &Fetched) {
        let progress = &self.progress;
        let receipt = &fetched.receipt;
        let cell = &receipt.cell;
        match &fetched.difference {
            _ if fetched.is_untested => {
                progress.warn(&format!("{cell} is untested, and may not work."))
            }
            None => progress.say("Tested", format_args!("on exactly this combination: {cell}")),
            Some(difference) => progress.say(
                "Compatible",
                format_args!("but not tested here. It passed as {cell}, and {difference}"),
            ),
        }
        if fetched.is_reproduced {
            progress.say("Reproduced", "to the byte, by a second build");
        }
        if let (Some(Pin::Version(version)), Some(false)) =
            (&receipt.request.pin, receipt.is_release)
        {
            progress.warn(&format!(
                "the store has no image of the release {version}. This one has other code with that number."
            ));
        }
        if let Some(newer) = &fetched.newer {
            progress
                .warn(&format!("this is an earlier image. The status of the newest is {newer}."));
        }
    }
}

pub fn to_json(name: &str, fetched: &Fetched) -> Value {
    let receipt = &fetched.receipt;
    json!({
        "name": name,
        "version": receipt.version,
        "release": receipt.is_release,
        "former_version": fetched.former_version,
        "path": fetched.folder,
        "launcher": fetched.launcher,
        "cell": receipt.cell,
        "exact": fetched.difference.is_none() && !fetched.is_untested,
        "untested": fetched.is_untested,
        "reproducible": fetched.is_reproducible,
        "reproduced": fetched.is_reproduced,
        "difference": fetched.difference,
        "newer": fetched.newer,
        "cached": fetched.was_installed,
        "downloaded": fetched.downloaded,
        "sha256": receipt.archive,
        "julia": receipt.bundle.julia.version,
    })
}

pub fn describe(name: &str, fetched: &Fetched) -> String {
    let state = if fetched.was_installed { "is up to date" } else { "is installed" };
    let receipt = &fetched.receipt;
    let mut text = format!("{name} {state} in {}\n", fetched.folder.display());
    if let Some(version) = &receipt.version {
        let mark = if receipt.is_release == Some(false) { " (unreleased)" } else { "" };
        text += &match fetched.former_version.as_ref().filter(|former| *former != version) {
            Some(former) => format!("Version: {former} → {version}{mark}\n"),
            None => format!("Version: {version}{mark}\n"),
        };
    }
    text
}
