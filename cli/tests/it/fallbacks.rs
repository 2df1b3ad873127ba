//! When an image cannot be chained, a whole one is built, and the result says why.
//!
//! Every Julia at hand fits jlkiln's tables, so these tests alter a driver instead.

use serde_json::Value;

use crate::harness::{QUICKEST, Ran, World, stop_with, verdict};
use crate::sysimages::Kitchen;

/// The stub then fills the donors' slots wrongly, so the image really is broken.
pub const BROKEN_CHAIN: (&str, &str) =
    ("is_call[number] = callee !== nothing", "is_call[number] = callee === nothing");
const OTHER_OFFSET: (&str, &str) = ("CodeInstance, :specptr,", "CodeInstance, :rettype,");
const OTHER_TABLES: (&str, &str) =
    ("expect(int32_at(header) == layout", "expect(int32_at(header) != layout");

/// Runs an altered jlkiln on a package that stops the build as soon as a whole image is begun.
fn run_altered((old, new): (&str, &str), options: &str) -> (Ran, Value) {
    let world = World::new();
    let stop = stop_with("a whole image is begun");
    world.package("P", &format!("Base.JLOptions().use_pkgimages == 0 && {stop}"));
    world.config("P", "julia = '1.10.4'", &format!("kind = 'sysimage'\n{QUICKEST}\n{options}"));
    let ran = Ran::of(
        &mut world.wrapped(&[&world.altered_jlkiln(old, new)], "run P --store store --json"),
    )
    .exits(1);
    let builds = ran.json()["builds"].clone();
    (ran, builds)
}

#[test]
fn a_julia_that_does_not_fit_the_tables_gets_a_whole_image() {
    for (fault, why) in
        [(OTHER_OFFSET, "does not have `rettype` at offset 88"), (OTHER_TABLES, "their version")]
    {
        let (ran, builds) = run_altered(fault, "");
        ran.stderr_has("Building a whole one instead.").stdout_has("a whole image is begun");
        let warning = builds[0]["findings"].as_array().unwrap().last().unwrap();
        assert_eq!(
            (&warning["cause"], &warning["severity"]),
            (&"cannot-chain".into(), &"warning".into())
        );
        assert!(warning["evidence"].as_str().unwrap().contains(why), "{warning:#}");
    }
}

/// The longest test. Tests start in the order of their names, so it does not run alone at the end.
#[test]
fn a_whole_image_takes_the_place_of_a_chained_one_that_fails_its_probe() {
    let world = Kitchen::build("1.12.5", "native").move_away();
    assert_eq!(world.sh("ls user/installs/it/*/lib/julia"), "sys.so\nsys.so.paths\n");
    assert!(
        world
            .sh("cat store.away/cells/*.html")
            .contains("<dd>native, because it failed its probe</dd>")
    );
}

#[test]
fn a_backend_that_was_named_does_not_fall_back() {
    for (fault, why) in
        [(OTHER_OFFSET, "is not as jlkiln expects"), (BROKEN_CHAIN, "it failed its probe")]
    {
        let (ran, builds) = run_altered(fault, "backend = 'chained'");
        assert_eq!(verdict(&builds), "fail cannot-chain");
        assert!(!ran.stdout_has(why).stdout.contains("a whole image is begun"));
    }
    let world = World::new();
    world.package("P", "");
    for (option, words) in
        [("trim = true", "cannot be chained"), ("compile = 'all'", "needs a whole image")]
    {
        world.config("P", "", &format!("kind = 'app'\nbackend = 'chained'\n{option}"));
        world.run("run P").exits(2).stderr_has(words);
    }
}
