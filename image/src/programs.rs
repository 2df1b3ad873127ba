//! The code that jlkiln runs inside Julia: the package in `image/julia`, and what `build.rs` has
//! compiled from `embedded/`.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::LazyLock;

use fs_err as fs;
use jlkiln_dist::files;
use jlkiln_matrix::Digest;
use jlkiln_runner::host::home::variable_path;
use jlkiln_runner::{Context, Result};

const EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/julia_files.rs"));

/// Each file of the Julia package, with its text. For whoever works on jlkiln, the files in the
/// folder `JLKILN_JULIA_PROGRAMS` take the place of the embedded ones.
static FILES: LazyLock<Vec<(&str, Cow<'_, str>)>> = LazyLock::new(|| {
    let folder = variable_path("JLKILN_JULIA_PROGRAMS");
    let edited = |name: &str| fs::read_to_string(folder.as_ref()?.join(name)).ok();
    EMBEDDED
        .iter()
        .map(|&(name, text)| (name, edited(name).map_or(text.into(), Cow::from)))
        .collect()
});

/// The start-up code of a chained image, as an object file. It is empty where no image can be
/// chained.
pub(crate) const STUB: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/jlkiln_stub.o"));

/// The code that hands a prelinked heap to Julia, as an object file.
pub(crate) const HEAP: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/jlkiln_heap.o"));

/// The code of a shared library's own file, and of the program that calls it, as an object file.
pub(crate) const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/jlkiln_library.o"));

/// The library that makes a build reproducible. It is empty where none can be.
pub(crate) const PRELOAD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libjlkiln_preload.so"));

/// The library through which a check counts kernel launches.
#[cfg(target_os = "linux")]
pub const COUNTER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libjlkiln_counter.so"));

/// The Rust code is identified by its sources, since a jlkiln for another platform must get the
/// same digest.
const SOURCES_DIGEST: &str = include_str!(concat!(env!("OUT_DIR"), "/sources_digest.txt"));

/// Changes with all code that takes part in a build or a check, and with each locked dependency.
pub fn digest() -> Digest {
    static DIGEST: LazyLock<Digest> = LazyLock::new(|| Digest::of_json(&(&*FILES, SOURCES_DIGEST)));
    *DIGEST
}

/// Writes the Julia package out if it is not there, and returns its folder.
pub fn install(context: &Context) -> Result<PathBuf> {
    let folder = context.home.programs().join(digest().short());
    for (name, text) in FILES.iter() {
        let path = folder.join(name);
        if fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
            files::replace(&path, text.as_bytes())?;
        }
    }
    Ok(folder)
}
