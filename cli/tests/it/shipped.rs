//! A download has each package's pinned tree and what its own script made, whatever else ran.

use crate::harness::{QUICK, World};
use crate::julias;
use crate::registry::{Registry, uuid};

const MEMO: &str = r#"remember(name) = write(joinpath(dirname(@__DIR__), name), "canary")"#;

fn project(world: &World, name: &str, code: &str, julia: &str, options: &str) {
    world.package(name, &format!("import Memo\n{code}"));
    let file = format!("{name}/Project.toml");
    world.write(&file, format!("{}[deps]\nMemo = '{}'", world.read(&file), uuid("Memo")));
    world.config(
        name,
        &format!("julia = '{julia}'"),
        &format!("kind = 'sysimage'\n{QUICK}\n{options}"),
    );
}

fn nothing_that_other_code_wrote_is_shipped(julia: &str) {
    let world = World::new();
    let mut registry = Registry::new(&world);
    let files = [
        ("src/more.jl", MEMO),
        ("deps/build.jl", "write(\"made.txt\", \"\")"),
        ("pinned.txt", "pinned"),
    ];
    registry.add("Memo", "1.0.0", &[], &files);
    let stops =
        format!("Memo.remember(\"customers.csv\")\n{}", crate::harness::stop_with("enough"));
    project(&world, "Private", &stops, julia, "interactive = false");
    registry.run("home", "run Private --no-publish").exits(1).stdout_has("enough");

    let own = "write(joinpath(dirname(@__DIR__), \"table.txt\"), \"\")";
    project(
        &world,
        "Public",
        own,
        julia,
        "interactive = false\nworkload = 'work.jl'\nsmoke = 'smoke.jl'",
    );
    world.write("Public/smoke.jl", "");
    world.write("Public/data.txt", "mine");
    let writes = r#"import Memo
        foreach(Memo.remember, ("cache.csv", "pinned.txt"))
        foreach(name -> write(name, "canary"), ("data.txt", "output.txt", "../../project/notes.txt"))"#;
    world.write("Public/work.jl", writes.replace("\"canary\"", "\"can\" * \"ary\""));
    registry.run("home", "run Public --store store").exits(0);

    world.unpack_image("got");
    assert_eq!(world.sh("cd got && grep -rlx canary depot dev project || true"), "");
    let kept = "cd got && cat depot/packages/Memo/*/pinned.txt depot/packages/Memo/*/deps/made.txt dev/Public/table.txt dev/Public/data.txt";
    assert_eq!(world.sh(kept), "pinnedmine");
}

#[test]
fn on_the_tested_julia_nothing_that_other_code_wrote_is_shipped() {
    nothing_that_other_code_wrote_is_shipped(julias::version());
}

#[test]
fn on_julia_1_10_nothing_that_other_code_wrote_is_shipped() {
    nothing_that_other_code_wrote_is_shipped("1.10.4");
}
