//! The part of Julia that an app or a library carries.
//!
//! Julia opens most of its libraries by name, with no `DT_NEEDED` entry. So a library is taken if
//! the image or the runtime names it anywhere, and the check then shows what was really loaded.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;
use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_dist::files::RealPath;
use jlkiln_runner::host::tree;
use jlkiln_runner::inspect::binary::{self, file_name};
use jlkiln_runner::inspect::chunks;
use jlkiln_runner::toolchain::Toolchain;
use jlkiln_runner::{Result, elf};

use crate::bundle::edited;

/// Files that a whole Julia may run or read.
const TOOLS: &[&str] = if cfg!(windows) {
    &[
        "libexec/julia/7z.exe",
        "libexec/julia/7z.dll",
        "libexec/julia/lld.exe",
        "libexec/julia/zstd.exe",
        "share/julia/cert.pem",
    ]
} else {
    &["libexec/julia/7z", "libexec/julia/lld", "libexec/julia/zstd", "share/julia/cert.pem"]
};

/// What Julia 1.13 links a package's cache against, by these names.
const LINKED_LIBRARIES: [&str; 3] = ["libgcc_s.so", "libatomic.so", "libopenlibm.so"];

/// The toolchain's libraries by name, each with its real file. Links that lead nowhere are left
/// out.
pub(super) fn libraries(toolchain: &Toolchain) -> Result<BTreeMap<String, PathBuf>> {
    let mut found = BTreeMap::new();
    for folder in toolchain.library_folders() {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = file_name(&path);
            let is_library = if cfg!(windows) {
                name.ends_with(".dll") && name != "sys.dll"
            } else {
                name.starts_with("lib") && name.contains(".so") && !name.ends_with(".debug")
            };
            if is_library
                && let Ok(real) = path.real_path()
                && real.is_file()
            {
                found.entry(name).or_insert(real);
            }
        }
    }
    Ok(found)
}

/// The names in `available` that `file` holds as text: in full, or without `.so` as a whole string.
fn named_in(file: &Path, available: &BTreeMap<String, PathBuf>) -> Result<BTreeSet<String>> {
    let bare = available
        .keys()
        .filter_map(|name| Some((format!("\0{}\0", name.strip_suffix(".so")?), name)));
    let (texts, names): (Vec<String>, Vec<&String>) =
        available.keys().map(|name| (name.clone(), name)).chain(bare).unzip();
    let finder = AhoCorasick::new(&texts).map_err(std::io::Error::other)?;
    let mut named = BTreeSet::new();
    chunks::for_each(fs::File::open(file)?, 256, |_, bytes| {
        for at in memchr::memmem::find_iter(bytes, "lib") {
            let nearby = &bytes[at.saturating_sub(1)..bytes.len().min(at + 64)];
            named.extend(
                finder
                    .find_overlapping_iter(nearby)
                    .map(|found| names[found.pattern().as_usize()].clone()),
            );
        }
    })?;
    Ok(named)
}

/// The files of the runtime by their path in the bundle, as they are in the toolchain. `code` is
/// the image with its donors, and `wrappers` the standard library's files that open a library.
pub(super) fn select(
    listing: &Listing,
    toolchain: &Toolchain,
    code: &[&Path],
    wrappers: &[&Path],
    trim: bool,
) -> Result<Listing> {
    let mut runtime = Listing::new();
    let available = libraries(toolchain)?;
    let mut wanted = BTreeSet::new();
    if cfg!(windows) {
        // Julia's folder there holds its own libraries and no others, so they are all taken.
        wanted.extend(available.keys().cloned());
    } else {
        for file in code {
            wanted.extend(named_in(file, &available)?);
        }
        drop_namesakes(&mut wanted, listing, toolchain);
        for file in wrappers {
            wanted.extend(named_in(file, &available)?);
        }
    }
    for name in ["libjulia.so", "libjulia-internal.so"] {
        let Some(own) = available.get(name) else { continue };
        wanted.extend(named_in(own, &available)?);
        // A package that is precompiled at run time is linked against these names.
        if !trim {
            wanted.insert(name.into());
        }
    }
    let tools = if trim { &[] } else { TOOLS };
    for program in tools.iter().copied().chain([toolchain.pin.platform.julia_path()]) {
        if let Ok(real) = toolchain.prefix.join(program).real_path() {
            runtime.insert(program.into(), Content::File(real));
        }
    }
    if !trim {
        add_linker_inputs(&mut runtime, toolchain);
        wanted.extend(LINKED_LIBRARIES.map(String::from));
    }
    let mut pending: Vec<String> = wanted.into_iter().collect();
    for content in listing.values().chain(runtime.values()) {
        if let Content::File(file) = content {
            pending.extend(binary::needed_by(file));
        }
    }
    let mut taken = BTreeSet::new();
    while let Some(name) = pending.pop() {
        let is_compiler = name.starts_with("libLLVM") || name.starts_with("libjulia-codegen");
        if let Some(real) = available.get(&name)
            && !(trim && is_compiler)
            && taken.insert(name.clone())
        {
            add_library(&mut runtime, &name, real);
            pending.extend(binary::needed_by(real));
        }
    }
    Ok(runtime)
}

