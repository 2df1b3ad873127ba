//! A package server on loopback, with a registry that a test fills.

use std::collections::BTreeSet;
use std::process::Command;

use jlkiln_matrix::Digest;
use jlkiln_testkit::web::Server;

use crate::harness::{Ran, World};
use crate::package_server::{REGISTRY, serve};

pub fn uuid(name: &str) -> String {
    match name {
        "CUDA" => "052768ef-5323-5732-b1bb-66c8b64840ba".into(),
        "CUDA_Runtime_jll" => "76a88914-d11a-5bdc-97e0-2f5a05c973a2".into(),
        "Artifacts" => "56f22d72-fd6d-98f1-02f0-08ddc0907c33".into(),
        "LazyArtifacts" => "4af54fe1-eca0-43a8-85a7-787d91b784e3".into(),
        _ => format!("6f1d3c52-8a0e-4b57-9c44-{}", &Digest::of(name).to_string()[..12]),
    }
}

fn deps_table(names: &[&str]) -> String {
    names.iter().map(|name| format!("{name} = '{}'\n", uuid(name))).collect()
}

/// Gives `project`, which has no dependencies yet, those in `names`.
pub fn add_dependencies(world: &World, project: &str, names: &[&str]) {
    let file = format!("{project}/Project.toml");
    world.write(&file, format!("{}\n[deps]\n{}", world.read(&file), deps_table(names)));
}

pub struct Registry<'a> {
    world: &'a World,
    server: Server,
    names: BTreeSet<String>,
}

impl<'a> Registry<'a> {
    pub fn new(world: &'a World) -> Self {
        Self { world, server: Server::folder(&world.path("served")), names: BTreeSet::new() }
    }

    /// Registers a version, and returns its tree. Its module includes `src/more.jl`.
    pub fn add(
        &mut self,
        name: &str,
        version: &str,
        needs: &[&str],
        files: &[(&str, &str)],
    ) -> String {
        let world = self.world;
        let id = uuid(name);
        let deps = deps_table(needs);
        let head = format!("name = '{name}'\nuuid = '{id}'\n");
        world.write("new/Project.toml", format!("{head}version = '{version}'\n[deps]\n{deps}"));
        world.write(
            &format!("new/src/{name}.jl"),
            format!("module {name} include(\"more.jl\") end"),
        );
        for (path, text) in [("src/more.jl", "")].iter().chain(files) {
            world.write(&format!("new/{path}"), text);
        }
        let (tree, _) = serve(world, "new", &format!("package/{id}"));

        let append = |file: &str, text: String| {
            let path = format!("listed/{name}/{file}");
            let before = std::fs::read_to_string(world.path(&path)).unwrap_or_default();
            world.write(&path, before + &text);
        };
        append("Versions.toml", format!("['{version}']\ngit-tree-sha1 = '{tree}'\n"));
        let release = version.split('+').next().unwrap();
        append("Deps.toml", format!("['{release}']\n{deps}"));
        world.write(&format!("listed/{name}/Package.toml"), head + "repo = '/nowhere'");
        self.names.insert(name.into());
        self.publish();
        tree
    }

    /// Serves the folder `name` as an artifact, and returns its entry for an `Artifacts.toml`.
    pub fn add_artifact(&self, name: &str, lazy: bool) -> String {
        let (tree, sha256) = serve(self.world, name, "artifact");
        let url = format!("{}/artifact/{tree}", self.server.url);
        format!(
            "[{name}]\ngit-tree-sha1 = '{tree}'\nlazy = {lazy}\ndownload = [{{ url = '{url}', sha256 = '{sha256}' }}]\n"
        )
    }

    fn publish(&self) {
        let line =
            |name: &String| format!("{} = {{ name = '{name}', path = '{name}' }}\n", uuid(name));
        let packages: String = self.names.iter().map(line).collect();
        let head = format!("name = 'Local'\nuuid = '{REGISTRY}'\n[packages]\n");
        self.world.write("listed/Registry.toml", head + &packages);
        self.world.sh("cp -r listed registry");
        let (tree, _) = serve(self.world, "registry", &format!("registry/{REGISTRY}"));
        self.world.write("served/registries", format!("/registry/{REGISTRY}/{tree}\n"));
    }

    /// jlkiln, with this as its package server.
    pub fn command(&self, home: &str, line: &str) -> Command {
        let mut command = self.world.command(home, line);
        command.env("JULIA_PKG_SERVER", &self.server.url).env_remove("JULIA_PKG_OFFLINE");
        command
    }

    pub fn run(&self, home: &str, line: &str) -> Ran {
        Ran::of(&mut self.command(home, line))
    }
}
