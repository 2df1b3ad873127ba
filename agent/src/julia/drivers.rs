//! The Julia programs in `agent/julia/`, and how data gets to them and back.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::host::sandbox::Aliases;
use crate::{Context, Error, Result};

/// Each file under `agent/julia/`, with its text.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/julia_files.rs"));

/// The start-up code of a chained image, as an object file. It is empty where no image can be
/// chained.
pub(crate) const STUB: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/jlkiln_stub.o"));

/// The code of a shared library's own file, and of the program that calls it, as an object file.
pub(crate) const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/jlkiln_library.o"));

/// The library that makes a build reproducible. It is empty where none can be.
pub(crate) const PRELOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libjlkiln_preload.so"));

/// The Rust code is identified by its sources, since a jlkiln for another platform must get the
/// same digest.
const SOURCES_DIGEST: &str = include_str!(concat!(env!("OUT_DIR"), "/sources_digest.txt"));

/// Changes with all code that takes part in a build or a check, and with each locked dependency.
pub(crate) fn digest() -> Digest {
    static DIGEST: LazyLock<Digest> = LazyLock::new(|| Digest::of_json(&(FILES, SOURCES_DIGEST)));
    *DIGEST
}

/// Writes the drivers out if they are not there, and returns their folder.
pub(crate) fn install(context: &Context) -> Result<PathBuf> {
    let folder = context.home.drivers().join(digest().short());
    for (name, text) in FILES {
        let path = folder.join(name);
        if fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
            files::replace(&path, text.as_bytes())?;
        }
    }
    Ok(folder)
}

/// A request file, and the place where its reply will be.
pub(crate) struct Exchange {
    pub request: PathBuf,
    reply: PathBuf,
}

/// TOML has no null.
fn drop_nulls(value: &mut serde_json::Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}

impl Exchange {
    /// Fields that are null are left out of the request.
    pub fn new(folder: &Path, fields: &impl Serialize) -> Result<Self> {
        Self::with_aliases(folder, fields, &Aliases::default())
    }

    /// For a driver that knows some folders by other paths.
    pub fn with_aliases(folder: &Path, fields: &impl Serialize, aliases: &Aliases) -> Result<Self> {
        let exchange =
            Self { request: folder.join("request.toml"), reply: folder.join("reply.json") };
        let mut fields = serde_json::to_value(fields).map_err(std::io::Error::other)?;
        fields["reply"] = exchange.reply.to_string_lossy().into();
        drop_nulls(&mut fields);
        aliases.rename_paths(&mut fields);
        files::optional(fs::remove_file(&exchange.reply))?;
        fs::write(&exchange.request, toml::to_string(&fields).map_err(std::io::Error::other)?)?;
        Ok(exchange)
    }

    /// `None` if the driver stopped before it replied.
    pub fn reply<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let Some(bytes) = files::optional(fs::read(&self.reply))? else { return Ok(None) };
        serde_json::from_slice(&bytes)
            .map_err(|error| Error::Infrastructure(format!("Julia's reply is damaged: {error}")))
    }
}
