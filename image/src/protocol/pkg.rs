//! The programs that use Pkg. They know every folder by this machine's own path.

use std::path::PathBuf;

use jlkiln_matrix::pkg::manifest::Package;
use jlkiln_runner::Context;
use jlkiln_runner::inspect::binary::file_name;
use jlkiln_runner::pkg::PkgCall;
use jlkiln_runner::process::{JobLog, Stop};
use serde::{Deserialize, Serialize};

use super::{Exchange, Request};
use crate::programs;

/// Runs the program of `request`, and returns its reply if it gave one.
pub fn ask<R: Request>(
    context: &Context,
    log: &JobLog,
    call: &PkgCall<'_>,
    request: &R,
) -> Result<Option<R::Reply>, Stop> {
    let exchange = Exchange::new(call.scratch, request)?;
    let programs = programs::install(context)?;
    call.run(context, log, |julia| exchange.add_to(julia, &programs))?;
    Ok(exchange.reply()?)
}

/// Completes the manifest of the active project, in place.
#[derive(Serialize)]
pub struct Resolve {
    pub trees: Vec<PinnedTree>,
    /// Those that the manifest does not pin yet.
    pub repositories: Vec<GitSource>,
    /// Whether to fetch the registries first.
    pub update: bool,
}

impl Request for Resolve {
    const PROGRAM: &str = "Resolve";
    type Reply = ();
}

/// An entry of `[sources]` that names a repository.
#[derive(Clone, Debug, Serialize)]
pub struct GitSource {
    pub name: String,
    pub url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rev: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subdir: Option<String>,
}

/// A package that a manifest takes from a repository.
#[derive(Serialize)]
pub struct PinnedTree {
    pub name: String,
    pub uuid: String,
    pub tree: String,
    /// With its credentials.
    pub url: String,
}

/// Gets one package from its repository. The reply is its folder.
#[derive(Serialize)]
pub struct CloneTree<'a> {
    pub package: &'a PinnedTree,
}

impl Request for CloneTree<'_> {
    const PROGRAM: &'static str = "CloneTree";
    type Reply = PathBuf;
}

/// Downloads the packages of the active project's manifest, with their artifacts.
#[derive(Serialize)]
pub(crate) struct Download<'a> {
    pub packages: &'a [&'a Package],
    /// The names of the lazy artifacts that are wanted. `None` means all.
    pub lazy: Option<&'a [String]>,
}

impl Request for Download<'_> {
    const PROGRAM: &'static str = "Download";
    type Reply = Vec<Downloaded>;
}

#[derive(Deserialize)]
pub(crate) struct Downloaded {
    pub uuid: String,
    pub folder: PathBuf,
    pub artifacts: Vec<Artifact>,
    /// The lazy artifacts that could not be had.
    pub lost: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Artifact {
    pub name: String,
    pub folder: PathBuf,
    /// Whether it is lazy, and no script has chosen it.
    pub is_optional: bool,
}

impl Artifact {
    pub fn hash(&self) -> String {
        file_name(&self.folder)
    }
}
