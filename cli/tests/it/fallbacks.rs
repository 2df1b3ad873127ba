//! When an image cannot be chained, a whole one is built, and the result says why.
//!
//! `image/src/plan` tests which attempt follows which setback. These tests show that real faults
//! become those setbacks. Every Julia at hand fits jlkiln's tables, so they alter jlkiln instead.

use serde_json::Value;

use crate::harness::{Alteration, QUICKEST, Ran, World, stop_with};
use crate::julias;
use crate::sysimages::Kitchen;

/// The stub then fills the donors' slots wrongly, so the image really is broken.
pub const BROKEN_CHAIN: Alteration = (
    "chained/Donors.jl",
    "is_call[number] = callee !== nothing",
    "is_call[number] = callee === nothing",
);
const OTHER_OFFSET: Alteration =
    ("chained/Assumptions.jl", "CodeInstance, :specptr,", "CodeInstance, :rettype,");
const OTHER_TABLES: Alteration =
    ("chained/Libraries.jl", "int32_at(header) == layout", "int32_at(header) != layout");
const PRELINKED_IS_REFUSED: Alteration = (
    "../bin/heap_probe.jl",
    "const PLANTED",
    "Symbol(\"#jlkiln_root\") === ccall(:jl_get_root_symbol, Any, ()) && exit(1)\nconst PLANTED",
);

/// Runs an altered jlkiln on a package that stops the build as soon as a whole image is begun.
fn run_altered(fault: Alteration) -> (Ran, Value) {
    let world = World::new();
    let stop = stop_with("a whole image is begun");
    world.package("P", &format!("Base.JLOptions().use_pkgimages == 0 && {stop}"));
    world.config("P", "julia = '1.10.4'", &format!("kind = 'sysimage'\n{QUICKEST}"));
    world.alter_jlkiln(fault);
    let ran = world.run("run P --store store --json").exits(1);
    let builds = ran.json()["builds"].clone();
    (ran, builds)
}

#[test]
fn a_julia_that_does_not_fit_the_tables_gets_a_whole_image() {
    for (fault, why) in
        [(OTHER_OFFSET, "does not have `rettype` at offset 88"), (OTHER_TABLES, "their version")]
    {
        let (ran, builds) = run_altered(fault);
        ran.stderr_has("Building a whole one instead.").stdout_has("a whole image is begun");
        let warning = builds[0]["findings"].as_array().unwrap().last().unwrap();
        assert_eq!(
            (&warning["cause"], &warning["severity"]),
            (&"cannot-chain".into(), &"warning".into())
        );
        assert!(warning["evidence"].as_str().unwrap().contains(why), "{warning:#}");
    }
}

#[test]
fn a_whole_image_takes_the_place_of_a_chained_one_that_fails_its_probe() {
    let world = Kitchen::build(julias::version(), "native").move_away();
    assert_eq!(world.sh("ls user/installs/it/*/lib/julia"), "sys.so\nsys.so.paths\n");
    assert!(
        world
            .sh("cat store.away/cells/*.html")
            .contains("<dd>native, because it failed its probe</dd>")
    );
}

#[test]
fn a_heap_that_fails_its_probe_is_linked_as_julia_wrote_it() {
    let world = World::new();
    world.package("P", "");
    let options = format!("kind = 'sysimage'\ninteractive = false\n{QUICKEST}");
    world.config("P", "julia = '1.12.5'", &options);
    world.alter_jlkiln(PRELINKED_IS_REFUSED);
    let ran = world.run("run P --store store --require-all").exits(0);
    ran.stdout_has(
        "warning[cannot-prelink]: The image is not prelinked, because it fails its probe.",
    );
}

#[test]
fn options_that_need_a_whole_image_cannot_name_the_chained_backend() {
    let world = World::new();
    world.package("P", "");
    for (option, words) in
        [("trim = true", "cannot be chained"), ("compile = 'all'", "compiled again")]
    {
        world.config("P", "", &format!("kind = 'app'\nbackend = 'chained'\n{option}"));
        world.run("run P").exits(2).stderr_has(words);
    }
}
