//! Chained images: what they borrow, what they compile, and what they do with the wrong donor.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use jlkiln_testkit::repository;
use serde_json::{Value, json};

use crate::harness::{Ran, STORE, World, stock_julia, verdict};
use crate::{julias, prelinked};

/// Builds the `Loom` fixture, and takes its sources and caches away.
fn build_loom(julia: &str, artifact: &str) -> (World, Value) {
    let world = World::new();
    world.copy("cli/tests/fixtures/Loom");
    world.copy("cli/tests/fixtures/Spindle");
    world.sh("mkdir Loom/lib && echo 'int weave(void) { return 7; }' | cc -shared -fPIC -xc - -o Loom/lib/libweave.so");
    world.config(
        "Loom",
        &format!("julia = '{julia}'"),
        &format!("workload = 'workload.jl'\n{artifact}"),
    );
    let report = world.run("run Loom --store store --json").exits(0).json();
    let build = report["builds"][0].clone();
    assert_eq!((&build["backend"], &build["fallback_reason"]), (&json!("chained"), &Value::Null));
    assert_eq!(verdict(&report["checks"]), "pass");
    world.sh("cp Loom/test/smoke.jl . && rm -r Loom Spindle home/cache-v1");
    (world, build)
}

/// Unpacks the download with `tar`, and then moves it.
fn unpack(world: &World, build: &Value) -> PathBuf {
    let layers = build["layers"].as_array().unwrap().iter().map(|parts| &parts[0]);
    for file in layers.chain([&build["archive"]]) {
        world.sh(&format!("mkdir -p first && tar -xzf store/{file} -C first"));
    }
    world.sh("mv first 'moved again'");
    world.path("moved again")
}

fn julia_with(world: &World, prefix: &Path, image: &Path) -> Command {
    let mut julia = stock_julia(prefix, &world.path("depot"));
    julia.arg("--sysimage").arg(image).current_dir(world.path(""));
    julia
}

#[track_caller]
fn assert_refuses(command: &mut Command, words: &str) {
    let ran = Ran::of(command.args(["-e", "print(1)"])).exits(1).stderr_has(words);
    assert_eq!((ran.stdout.len(), ran.stderr.lines().count()), (0, 1), "{}", ran.stderr);
}

/// What holds for a chained sysimage on either series. Returns it, as another user has unpacked it.
fn sysimage(version: &str, options: &str) -> (World, Value, PathBuf) {
    let (world, build) =
        build_loom(version, &format!("kind = 'sysimage'\nsmoke = 'test/smoke.jl'\n{options}"));
    assert!(build["repaired"].as_array().unwrap().contains(&json!("Spindle.allocate(::UInt64)")));
    assert!(
        !build["findings"].to_string().contains("uncalled"),
        "a build scans only what it compiles"
    );
    let page = world.sh("cat store/cells/*.html");
    assert!(page.contains("<dt>Backend</dt><dd>chained</dd>"), "{page}");
    assert!(page.contains("stock Julia: ") && page.contains("<small>0.1.0 "), "{page}");

    let image = unpack(&world, &build).join("lib/julia/sys.so");
    let prefix = world.julia(version);
    for flags in [["-Cnative", "-t3", "-O2"], ["-Cgeneric", "-t1", "-O0"]] {
        Ran::of(julia_with(&world, &prefix, &image).args(flags).arg("smoke.jl"))
            .exits(0)
            .stdout_has("all woven");
    }
    world.sh("ln -s 'moved again/lib/julia/sys.so' link.so");
    let mut linked = julia_with(&world, &prefix, &world.path("link.so"));
    Ran::of(linked.args(["-e", "using Loom; print(Loom.weave())"])).exits(0).stdout_has("7");

    // A package that is precompiled later calls into the donors as it would into any sysimage.
    world.package("Later", "twice() = abspath(\"a\")^2\nprecompile(twice, ())");
    let mut later = julia_with(&world, &prefix, &image);
    Ran::of(later.args(["--project=Later", "-e", "using Later; print(Later.twice())"]))
        .exits(0)
        .stdout_has("/a/");

    let donor = world.path(world.sh("ls 'moved again'/lib/julia/sys.so.d/Loom-*.so").trim_end());
    let right = std::fs::read(&donor).unwrap();
    let faults = [
        (right[..right.len() / 2].to_vec(), "which is damaged"),
        (
            std::fs::read(world.path("moved again/dev/Loom/lib/libweave.so")).unwrap(),
            "which is not the file",
        ),
        (
            with_another_build_id(&world, &donor),
            "which is not the file that it was built with. Fetch or unpack",
        ),
    ];
    for (wrong, words) in faults {
        std::fs::write(&donor, wrong).unwrap();
        assert_refuses(&mut julia_with(&world, &prefix, &image), words);
    }
    std::fs::remove_file(&donor).unwrap();
    assert_refuses(&mut julia_with(&world, &prefix, &image), "which cannot be opened");
    std::fs::write(&donor, right).unwrap();
    (world, build, image)
}