/// A Julia from conda shares its folder with many libraries. Code that names one of those means
/// the one in its own artifact, or is LinearAlgebra, whose constants are called `libblas` and
/// `liblapack`.
fn drop_namesakes(wanted: &mut BTreeSet<String>, listing: &Listing, toolchain: &Toolchain) {
    let stem = |name: &str| Some(name.split_once(".so")?.0.to_owned());
    let in_artifacts = listing.keys().filter(|path| path.starts_with("depot/artifacts/"));
    let mut taken: BTreeSet<String> =
        in_artifacts.filter_map(|path| stem(&file_name(Path::new(path)))).collect();
    taken.extend(["libblas", "liblapack"].map(String::from));
    wanted.retain(|name| {
        let is_julias_own = toolchain.prefix.join("lib/julia").join(name).exists();
        is_julias_own || stem(name).is_none_or(|stem| !taken.contains(&stem))
    });
}

/// Adds the objects and archives without which no package can be precompiled at run time. On
/// Windows these include the libraries that stand for each DLL.
fn add_linker_inputs(listing: &mut Listing, toolchain: &Toolchain) {
    let folders: &[&str] = if cfg!(windows) { &["lib", "lib/julia"] } else { &["lib/julia"] };
    for folder in folders {
        for file in tree::entries(&toolchain.prefix.join(folder)) {
            if file.extension().is_some_and(|ending| ending == "o" || ending == "a")
                && let Ok(real) = file.real_path()
            {
                listing.insert(format!("{folder}/{}", file_name(&file)), Content::File(real));
            }
        }
    }
}

/// Adds the file `real`, and a link to it if it is asked for by another `name`.
fn add_library(listing: &mut Listing, name: &str, real: &Path) {
    let folder = match name {
        _ if cfg!(windows) => "bin",
        // The loader finds the rest relative to itself. They all find one another through
        // `$ORIGIN`.
        _ if name.starts_with("libjulia.so") => "lib",
        _ => "lib/julia",
    };
    let real_name = file_name(real);
    if name != real_name {
        listing.entry(format!("{folder}/{name}")).or_insert(Content::Link(real_name.clone()));
    }
    listing.entry(format!("{folder}/{real_name}")).or_insert(Content::File(real.into()));
}

/// Replaces the files of `runtime` that would not work on every machine, or are needlessly large,
/// with better copies, which it writes in `folder`.
pub(super) fn adapt(runtime: &mut Listing, folder: &Path) -> Result<()> {
    for (path, content) in runtime {
        let Content::File(file) = content else { continue };
        let name = file_name(file);
        let mut bytes = fs::read(&file)?;
        let had_stack =
            elf::has_needless_stack(&name) && elf::drop_executable_stack(&mut bytes).is_some();
        // libjulia opens the runtime by its path. It searches only for a newer libstdc++ than the
        // app's own, and must go on finding the system's.
        let had_run_path =
            !name.starts_with("libjulia.so") && elf::search_own_folders_first(&mut bytes).is_some();
        let has_shrunk =
            can_lose_debug_information(&name) && elf::drop_debug_information(&mut bytes).is_some();
        if had_stack || had_run_path || has_shrunk {
            edited::substitute(file, &bytes, folder.join(path))?;
        }
    }
    Ok(())
}

/// Julia's runtime keeps its own, since the backtrace of any crash passes through it.
fn can_lose_debug_information(name: &str) -> bool {
    let is_runtime = name.starts_with("libjulia.so") || name.starts_with("libjulia-internal.so");
    name.starts_with("lib") && name.contains(".so") && !is_runtime
}
