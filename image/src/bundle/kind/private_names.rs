//! Keeping the libraries that a shared library carries apart from those of its caller.
//!
//! The loader takes a library that is loaded already for any other of the same name. Python's
//! `libcrypto.so.3` would then stand in for the newer one that Julia needs, and the other way round.
//! So the carried libraries know one another by names of their own, such as `jlkcrypto.so.3`.

use std::collections::BTreeSet;
use std::path::Path;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_runner::inspect::binary::{self, file_name};
use jlkiln_runner::{Result, elf};

use crate::bundle::edited;

/// It takes the place of `lib`, since a name cannot grow.
const PREFIX: &str = "jlk";

/// How the names begin of those that a process must have only once, or that are opened by name: the
/// unwinder, Julia, MPI, Python, and NVIDIA's and Intel's libraries.
const SHARED: [&str; 8] =
    ["libgcc_s.", "libjulia", "libmpi", "libpython", "libcud", "libcublas", "libnv", "libmkl"];

/// How the names begin of Julia's compiler. `exit` would destroy its variables before Julia's
/// `atexit` hooks have run, and while Julia's threads still compile.
const COMPILER: [&str; 2] = ["libLLVM", "libjulia-codegen"];

fn is_compiler(path: &str) -> bool {
    COMPILER.iter().any(|start| file_name(Path::new(path)).starts_with(start))
}

fn private_name(name: &str) -> Option<String> {
    let is_shared = SHARED.iter().any(|start| name.starts_with(start));
    Some(format!("{PREFIX}{}", name.strip_prefix("lib").filter(|_| !is_shared)?))
}

fn is_binary(path: &str) -> bool {
    path.contains(".so") || path.contains("bin/") || path.starts_with("libexec/")
}

/// Renames each library in `listing` that another one needs. The edited copies go in `folder`.
pub(super) fn give(listing: &mut Listing, folder: &Path) -> Result<()> {
    let binaries = listing.iter().filter(|(path, _)| is_binary(path));
    let needed: BTreeSet<String> =
        binaries.filter_map(|(_, content)| content.file()).flat_map(binary::needed_by).collect();
    let mut renamed = BTreeSet::new();
    let mut links = Listing::new();
    for path in listing.keys() {
        let name = file_name(Path::new(path));
        if let Some(private) = private_name(&name).filter(|_| needed.contains(&name)) {
            let folder = &path[..path.len() - name.len()];
            links.insert(format!("{folder}{private}"), Content::Link(name.clone()));
            renamed.insert(name);
        }
    }
    for (path, content) in listing.iter_mut().filter(|(path, _)| is_binary(path)) {
        let Content::File(file) = content else { continue };
        let mut bytes = fs::read(&file)?;
        if elf::rename_libraries(&mut bytes, &renamed, PREFIX).is_some() {
            elf::make_unique_symbols_weak(&mut bytes);
            if is_compiler(path) {
                elf::disarm_destructors(&mut bytes);
            }
            edited::substitute(file, &bytes, folder.join(path))?;
        }
    }
    listing.extend(links);
    Ok(())
}
