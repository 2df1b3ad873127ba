use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::{QUICKEST, Ran, STORE, World, stock_julia, stop_with, verdict};
use crate::julias;

fn leaky(julia: &str, options: &str) -> World {
    let world = World::new();
    world.copy("cli/tests/fixtures/Leaky");
    world.config(
        "Leaky",
        &format!("julia = '{julia}'"),
        &format!("kind = 'sysimage'\n{QUICKEST}\n{options}"),
    );
    world
}

/// The lines that the fixture marks, each with its symbol.
fn marked(world: &World) -> BTreeSet<(u64, String)> {
    let source = world.read("Leaky/src/shapes.jl");
    (1..)
        .zip(source.lines())
        .filter_map(|(number, line)| Some((number, line.split_once(" # leaks ")?.1.into())))
        .collect()
}

/// Those that a whole image has with default options. Some series compile only what is precompiled.
fn expected(world: &World) -> BTreeSet<(u64, String)> {
    let mut leaks = marked(world);
    if !julias::series().compiles_uncalled_methods {
        leaks.retain(|(_, symbol)| symbol == "llvm.nvvm.membar.sys");
    }
    leaks
}

fn found(findings: &Value) -> BTreeSet<(u64, String)> {
    let place = |finding: &Value| {
        assert_eq!(
            (&finding["package"], &finding["file"]),
            (&"Leaky".into(), &"src/shapes.jl".into()),
            "{finding:#}"
        );
        (finding["line"].as_u64().unwrap(), finding["symbol"].as_str().unwrap().into())
    };
    findings.as_array().unwrap().iter().map(place).collect()
}

#[test]
fn every_shape_is_traced_to_its_method_and_the_bitcode_agrees() {
    let world = leaky(julias::version(), "");
    let findings = world.run("scan Leaky --json").exits(1).json()["findings"].clone();
    assert_eq!(found(&findings), expected(&world));
    if !julias::series().compiles_uncalled_methods {
        let deep = world.run("scan Leaky --deep --json").exits(1).json()["findings"].take();
        return assert_eq!(found(&deep), expected(&world));
    }
    let about = |symbol: &str| {
        findings.as_array().unwrap().iter().find(|finding| finding["symbol"] == symbol).unwrap()
    };
    assert_eq!(about("llvm.nvvm.membar.gl")["method"], "Leaky.outlined_callee(::Int64)");
    assert_eq!(about("llvm.nvvm.membar.gl")["caller"], "Leaky.outlined_caller(::Int64)");
    for (symbol, cause) in [
        ("exit;", "gpu-intrinsic-leak-nvptx"),
        ("s_waitcnt vmcnt(0)", "gpu-intrinsic-leak-amdgpu"),
        ("air.wg.barrier", "gpu-intrinsic-leak-metal"),
        ("_Z13get_global_idj", "gpu-intrinsic-leak-spirv"),
        ("gpu_malloc", "gpu-runtime-symbols"),
    ] {
        assert_eq!(about(symbol)["cause"], cause);
    }
    assert!(!world.path("Leaky/jlkiln.lock").exists(), "a scan writes nothing in the project");

    // A deep scan leaves out Julia's own code, but not where a package's code is inlined into it.
    let into_base = "precompile(foreach, (typeof(barrier_for), Vector{Int}))
        @inline Base.diskstat(path::T) where {T<:Union{String,SubString}} = barrier_for(path)";
    world.edit("Leaky/src/Leaky.jl", "answer() = 42", into_base);
    let deep = world.run("scan Leaky --deep --json").exits(1).json()["findings"].take();
    let (shapes, added): (Vec<_>, Vec<_>) =
        deep.as_array().unwrap().iter().cloned().partition(|it| it["file"] == "src/shapes.jl");
    assert_eq!(found(&shapes.into()), expected(&world));
    let files: Vec<&Value> = added.iter().map(|finding| &finding["file"]).collect();
    assert_eq!(files, ["src/Leaky.jl", "abstractarray.jl", "file.jl"]);
}

#[test]
fn the_fixture_really_aborts_llvm() {
    let world = leaky(julias::version(), "");
    let mut julia = stock_julia(&world.julia(julias::version()), &world.path("depot"));
    let ran =
        Ran::of(julia.current_dir(world.path("")).args(["-e", "include(\"Leaky/src/Leaky.jl\")"]));
    world.write("abort.log", ran.stderr_has("Cannot select").stderr);
    assert_eq!(world.run("diagnose abort.log --json").json()["cause"], "gpu-intrinsic-leak-nvptx");
}

#[test]
fn with_leaks_set_to_fail_a_build_stops_before_llvm() {
    let world = leaky(julias::version(), "leaks = 'fail'");
    let ran = world.run("run Leaky --store store --json").exits(1);
    assert_eq!(found(&ran.json()["builds"][0]["findings"]), expected(&world));
    assert!(!ran.stderr.contains("s compile"));
}

