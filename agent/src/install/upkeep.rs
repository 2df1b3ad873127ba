//! Looking after what is installed.

use jlkiln_dist::client::install::{Installs, Place, Receipt, Usage};
use jlkiln_dist::client::{Client, remembered_key};
use jlkiln_dist::index::choose::ImageRequest;
use jlkiln_dist::index::pin::Pin;
use jlkiln_matrix::text::spelling;
use jlkiln_runner::{Context, Error, Result};

use super::{Fetched, fetch, launcher, layers, links};

pub fn names(context: &Context) -> Result<Vec<String>> {
    Ok(Installs::names(&context.home.installs())?)
}

pub fn installed(context: &Context, name: &str) -> Result<Receipt> {
    match Installs::new(&context.home.installs(), name)?.current()? {
        Some(receipt) => Ok(receipt),
        None => Err(not_installed(name, &names(context)?)),
    }
}

/// Every install of `name`, of which there is at least one.
pub fn all_of(context: &Context, name: &str) -> Result<Vec<(Place, Receipt)>> {
    let all = Installs::new(&context.home.installs(), name)?.all()?;
    if all.is_empty() { Err(not_installed(name, &names(context)?)) } else { Ok(all) }
}

fn not_installed(name: &str, names: &[String]) -> Error {
    let hint = match names {
        _ if names.iter().any(|known| known == name) => {
            format!("Only `exec` with a pin has fetched it. Run `jlkiln fetch {name}`.")
        }
        [] => "Nothing is.".into(),
        _ => spelling::hint(name, names.iter().map(String::as_str)),
    };
    Error::Usage(format!("`{name}` is not installed. {hint}"))
}

/// Fetches again from the store of `receipt`, under its key. Without `request`, it asks for what
/// was asked then.
pub fn update(
    context: &Context,
    receipt: &Receipt,
    request: Option<ImageRequest>,
    place: Place,
) -> Result<Fetched> {
    let name = &receipt.bundle.name;
    let memory = context.home.seen_stores();
    let key = match receipt.keys.last() {
        Some(key) => Some(*key),
        None => remembered_key(&receipt.store, &memory)?,
    };
    let key = key.ok_or_else(|| {
        Error::Usage(format!(
            "this machine does not know which key signed `{name}`. \
             Run `jlkiln fetch {name} --store {} --key KEY` once.",
            receipt.store
        ))
    })?;
    let request = request.unwrap_or_else(|| receipt.request.clone());
    let store = context.open_store(&receipt.store)?;
    fetch(context, &Client::open(&store, &key, None, &memory)?, &request, place)
}

/// Removes the installs that `pin` names, among those beside the current one. A program that is
/// running keeps its files until the next fetch.
pub fn uninstall_beside(context: &Context, name: &str, pin: &Pin) -> Result<()> {
    let mut named = all_of(context, name)?;
    named.retain(|(place, receipt)| {
        *place == Place::Beside && pin.matches(receipt.version.as_ref(), receipt.archive)
    });
    if named.is_empty() {
        return Err(Error::Usage(format!(
            "no `{name}@{pin}` is kept beside the current install. `jlkiln list` shows them all."
        )));
    }
    let installs = Installs::new(&context.home.installs(), name)?;
    let _lock = installs.lock()?;
    named.iter().try_for_each(|(_, receipt)| installs.release(receipt.archive))?;
    layers::remove_unused(context)
}

/// A sysimage's Julia stays, since others may use it. With `force`, a program that was started on
/// another node is taken to have ended.
pub fn uninstall(context: &Context, name: &str, force: bool) -> Result<()> {
    let installs = Installs::new(&context.home.installs(), name)?;
    let names = names(context)?;
    if !names.contains(&name.to_ascii_lowercase()) {
        return Err(not_installed(name, &names));
    }
    let _lock = installs.lock()?;
    match installs.usage()? {
        Usage::Here => {
            return Err(Error::Refused(format!(
                "`{name}` is still running. End it, and try again."
            )));
        }
        Usage::Elsewhere(node) if !force => {
            return Err(Error::Refused(format!(
                "`{name}` is still running on {node}, or was killed there. \
                 Once it has ended, pass `--force`."
            )));
        }
        Usage::Elsewhere(_) | Usage::Unused => installs.remove()?,
    }
    launcher::remove_all(context, name, &[])?;
    links::remove(context, name)?;
    layers::remove_unused(context)
}
