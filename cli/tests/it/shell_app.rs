//! One trimmed app that runs its argument in a shell, so that a test can have any check it likes
//! without a build of its own.

use std::sync::LazyLock;

use crate::harness::{QUICK, World};

const CODE: &str = "function @main(args::Vector{String})::Cint
    return ccall(:system, Cint, (Cstring,), args[1]) == 0 ? 0 : 1
end";

/// Writes the project `P`, whose check runs `script`.
pub fn write_project(world: &World, matrix: &str, script: &str) {
    world.locked_package(CODE);
    let args = serde_json::json!([script]);
    world.config("P", matrix, &format!("kind = 'app'\ntrim = true\n{QUICK}\nargs = {args}"));
}

/// A world with `P`, and a `store` in which it is built and has passed the check `true`.
pub fn published(matrix: &str, script: &str) -> World {
    static ORIGINAL: LazyLock<World> = LazyLock::new(|| {
        let world = World::new();
        write_project(&world, "", "true");
        world.run("run P --store store").exits(0);
        world.sh("rm -r home/cache-v1");
        world
    });
    let world = World::new();
    world.run("doctor").exits(0);
    let original = ORIGINAL.path("");
    world.sh(&format!(
        "here=$PWD; cd '{}'; cp -r P store \"$here\"; cp -r home/keys \"$here/home\"",
        original.display()
    ));
    write_project(&world, matrix, script);
    world
}
