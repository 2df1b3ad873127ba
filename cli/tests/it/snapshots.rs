//! The main commands' whole output, stream by stream.
//!
//! After a change that was meant, run `INSTA_UPDATE=always cargo xtask test` and read the diff.

use crate::harness::World;

/// What differs from one machine or run to the next, as a pattern, and what stands in for it.
const UNSTEADY: [(&str, &str); 5] = [
    (r"[0-9a-f]{64}|[0-9a-f]{16}(-0*\b)?", "DIGEST"),
    (r"(?m)^ +[\d.]+s ", "        TIME "),
    (r"in [\d.]+s, peak [\d.]+ .?B", "in TIME, peak SIZE"),
    (r"\d+\.\d MB", "SIZE"),
    (r"\d{4}-\d\d-\d\dT[\d:]+Z", "DATE"),
];

#[track_caller]
pub fn assert_output(world: &World, name: &str, line: &str) {
    let ran = world.run(line);
    let text = format!(
        "$ jlkiln {line}\nexit code: {}\n--- stdout\n{}--- stderr\n{}",
        ran.code, ran.stdout, ran.stderr
    );
    let mut text = text.replace(world.path("").to_str().unwrap(), "WORLD/");
    let mut settings = insta::Settings::new();
    settings.set_filters(UNSTEADY);
    if world.path("P").exists() {
        // That project is for this machine's system, whose name sets the width of a column too.
        text = text.replace(&world.os(), "SYSTEM");
        settings.add_filter(r"(\S)  +", "$1  ");
    }
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}

#[test]
fn help() {
    let world = World::new();
    assert_output(&world, "help", "--help");
    assert_output(&world, "help_run", "run --help");
}

#[test]
fn a_plan_and_a_mistake_in_its_config() {
    let world = World::new();
    let matrix = "os = ['ubuntu-24.04', 'debian-12']\ncuda = [12.9, 13.0]\ndriver = [550, 580]";
    world.config("solver", matrix, "kind = 'sysimage'");
    assert_output(&world, "plan", "plan solver");
    world.edit("solver/jlkiln.toml", "sysimage", "sysimag");
    assert_output(&world, "config_error", "plan solver");
    assert_output(&world, "config_error_json", "plan solver --json");
}

#[test]
fn a_diagnosis() {
    let world = World::new();
    world.write("build.log", "LLVM ERROR: Cannot select: intrinsic %llvm.nvvm.membar.cta\n");
    assert_output(&world, "diagnose", "diagnose build.log");
}

#[test]
fn a_store() {
    let world = World::new();
    world.sh("cp -r \"$REPOSITORY\"/cli/tests/formats/1/store .");
    assert_output(&world, "status", "status --store store --key store/jlkiln.pub");
    assert_output(&world, "verify", "verify --store store --key store/jlkiln.pub");
}
