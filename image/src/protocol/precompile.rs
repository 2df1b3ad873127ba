//! The programs that run the packages before the image is written.

use std::collections::BTreeMap;

use jlkiln_layout::Layout;
use jlkiln_matrix::pkg::manifest::Package;
use serde::{Deserialize, Serialize};

use super::{ProgramPath, Request};

/// Makes a cache for each of `packages`, and for all that they load.
#[derive(Serialize)]
pub(crate) struct Precompile<'a> {
    pub packages: &'a [Package],
    /// How many caches may be made at once.
    pub processes: usize,
    /// What this Julia is first compared with, for a chained image.
    pub layout: Option<&'a Layout>,
    pub isolation: Option<IsolatedCaches>,
}

impl Request for Precompile<'_> {
    const PROGRAM: &'static str = "Precompile";
    type Reply = Precompiled;
}

/// How to make each cache from nothing but its own package and that one's dependencies.
#[derive(Serialize)]
pub(crate) struct IsolatedCaches {
    /// Where each precompile process gets a folder of its own.
    pub folder: ProgramPath,
    /// It has a file for each package, whose text seeds its random numbers.
    pub cache_keys: ProgramPath,
    /// It gets the caches of the image's packages, and no others.
    pub image_depot: ProgramPath,
    /// The conditions that a cache must be made under, by its UUID.
    pub conditions: BTreeMap<String, String>,
    pub other_conditions: String,
    /// What turns a process into an ordinary one, if that is allowed. An empty value unsets.
    pub ordinary_variables: Option<BTreeMap<&'static str, String>>,
}

#[derive(Deserialize)]
pub(crate) struct Precompiled {
    /// How this Julia is not as the layout says.
    pub obstacle: Option<String>,
    /// The isolated caches. Each comes after those that it depends on.
    pub caches: Vec<CacheFile>,
}

#[derive(Deserialize)]
pub(crate) struct CacheFile {
    pub package: String,
    pub uuid: String,
    pub file: ProgramPath,
}

/// Loads `packages` and runs the workload, while Julia traces what it compiles.
#[derive(Serialize)]
pub(crate) struct Workload<'a> {
    pub packages: &'a [Package],
    pub workload: Option<ProgramPath>,
    pub kernels: Option<KernelCapture>,
}

impl Request for Workload<'_> {
    const PROGRAM: &'static str = "Workload";
    /// It replies once the packages have loaded.
    type Reply = ();
}

/// Where to note the kernels that the workload has launched.
#[derive(Serialize)]
pub(crate) struct KernelCapture {
    pub file: ProgramPath,
    /// Noting them compiles more code, so the trace is first copied from here to `trace`.
    pub live_trace: ProgramPath,
    pub trace: ProgramPath,
}

/// It lies in `julia/packages`.
pub(crate) const KERNELS_PACKAGE: &str = "JlkilnKernels";

/// Precompiles [`KERNELS_PACKAGE`], which then holds the kernels.
#[derive(Serialize)]
pub(crate) struct Kernels<'a> {
    pub packages: &'a [Package],
    pub file: ProgramPath,
    /// Whether the kernels were noted for the same code, so that their machine code is still right.
    pub same_inputs: bool,
}

impl Request for Kernels<'_> {
    const PROGRAM: &'static str = "Kernels";
    type Reply = ();
}
