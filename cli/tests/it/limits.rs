//! Large input, under a cap on memory and on processor time. No case would fit if its cost were
//! quadratic.

use std::io::Write;

use crate::harness::{Ran, World};
use crate::julias;

/// jlkiln, with 2 GB of memory and a minute of processor time. This build is not optimised.
fn capped(world: &World, line: &str) -> Ran {
    capped_at(60, world, line)
}

fn capped_at(seconds: u32, world: &World, line: &str) -> Ran {
    let time = format!("--cpu={seconds}");
    let program = ["prlimit", "--data=2000000000", &time, env!("CARGO_BIN_EXE_jlkiln")];
    Ran::of(&mut world.wrapped(&program, line))
}

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

#[test]
fn the_largest_matrix_is_planned_audited_and_locked_and_a_larger_one_refused() {
    let world = World::new();
    world.package("P", "");
    let config = |artifacts: usize| {
        let pick =
            |driver: usize| lines(artifacts, |n| format!("{{artifact='a{n}',driver={driver}}},"));
        let axes = "julia = 1.12\ndriver = [550, 560, 570, 580]";
        let tables = lines(artifacts, |n| format!("[[artifact]]\nname='a{n}'\nkind='app'"));
        format!("[matrix]\n{axes}\nexclude = [{}]\ninclude = [{}]\n{tables}", pick(550), pick(590))
    };
    world.write("P/jlkiln.toml", config(25_000));
    capped(&world, "plan P").exits(0).stdout_has("Builds: 25000. Checks: 100000. Dropped: 25000.");
    // A search through all artifacts for each cell would take longer than this.
    capped_at(10, &world, "audit P").exits(0);
    world.julia(julias::version());
    capped_at(10, &world, "lock P").exits(0);
    world.write("P/jlkiln.toml", config(25_001));
    capped(&world, "plan P").exits(2).stderr_has("more than 100000 cells");
}

#[test]
fn a_large_manifest_is_read_and_endless_files_are_refused() {
    let world = World::new();
    world.package("P", "");
    let entry = |n| {
        format!(
            "[[deps.P{n}]]\nuuid = '{n:08}-0000-4000-8000-000000000000'\nversion = '1.0.0'\ngit-tree-sha1 = '{n:040}'"
        )
    };
    world.write("P/Manifest.toml", format!("manifest_format = '2.0'\n{}", lines(50_000, entry)));
    capped(&world, "audit P").exits(0);

    world.key();
    for (file, line, code) in [
        ("P/Manifest.toml", "audit P", 2),
        ("P/jlkiln.lock", "audit P", 2),
        ("P/jlkiln.toml", "plan P", 2),
        ("store/index.json", "status --store store", 1),
        ("a.pub", "status --store store --key a.pub", 2),
    ] {
        world.write(file, "");
        std::fs::File::create(world.path(file)).unwrap().set_len(1 << 40).unwrap();
        capped(&world, line).exits(code).stderr_has("larger than the limit of");
        std::fs::remove_file(world.path(file)).unwrap();
    }
    world.write("P/jlkiln.toml", format!("a = {}", "[".repeat(1 << 20)));
    capped(&world, "plan P").exits(2).stderr_has("jlkiln.toml:1");
}

#[test]
fn a_log_with_one_endless_line_or_endless_errors_is_diagnosed() {
    let world = World::new();
    let mut log = std::fs::File::create(world.path("a.log")).unwrap();
    log.write_all(&vec![b'x'; 30 << 20]).unwrap();
    log.write_all(
        lines(30_000, |n| format!("\nLLVM ERROR: Cannot select: intrinsic %llvm.nvvm.n{n}"))
            .as_bytes(),
    )
    .unwrap();
    capped(&world, "diagnose a.log").exits(1).stdout_has("gpu-intrinsic-leak-nvptx");
}

#[test]
fn a_project_of_many_files_is_staged() {
    let world = World::new();
    world.locked_package("");
    world.config("P", "", "kind = 'sysimage'");
    world.sh("mkdir P/data && cd P/data && seq 30000 | xargs touch");
    capped(&world, "stage P --staging staging").exits(0).stdout_has("1.1");
}