/// The donor as another build of the same sources gives it: equal tables, and a new id where its
/// heap begins.
fn with_another_build_id(world: &World, donor: &Path) -> Vec<u8> {
    let listing = world
        .sh(&format!("objdump -F -D --disassemble=jl_system_image_data '{}'", donor.display()));
    let offset = listing
        .split_once("<jl_system_image_data> (File Offset: 0x")
        .unwrap()
        .1
        .split_once(')')
        .unwrap()
        .0;
    let mut bytes = std::fs::read(donor).unwrap();
    bytes[usize::from_str_radix(offset, 16).unwrap()] ^= 1;
    bytes
}

/// The same release of Julia, with another sysimage of its own.
fn refuses_another_stock_image(world: &World, prefix: &Path, image: &Path) {
    let [own, neighbour] =
        [prefix, &world.julia("1.12.2")].map(|prefix| prefix.join("lib/julia/sys.so"));
    let mut replaced = Command::new("bwrap");
    replaced.args(["--dev-bind", "/", "/", "--ro-bind"]).args([
        &neighbour,
        &own,
        &prefix.join("bin/julia"),
    ]);
    assert_refuses(
        replaced.arg("-J").arg(image),
        "Run it with an unchanged copy of the Julia that built it.",
    );
}

#[test]
fn a_julia_1_10_sysimage_borrows_code_and_can_be_reproduced() {
    let (world, build, _) = sysimage("1.10.4", "backend = 'chained'");

    let report = world.run_as("auditor", &format!("reproduce it {STORE} --json")).exits(0).json();
    assert_eq!((&report["check"], &report["differences"]), (&json!("pass"), &json!([])));
    assert_eq!((&build["reproducible"], &report["identical"]), (&json!(false), &Value::Null));
    assert!(build["irreproducible_reason"].as_str().unwrap().ends_with("not those of 1.10"));
}

#[test]
fn a_sysimage_borrows_code_and_is_interactive() {
    let (world, build, image) = sysimage(julias::version(), "");
    let kernel = build["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|found| found["symbol"] == "llvm.nvvm.barrier0");
    assert_eq!(kernel.unwrap()["method"], "LoomKernels.kernel(::Vector{Float32})");
    let prefix = world.julia(julias::version());

    prelinked::heap_stays_shared_or_moves(&world, &build, || julia_with(&world, &prefix, &image));
    // An image that is built on an installed Julia has a copy of that one's sysimage.
    if julias::is_condas() {
        refuses_another_stock_image(&world, &prefix, &image);
    }

    world.run_as("user", &format!("fetch it {STORE}")).exits(0);
    // The bounds leave room for the other tests, which run meanwhile. Precompiling either takes
    // minutes.
    let started = Instant::now();
    let pkg = Ran::of(world.command("user", "exec it -- -e").arg("using Pkg")).exits(0);
    assert!(started.elapsed().as_secs() < 10 && pkg.stderr.is_empty(), "{}", pkg.stderr);
    let script = repository().join("cli/tests/fixtures/first_prompt.jl");
    let timer = [prefix.join("bin/julia"), script, env!("CARGO_BIN_EXE_jlkiln").into()];
    let mut prompt = world.wrapped(
        &timer.each_ref().map(|word| word.to_str().unwrap()),
        "exec it -- --history-file=no",
    );
    let seconds: f64 =
        Ran::of(prompt.env("JLKILN_HOME", world.path("user"))).exits(0).stdout.parse().unwrap();
    assert!(seconds < 10.0, "{seconds}");

    let counts = |mut julia: Command| {
        julia.arg("-O0").arg(repository().join("cli/tests/fixtures/julia_suite.jl"));
        // Stock 1.11 itself fails one of the tests in `error` at -O0.
        let errors = if julias::is_before_1_12() { "exceptions" } else { "error" };
        Ran::of(julia.args(["some", "goto", errors, "path", "strings/search"])).exits(0).stdout
    };
    let stock = counts(stock_julia(&prefix, &world.path("depot")));
    assert_eq!(stock.matches(" passed, 0 failed").count(), 5, "{stock}");
    for variables in [None, Some(("JLKILN_RANDOM_HEAP", "1"))] {
        let mut chained = julia_with(&world, &prefix, &image);
        chained.arg("--compiled-modules=existing").envs(variables);
        assert_eq!(counts(chained), stock);
    }
}

#[test]
fn an_app_carries_its_donors() {
    let (world, build) = build_loom(
        julias::or_oldest(),
        "kind = 'app'\nexpect = 'woven 7 5 100.0'\noptimize = 0\ncpu_target = 'generic'",
    );
    let mut app = Command::new(unpack(&world, &build).join("bin/it"));
    assert_eq!(
        Ran::of(app.env_clear().env("HOME", world.path("nobody"))).exits(0).stdout,
        "woven 7 5 100.0\n"
    );
    let size =
        std::fs::metadata(world.path("moved again/lib/julia/sys.so.d/Base.so")).unwrap().len();
    let stock =
        std::fs::metadata(world.julia(julias::or_oldest()).join("lib/julia/sys.so")).unwrap().len();
    assert!(size < stock / 2, "a donor's heap is left out");
}