#[test]
fn with_compile_all_the_scan_finds_more_and_the_build_stops_before_llvm() {
    for julia in BTreeSet::from([julias::or_oldest(), julias::version()]) {
        let world = leaky(julia, "compile = 'all'\nleaks = 'fail'");
        let ran = world.run("run Leaky --store store --json").exits(1);
        let build = &ran.json()["builds"][0];
        let log = world.read(&format!("store/{}", build["log"].as_str().unwrap()));
        assert!(
            log.contains("Building a whole image, because `compile = ")
                && !log.contains("== compile")
        );
        let leaks = found(&build["findings"]);
        assert!(leaks.is_superset(&marked(&world)), "{leaks:?}");
        assert!(
            leaks.iter().any(|(_, symbol)| symbol.ends_with("warpsize")),
            "a method with no concrete signature counts too"
        );
        world
            .run(&format!("status {STORE}"))
            .exits(0)
            .stdout_has("fail")
            .stdout_has("gpu-intrinsic-leak-nvptx");
    }
}

#[test]
fn a_scan_that_misses_a_planted_leak_says_that_it_is_blind() {
    let world = leaky("1.10.4", "");
    // A scan that can see goes on to load the package.
    world.edit(
        "Leaky/src/Leaky.jl",
        "module Leaky",
        &format!("module Leaky\n{}", stop_with("stop here")),
    );
    world.run("scan Leaky").exits(1).stdout_has("stop here");
    world.alter_jlkiln(("leaks/Scans.jl", "head === :foreigncall", "head === :renamed"));
    let ran = world.run("scan Leaky").exits(1);
    assert!(!ran.stdout_has("blind on Julia 1.10.4").stdout.contains("No leaks"));
}

#[test]
fn a_secret_stops_publication_and_is_never_shown() {
    let world = World::new();
    let tail = "Zq7".repeat(12);
    // Put together while the package precompiles, so that only the image holds it.
    world.package(
        "Baked",
        &format!(
            "const TOKEN = \"gh\" * \"p_{tail}\"\nprintln(TOKEN)\njulia_main()::Cint = (println(Core.stdout, TOKEN); 0)"
        ),
    );
    world.package("Stored", "julia_main()::Cint = 0");
    world.write("Stored/settings.toml", format!("token = 'ghp_{tail}'"));
    for (project, place) in [("Baked", "lib/julia/sys.so"), ("Stored", "dev/Stored/settings.toml")]
    {
        world.config(project, "", &format!("kind = 'app'\ntrim = true\n{QUICKEST}"));
        let ran = world
            .run(&format!("run {project} --store store --take-over --json --verbose"))
            .exits(1)
            .stdout_has(place);
        assert_eq!(verdict(&ran.json()["builds"]), "fail secret-in-image");
        assert!(!ran.stdout.contains(&tail) && !ran.stderr.contains(&tail));
    }
    assert_eq!(
        world.sh(&format!(
            "grep -rl {tail} store || true; ls store | grep -e archives -e sources || true"
        )),
        ""
    );
}

#[test]
fn a_build_cannot_read_the_signing_key() {
    let world = World::new();
    world.run("keygen elsewhere.key").exits(0);
    world.key();
    let keys = ["elsewhere.key", "home/keys/jlkiln.key"].map(|name| world.path(name));
    world.package(
        "Nosy",
        &format!(
            "readable(key) = try !isempty(read(key)) catch; false end\nerror(\"readable: \", count(readable, {keys:?}))"
        ),
    );
    world.config("Nosy", "", "kind = 'sysimage'");
    let report = world
        .run("run Nosy --store store --signing-key elsewhere.key --json")
        .exits(1)
        .stdout_has("readable: 0")
        .json();
    let run = "run Nosy --store store --signing-key elsewhere.key";
    let mut unconfined = world.command("home", run);
    let ran = crate::harness::Ran::of(unconfined.env("JLKILN_ISOLATION", "environment"));
    // It depends on whether this kernel has Landlock.
    assert!(
        ran.stdout.contains("readable: 0") || ran.stderr.contains("neither a sandbox"),
        "{ran:?}"
    );
    let no_landlock = "inject=landlock_create_ruleset:error=ENOSYS";
    let mut bare = world
        .wrapped(&["strace", "-fo/dev/null", "-e", no_landlock, env!("CARGO_BIN_EXE_jlkiln")], run);
    crate::harness::Ran::of(bare.env("JLKILN_ISOLATION", "environment"))
        .exits(2)
        .stderr_has("JLKILN_SIGNING_KEY");
    assert_eq!(verdict(&report["builds"]), "fail package-precompile-failure");
    assert_eq!(report["builds"][0]["findings"][0]["package"], "Nosy");
    assert!(
        world
            .read(&format!("store/{}", report["builds"][0]["log"].as_str().unwrap()))
            .contains("readable: 0")
    );
}
