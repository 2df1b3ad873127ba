//! A developer's own use, with no store: `build`, an image to develop with, recording, and `clean`.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{QUICK, QUICKEST, Ran, STORE, World};

const MATHS: &str = "6f1d3c52-8a0e-4b57-9c44-2d7e5a1b9f31";

fn holding<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["holdings"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

#[test]
fn build_leaves_a_checked_image_in_a_folder_and_replaces_only_its_own() {
    let world = World::new();
    let main = "function @main(args)\nprintln(Core.stdout, \"first\")\nreturn 0\nend";
    world.package("P", main);
    let app = format!("kind = 'app'\ntrim = true\n{QUICKEST}");
    // This machine is not in the matrix.
    world.config(
        "P",
        "os = 'windows-2022'",
        &format!("{app}\n[[artifact]]\nname = 'other'\n{app}"),
    );
    let build = || world.run("build P --output P/out --artifact it");

    world.run("build P --output out --artifact ot").exits(2).stderr_has("no artifact `ot`");
    world.run("build P --output out --optimize 4").exits(2).stderr_has("0, 1, 2 or 3");
    world.write("P/out/it/notes.txt", "mine");
    build().exits(2).stderr_has("notes.txt is not jlkiln's").stderr_lacks("Building");
    world.sh("rm P/out/it/notes.txt");

    let built = build().exits(0).stderr_has("Time").stderr_has("Size");
    let start = built.stdout.split_once("Start: ").unwrap().1;
    assert_eq!(world.sh(start), "first\n");
    assert_eq!(
        world.sh("ls P P/out; ls home | grep -e keys -e stores || true"),
        "P:\nProject.toml\njlkiln.toml\nout\nsrc\n\nP/out:\nit\n"
    );
    // The image lies in the project, and is not taken for one of its files.
    build().exits(0).stderr_lacks("Building");
    world.sh("cd P && git init -q && git add Project.toml src && git commit -qm first");
    build().exits(0).stderr_lacks("Building");
    world.write("P/out/it/bin/results.csv", "mine");
    build().exits(2).stderr_has("results.csv is not jlkiln's");
    world.sh("rm -r P/.git P/out/it/bin/results.csv");

    world.edit("P/jlkiln.toml", "name = 'it'", "name = 'it'\nexpect = 'second'");
    let failed = build().exits(1).stdout_has("unexpected-output");
    let log = failed.stdout.lines().find_map(|line| line.strip_prefix("Log: ")).unwrap();
    assert!(world.read(log).contains("first"));
    assert_eq!(world.sh(start), "first\n");

    world.config("P", "", &format!("{app}\n[[artifact]]\nname = 'other'\n{app}"));
    for (name, cells) in [("it", 1), ("other", 2)] {
        let report =
            world.run(&format!("run P --store store --artifact {name} --json")).exits(0).json();
        assert_eq!(
            (report["builds"].as_array().unwrap().len(), &report["builds"][0]["artifact"]),
            (1, &json!(name))
        );
        let table = world.run(&format!("status {STORE}")).exits(0).stdout;
        assert_eq!(
            (table.matches("✓ pass").count(), table.contains("untested")),
            (cells, false),
            "{table}"
        );
    }
}

/// The package `P`, which depends on `Maths`.
fn project_with_dependency(world: &World, options: &str) {
    world.package("P", "using Maths\nanswer() = Maths.double(21)");
    let tables = format!("[deps]\nMaths = '{MATHS}'\n[sources]\nMaths = {{ path = '../Maths' }}\n");
    world.write("P/Project.toml", world.read("P/Project.toml") + &tables);
    world.write(
        "Maths/Project.toml",
        format!("name = 'Maths'\nuuid = '{MATHS}'\nversion = '1.0.0'"),
    );
    world.write("Maths/src/Maths.jl", "module Maths\ndouble(x) = x + x\nend");
    world.config("P", "", &format!("kind = 'sysimage'\npackages = 'dependencies'\n{options}"));
}

#[test]
fn an_image_of_the_dependencies_has_what_was_traced_and_outlasts_an_edit() {
    let world = World::new();
    let traced = "workload = ['first.jl', 'second.jl']\nstatements = 'seen.jl'\nexpect = '42'";
    project_with_dependency(&world, &format!("{traced}\ninteractive = false\n{QUICK}"));
    world.write("P/first.jl", "using P\nprint(P.answer())\nexit(0)");
    world.write("P/second.jl", "using Maths\ninvokelatest(Maths.double, 1.5f0)");
    world.write("P/seen.jl", "using Maths");
    world.run("build P --output out").exits(2).stderr_has("has no `precompile` statement");
    let statement = "#= 1.2 ms =# precompile(Tuple{typeof(Maths.double), Int8})\r\n";
    let utf16 = "\u{feff}".encode_utf16().chain(statement.encode_utf16());
    world.write("P/seen.jl", Vec::from_iter(utf16.flat_map(u16::to_le_bytes)));

    let built =
        world.run("build P --output out --json").exits(0).stderr_has(" of ").stderr_has(": Maths");
    let words: Vec<String> =
        serde_json::from_value(built.json()["images"][0]["command"].clone()).unwrap();
    let mut julia = Command::new(&words[0]);
    julia.args(&words[1..]).env("JULIA_DEPOT_PATH", world.path("user-depot"));
    let loaded = "print(filter(in((\"P\", \"Maths\", \"Test\")), sort([id.name for id in keys(Base.loaded_modules)])))";
    assert_eq!(Ran::of(julia.args(["-e", loaded])).exits(0).stdout, r#"["Maths", "Test"]"#);

    world.run("run P --store store").exits(0).stderr_lacks("Building");
    world.run(&format!("fetch it {STORE}")).exits(0);
    world.edit("P/src/P.jl", "21", "22");
    // `Pkg.test` names its environment in this way, and activates none.
    let mut as_in_tests = world.command("home", "exec it -- --compiled-modules=no -e");
    as_in_tests.arg("using P; print(P.answer())").env("JULIA_LOAD_PATH", "@:P");
    Ran::of(&mut as_in_tests).exits(0).stdout_has("44");
    let script = "using P, Maths\nprint(P.answer())\nforeach(x -> invokelatest(Maths.double, x), Any[1f0, Int8(1), 1.0])\nexit(7)";
    world.write("script.jl", script);
    let record =
        || world.run("exec it --record new.jl -- --project=P --compiled-modules=no script.jl");
    record().exits(7).stdout_has("44").stderr_lacks("stale");
    let recorded = world.read("new.jl");
    let doubles: Vec<&str> =
        recorded.lines().filter(|line| line.contains("Maths.double")).collect();
    assert_eq!(doubles, ["precompile(Tuple{typeof(Maths.double), Float64})"]);
    record().exits(7).stderr_has("0 new statements");
    world.run("exec it --record script.jl -- -e 1").exits(2).stderr_has("other text");
    assert_eq!((world.read("new.jl"), world.read("script.jl")), (recorded, script.into()));

    let dry = world.run("clean --dry-run --json").exits(0).json();
    let caches = &holding(&dry, "precompile caches")["freed"];
    assert!(caches.as_u64().unwrap() > 0, "{dry:#}");
    let cleaned = world.run("clean --json").exits(0).json();
    assert_eq!(&holding(&cleaned, "precompile caches")["freed"], caches);
    assert_eq!(world.run("clean --json").json()["freed"], 0);
    world.run("exec it --offline -- -e 1").exits(0);
}

#[test]
fn with_no_workload_an_edit_changes_no_input_of_an_image_of_the_dependencies() {
    let world = World::new();
    project_with_dependency(&world, "");
    let order = || world.run("stage P --staging staging --json").exits(0).json()["order"].clone();
    let before = order();
    world.edit("P/src/P.jl", "21", "22");
    assert_eq!(order(), before);
    world.edit("Maths/src/Maths.jl", "x + x", "2x");
    assert_ne!(order(), before);
}

#[test]
fn clean_frees_a_julia_only_once_no_image_and_no_job_can_need_it() {
    let world = World::new();
    let pin = |runtime: char| {
        let runtime = runtime.to_string().repeat(64);
        json!({ "version": "1.12.5", "platform": "x86_64-linux-gnu", "source": "official", "runtime": runtime })
    };
    for runtime in ['a', 'b'] {
        world
            .write(&format!("bare/toolchains/{runtime}/jlkiln-pin.json"), pin(runtime).to_string());
    }
    world.write("bare/toolchains/mine/notes.txt", "");
    let bundle = json!({
        "format": 2, "name": "it", "kind": "sysimage", "trim": false, "julia": pin('a'), "roots": [], "build_root": "/",
    });
    world.write("out/it/jlkiln-bundle.json", bundle.to_string());
    world.write("bare/outputs-v1/0123456789abcdef", world.path("out/it").to_str().unwrap());
    let left_after = |line: &str| {
        world.run_as("bare", line).exits(0);
        world.sh("cd bare/toolchains && echo */")
    };

    let job = jlkiln_dist::files::Scratch::new(&world.path("bare/tmp")).unwrap();
    assert_eq!(left_after("clean"), "a/ b/ mine/\n");
    drop(job);
    assert_eq!(left_after("clean --dry-run"), "a/ b/ mine/\n");
    assert_eq!(left_after("clean"), "a/ mine/\n");
    world.sh("rm -r out");
    assert_eq!(left_after("clean"), "mine/\n");
}
