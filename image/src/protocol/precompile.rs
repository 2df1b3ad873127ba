//! The programs that run the packages before the image is written.

use std::collections::BTreeMap;

use jlkiln_layout::Layout;
use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_matrix::version::Capability;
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
    pub recompiling: Option<Recompiling<'a>>,
}

/// Its cache holds the code that the project's dependencies invalidate.
pub(crate) const RECOMPILED_PACKAGE: &str = "JlkilnRecompiled";

/// Has [`RECOMPILED_PACKAGE`] written and precompiled.
#[derive(Serialize)]
pub(crate) struct Recompiling<'a> {
    pub project: &'a Package,
    /// Where it is written.
    pub folder: ProgramPath,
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
    /// The UUID of [`RECOMPILED_PACKAGE`], if the image is to load that.
    pub recompiled: Option<String>,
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
    /// Present if the project has CUDA.jl.
    pub cuda: Option<CudaWork>,
}

impl Request for Workload<'_> {
    const PROGRAM: &'static str = "Workload";
    type Reply = Traced;
}

/// The program replies once the packages have loaded, and again after the work for CUDA.jl.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Traced {
    /// How many different kernels the workload has launched.
    pub launched: u32,
    /// The ranges of bytes in the trace that only say what was compiled to write the kernels down.
    pub own_parts: Vec<(usize, usize)>,
}

/// Runs CUDA.jl's compiler after the workload, so that the trace holds its code.
#[derive(Serialize)]
pub(crate) struct CudaWork {
    pub trace: ProgramPath,
    /// Present if there is a GPU. The common operations on arrays are then run too.
    pub kernels: Option<KernelFiles>,
}

/// Where to write down the kernels of the workload, and those of the common operations.
#[derive(Serialize)]
pub(crate) struct KernelFiles {
    pub launched: ProgramPath,
    pub common: ProgramPath,
}

/// Compiles the kernels that were written down, each for all of `capabilities`.
#[derive(Serialize)]
pub(crate) struct CompileKernels<'a> {
    pub packages: &'a [Package],
    pub launched: Option<ProgramPath>,
    pub common: Option<ProgramPath>,
    pub capabilities: Vec<Capability>,
    /// It takes the kernel of this number, which counts from 1, and each that is `shares` further.
    pub share: usize,
    pub shares: usize,
    pub output: ProgramPath,
}

impl Request for CompileKernels<'_> {
    const PROGRAM: &'static str = "CompileKernels";
    type Reply = ();
}

/// It lies in `julia/packages`.
pub(crate) const KERNELS_PACKAGE: &str = "JlkilnKernels";

/// Precompiles [`KERNELS_PACKAGE`], which then holds the kernels.
#[derive(Serialize)]
pub(crate) struct Kernels<'a> {
    pub packages: &'a [Package],
    /// The outputs of [`CompileKernels`].
    pub tables: Vec<ProgramPath>,
}

impl Request for Kernels<'_> {
    const PROGRAM: &'static str = "Kernels";
    type Reply = ();
}
