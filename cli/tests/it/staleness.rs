//! `exec` refuses a sysimage whose code is not that of the environment that Julia activates.

use crate::harness::{QUICKEST, Ran, STORE, World};

const UUID: &str = "6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f04";

#[test]
fn an_image_is_compared_with_whichever_environment_julia_takes() {
    let world = World::new();
    world.locked_package(&format!(
        "Base.record_compiletime_preference(Base.UUID(\"{UUID}\"), \"units\")"
    ));
    world.config("P", "", &format!("kind = 'sysimage'\ninteractive = false\n{QUICKEST}"));
    let tree = world
        .sh("cd P && git init -q && git add -A && git commit -qm first && git rev-parse HEAD:");
    world.run("run P --store store").exits(0);
    world.run(&format!("fetch it {STORE}")).exits(0);
    let environment = |folder: &str, entry: &str| {
        world.write(&format!("{folder}/Project.toml"), format!("[deps]\nP = '{UUID}'"));
        let manifest = format!(
            "manifest_format = '2.0'\n[[deps.P]]\nuuid = '{UUID}'\nversion = '0.1.0'\n{entry}"
        );
        world.write(&format!("{folder}/Manifest.toml"), manifest);
    };
    let exec = |arguments: &str, variables: &[(&str, &str)]| {
        let line = format!("exec it -- {arguments}");
        Ran::of(world.command("home", &line).envs(variables.iter().copied()))
    };

    environment("release", &format!("git-tree-sha1 = '{}'", tree.trim()));
    assert_eq!(exec("--project=release --trace-compile=stderr -e 1", &[]).exits(0).stderr, "");
    let other = format!("git-tree-sha1 = '{}'", "1".repeat(40));
    for folder in ["other", "user-depot/environments/named"] {
        environment(folder, &other);
    }
    world.write("other/script.jl", "");
    for (arguments, variables) in [
        ("--project=other -e 1", &[][..]),
        ("--proj=other/Project.toml -e 1", &[]),
        ("--project=@named -e 1", &[]),
        ("--project=@script other/script.jl", &[]),
        ("-e 1", &[("JULIA_PROJECT", "other")]),
        ("-e 1", &[("JULIA_LOAD_PATH", "other:@stdlib")]),
    ] {
        exec(arguments, variables).exits(1).stderr_has("the manifest has the release 0.1.0");
    }
    // It is the script's argument, and not Julia's.
    exec("other/script.jl --project=other", &[]).exits(0);
    exec("-e Base.set_active_project(\"other/Project.toml\")", &[])
        .exits(0)
        .stderr_has("WARNING: the image");

    // Where the depot has the release, its files decide.
    let slug = format!("print(Base.version_slug(Base.UUID(\"{UUID}\"),Base.SHA1(\"1\"^40)))");
    let release =
        format!("user-depot/packages/P/{}/src/P.jl", exec(&format!("-e {slug}"), &[]).stdout);
    world.write(&release, world.read("P/src/P.jl").replace('\n', "\r\n"));
    exec("--project=other -e 1", &[]).exits(0);
    world.write(&release, "module P end");
    exec("--project=other -e 1", &[]).exits(1).stderr_has("P: src/P.jl is not the file");

    world.write("release/LocalPreferences.toml", "P.colour = 'red'");
    exec("--project=release -e 1", &[]).exits(0);
    world.write("release/LocalPreferences.toml", "P.units = 'feet'");
    exec("--project=release -e 1", &[]).exits(1).stderr_has("preference `units`");
    world.run("exec it --allow-stale -- --project=release -e 1").exits(0);

    // The Julia of this home gets another sysimage of its own, as `replace_default` gives it.
    let [own, neighbour] = ["1.12.5", "1.12.2"].map(|version| world.julia(version));
    let copy = format!("bare/toolchains/{}", own.file_name().unwrap().display());
    world.sh(&format!("mkdir -p bare/toolchains && cp -a '{}/.' {copy}", own.display()));
    world.run_as("bare", &format!("fetch it {STORE}")).exits(0).stderr_lacks("Installing");
    world.sh(&format!("cp '{}/lib/julia/sys.so' {copy}/lib/julia", neighbour.display()));
    world.run_as("bare", "update").exits(0).stderr_has("Installing Julia 1.12.5");
    world.run_as("bare", "exec it -- -e 1").exits(0);
}
