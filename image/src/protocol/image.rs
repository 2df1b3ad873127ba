//! The programs that scan an image and write it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jlkiln_layout::Layout;
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_matrix::version::Capability;
use serde::{Deserialize, Serialize};

use super::check::ComparedFiles;
use super::{ProgramPath, Request};

/// Loads the packages and scans them. Julia writes the image when this process exits.
#[derive(Serialize)]
pub(crate) struct WriteImage<'a> {
    /// The bundle's folder.
    pub root: ProgramPath,
    pub name: &'a str,
    pub kind: Kind,
    pub packages: &'a [Package],
    pub executables: &'a BTreeMap<String, String>,
    pub julia_flags: &'a [String],
    /// `None` leaves the packages' constants as they are.
    pub builders_folders: Option<BuildersFolders>,
    /// The project that an app keeps a user's preferences beside.
    pub project_text: String,
    pub developed: ComparedFiles<'a>,
    pub has_sources: bool,
    pub layout: Option<&'a Layout>,
    /// `None` for a whole image.
    pub chain: Option<Chain>,
    pub trace: Option<ProgramPath>,
    pub leaks: LeakPolicy,
}

impl Request for WriteImage<'_> {
    const PROGRAM: &'static str = "WriteImage";
    const SCRIPT: &'static str = "bin/write_image.jl";
    type Reply = Progress;
}

/// The folders that a package may keep in a constant, and that are others on its user's machine.
#[derive(Serialize)]
pub(crate) struct BuildersFolders {
    pub home: ProgramPath,
    pub temporary: ProgramPath,
    /// The first holds the build's own caches.
    pub depots: Vec<ProgramPath>,
    /// Each isolated precompile process had a depot in a folder of its own in this one.
    pub units: ProgramPath,
}

#[derive(Serialize)]
pub(crate) struct Chain {
    /// Where the donors' copies go, relative to the image.
    pub donor_folder: &'static str,
    /// Whether Julia's own sysimage is copied too.
    pub copy_stock: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LeakPolicy {
    /// Stop after the scan.
    Report,
    /// Stop after the scan if it finds any.
    Fail,
    Repair,
    /// Write them out with the rest.
    Keep,
    /// Do not scan.
    Ignore,
}

/// How far the image process has come.
#[derive(Deserialize)]
#[serde(tag = "stage", rename_all = "lowercase")]
pub(crate) enum Progress {
    /// It is the packages' own code that runs.
    Loading,
    Scanning,
    Scanned(Contents),
}

/// What an image holds.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Contents {
    pub leaks: Vec<Leak>,
    /// The methods that were kept out of the host code.
    pub repaired: Vec<String>,
    /// The UUIDs of the packages in the image.
    pub loaded: BTreeSet<String>,
    pub donors: Vec<Donor>,
    /// An app's commands, each with its flags for Julia.
    pub executables: BTreeMap<String, Vec<String>>,
    pub interface: Interface,
    pub kernels: ShippedKernels,
}

/// The workload's kernels that an image has machine code for.
#[derive(Debug, Default, Deserialize)]
pub(crate) struct ShippedKernels {
    pub shipped: u32,
    pub capabilities: Vec<Capability>,
}

/// Device code that the host's compiler or linker would meet.
#[derive(Debug, Deserialize)]
pub(crate) struct Leak {
    pub cause: String,
    pub symbol: String,
    pub method: String,
    pub package: Option<String>,
    pub file: PathBuf,
    pub line: u64,
    pub caller: Option<String>,
    pub trail: Option<String>,
    pub by_signature: Option<bool>,
}

/// A library whose machine code a chained image borrows.
#[derive(Debug, Deserialize)]
pub(crate) struct Donor {
    pub file: ProgramPath,
    /// The main file of its package. Julia's own sysimage has none.
    pub source: Option<ProgramPath>,
    /// Relative to the image's folder.
    pub copy: String,
    /// It takes the place of the heap, and tells the stub that it has the right file.
    pub build_id: u64,
}

/// What a library exports.
#[derive(Debug, Default, Deserialize)]
pub(crate) struct Interface {
    /// The C definitions of the types that the functions use.
    pub types: Vec<String>,
    pub functions: Vec<Function>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Function {
    pub name: String,
    pub declaration: String,
    /// A letter for the result, and one for each argument. `embedded/library` lists them.
    pub signature: String,
}

/// Has PackageCompiler start the image process, and link what that writes.
#[derive(Serialize)]
pub(crate) struct PackageCompiler<'a> {
    pub project: ProgramPath,
    pub image: ProgramPath,
    pub cpu_target: &'a str,
    /// These three are for the image process.
    pub flags: Vec<String>,
    pub depots: Vec<ProgramPath>,
    pub request: ProgramPath,
}

impl Request for PackageCompiler<'_> {
    const PROGRAM: &'static str = "WithPackageCompiler";
    type Reply = ();
}

/// Reads the leaks in the bitcode that Julia wrote for an image.
#[derive(Serialize)]
pub(crate) struct ReadBitcode {
    pub file: ProgramPath,
}

impl Request for ReadBitcode {
    const PROGRAM: &str = "ReadBitcode";
    type Reply = Vec<Leak>;
}

/// Tries the scan and the repair on planted leaks. The reply is the first thing that went wrong.
#[derive(Serialize)]
pub(crate) struct SelfTest {}

impl Request for SelfTest {
    const PROGRAM: &str = "SelfTest";
    type Reply = Option<String>;
}
