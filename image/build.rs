//! Makes what this crate embeds: the crates in `embedded/`, the Julia programs, the texts of licences,
//! and the digest of its own sources.
//!
//! Cargo cannot give one crate the output of another, so this calls rustc itself. The embedded
//! crates need nothing but `core`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

/// All that can shape an archive or a verdict, apart from the Julia programs.
const SOURCES: [&str; 15] = [
    "../Cargo.lock",
    "../agent/src/check",
    "../agent/src/job.rs",
    "../dist/src/archive",
    "../dist/src/files",
    "../dist/src/client/install",
    "../embedded",
    "../matrix/src",
    "../prelink/src",
    "../runner/src",
    "../supervise/src",
    "../triage/rules",
    "../triage/src",
    "build.rs",
    "src",
];
const COMPONENTS: &str = "src/bundle/licences/components.toml";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

/// A command that compiles the crate in `embedded/{folder}`.
fn rustc(folder: &str, out: &Path) -> Command {
    let mut command = Command::new(variable("RUSTC"));
    // A relative path keeps the name of this checkout out of the object.
    command.current_dir("../embedded").arg(format!("{folder}/src/lib.rs"));
    command.args(["--crate-name", &format!("jlkiln_{folder}"), "--edition=2024", "--cfg=embedded"]);
    command.args(["--target", &variable("TARGET"), "--out-dir"]).arg(out);
    command.args(["-Copt-level=2", "-Cpanic=abort", "-Crelocation-model=pic", "-Ccodegen-units=1"]);
    command
}

fn run(command: &mut Command) {
    let status =
        command.status().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

/// Every file under `folders`, by its path with `/` in it, in order.
fn files_in(folders: &[&str]) -> io::Result<BTreeSet<String>> {
    let mut files = BTreeSet::new();
    for folder in folders {
        println!("cargo::rerun-if-changed={folder}");
        for entry in WalkDir::new(folder) {
            let entry = entry?;
            let path = entry.path().to_string_lossy().replace('\\', "/");
            let is_editors =
                entry.file_name().to_string_lossy().starts_with('.') || path.ends_with('~');
            if entry.file_type().is_file() && !is_editors {
                files.insert(path);
            }
        }
    }
    Ok(files)
}

/// The same on every platform, whichever way its checkout ends lines.
fn sources_digest() -> io::Result<String> {
    let mut hasher = Sha256::new();
    for file in files_in(&SOURCES)? {
        hasher.update(&file);
        hasher.update(fs::read_to_string(&file)?.replace('\r', ""));
    }
    Ok(hex::encode(hasher.finalize()))
}

/// Rust source for a list of the Julia programs, each with its text.
fn julia_files() -> io::Result<String> {
    let mut texts = Vec::new();
    for file in files_in(&["julia/bin", "julia/packages", "julia/src"])? {
        let text = fs::read_to_string(&file)?.replace('\r', "");
        texts.push((file.replacen("julia/", "", 1), text));
    }
    Ok(format!("&{texts:?}"))
}

/// Rust source for a list of the licences that the components name, each with its text. All of
/// SPDX's would add megabytes to the program.
fn licence_texts() -> io::Result<String> {
    let components = fs::read_to_string(COMPONENTS)?;
    let expressions = components.lines().filter_map(|line| line.strip_prefix("licence = "));
    let ids: BTreeSet<&str> = expressions.flat_map(|it| it.trim_matches('"').split(' ')).collect();
    let text = |id: &str| {
        let licence = spdx::license_id(id).map(|licence| licence.text());
        licence.or_else(|| spdx::exception_id(id).map(|exception| exception.text()))
    };
    let texts: Vec<_> = ids.into_iter().filter_map(|id| Some((id, text(id)?))).collect();
    Ok(format!("&{texts:?}"))
}

fn main() -> io::Result<()> {
    let out = PathBuf::from(variable("OUT_DIR"));
    fs::write(out.join("licence_texts.rs"), licence_texts()?)?;
    fs::write(out.join("sources_digest.txt"), sources_digest()?)?;
    fs::write(out.join("julia_files.rs"), julia_files()?)?;
    let is_linux = variable("CARGO_CFG_TARGET_OS") == "linux";
    if is_linux {
        compile_counter(&out);
    }
    if is_linux && variable("CARGO_CFG_TARGET_ARCH") == "x86_64" {
        run(rustc("layout", &out).arg("--crate-type=rlib"));
        for folder in ["stub", "heap"] {
            run(object(folder, &out).args(["--extern=jlkiln_layout", "-L"]).arg(&out));
        }
        compile_preload(&out);
        run(&mut object("library", &out));
        return Ok(());
    }
    fs::write(out.join("libjlkiln_preload.so"), [])?;
    fs::write(out.join("jlkiln_heap.o"), [])?;
    fs::write(out.join("jlkiln_library.o"), [])?;
    fs::write(out.join("jlkiln_stub.o"), [])
}

/// Link-time optimisation draws what is used of other crates, and of `core`, into the one object.
fn object(folder: &str, out: &Path) -> Command {
    let mut command = rustc(folder, out);
    command.args(["--crate-type=staticlib", "--emit=obj,link", "-Clto"]);
    command
}

fn library(folder: &str, out: &Path) -> Command {
    let mut command = rustc(folder, out);
    command.args(["--crate-type=cdylib", "-Clto", "-Cstrip=symbols"]);
    command.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    command
}

fn compile_counter(out: &Path) {
    run(&mut library("counter", out));
}

/// It is not linked with libc, so that it binds to any version of it. glibc's other libraries are
/// named so that they load first, and take none of the fixed places.
fn compile_preload(out: &Path) {
    let others = ["libm.so.6", "librt.so.1", "libdl.so.2", "libpthread.so.0"];
    let mut command = library("preload", out);
    command.args(["--extern=jlkiln_layout", "-L"]).arg(out);
    command.args(["-Clink-arg=-nostdlib", "-Clink-arg=-Wl,-Bsymbolic,--no-as-needed"]);
    run(command.args(others.map(|name| format!("-Clink-arg=-l:{name}"))));
}
