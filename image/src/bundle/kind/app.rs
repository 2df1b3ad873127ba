//! An app: a script for each of its executables, which starts the Julia that it carries.

use jlkiln_dist::archive::{Content, Listing};
use jlkiln_matrix::config::{check_julia_flag, check_name};
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::text;
use jlkiln_runner::host::PLATFORM;
use jlkiln_runner::launch;
use jlkiln_runner::process::Stop;
use jlkiln_triage::CauseId;

const LAUNCHER: &str =
    if cfg!(windows) { include_str!("launcher.cmd") } else { include_str!("launcher.sh") };
/// A flag would beat this variable, and the author's number of threads is only a default.
const USERS_THREADS: &str = "${JULIA_NUM_THREADS:+\"--threads=$JULIA_NUM_THREADS\"}";

pub(super) fn add_launchers(listing: &mut Listing, bundle: &Bundle) -> Result<(), Stop> {
    for executable in bundle.commands() {
        check_executable(bundle, executable)?;
        let path = launch::launcher_path(executable, PLATFORM);
        listing.insert(path, Content::Script(launcher(bundle, executable)));
    }
    Ok(())
}

/// Those of a package's `[apps]` have not been through the config's rules.
fn check_executable(bundle: &Bundle, executable: &str) -> Result<(), Stop> {
    let mut flags = launch::julia_flags(bundle, executable).iter();
    let checked =
        check_name(executable).and_then(|()| flags.try_for_each(|it| check_julia_flag(it)));
    checked.map_err(|reason| {
        let message = format!("In `[apps]` of Project.toml, {reason}");
        Stop::failed(CauseId::NoEntryPoint.finding().saying(message))
    })
}

fn launcher(bundle: &Bundle, executable: &str) -> String {
    let flags = launch::julia_flags(bundle, executable);
    let mut words: Vec<String> = flags.iter().map(|flag| quoted(flag)).collect();
    if cfg!(unix) && !flags.is_empty() {
        words.push(USERS_THREADS.into());
    }
    words.extend(launch::entry_arguments(bundle, executable).iter().map(|word| quoted(word)));
    LAUNCHER.replace("@START@", &words.join(" "))
}

fn quoted(word: &str) -> String {
    if cfg!(windows) { format!("\"{word}\"") } else { text::quoted(word) }
}
