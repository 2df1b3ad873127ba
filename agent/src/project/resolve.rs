//! Having Pkg choose the versions for an environment.

use fs_err as fs;
use jlkiln_dist::archive::Content;
use jlkiln_image::protocol::pkg::{Resolve, ask};
use jlkiln_matrix::text::urls::without_credentials;
use jlkiln_runner::host::tree;
use jlkiln_runner::pkg::PkgCall;
use jlkiln_runner::process::{JobLog, Stop};
use jlkiln_runner::toolchain::Toolchain;
use jlkiln_runner::{Context, Result};

use super::environment::Environment;
use super::sources;

pub(super) struct Resolver<'a> {
    pub toolchain: &'a Toolchain,
    pub environment: &'a Environment,
    /// A manifest whose versions are kept where they fit.
    pub earlier: Option<&'a str>,
    /// Take the newest of everything that the user's own manifest does not pin.
    pub update: bool,
}

impl Resolver<'_> {
    /// Returns the manifest. Pkg is shown the project file of each developed package, and no code.
    pub fn run(&self, context: &Context, log: &JobLog) -> Result<String, Stop> {
        let scratch = context.home.scratch()?;
        let folder = scratch.join("resolve");
        let (seed, repositories) = self.environment.seed(self.earlier);
        let mut files = self.environment.files(&seed);
        for (name, package) in &self.environment.developed {
            files.insert(format!("dev/{name}/Project.toml"), sources::portable_project(package)?);
            files.insert(format!("dev/{name}/src/{name}.jl"), Content::Bytes(Vec::new()));
        }
        tree::write_generated(&files, &folder)?;

        let trees = self.environment.pinned_trees(&seed);
        let request = Resolve { trees, repositories, update: self.update };
        let call = PkgCall {
            toolchain: self.toolchain,
            project: &folder.join("project"),
            scratch: &folder,
            shipped_depot: None,
        };
        log.phase(context, "resolve");
        ask(context, log, &call, &request)?;
        Ok(without_credentials(&fs::read_to_string(folder.join("project/Manifest.toml"))?))
    }
}
