//! The commands that need no Julia, and wrong input to those that do.

use crate::harness::{Ran, World};

#[test]
fn plan_needs_no_julia_and_reads_a_config_however_it_was_saved() {
    let world = World::new();
    let text = "[matrix]\nos = ['Ubuntu-24.04', 'debian-12']\njulia = [1.10]\ncuda = [12.9, 13.0]\ndriver = [550, 580]\n[[artifact]]\nname = 'a'\nkind = 'App'\n";
    let plan = |bytes: Vec<u8>| {
        world.write("jlkiln.toml", bytes);
        Ran::of(world.command("bare", "plan --json").env("PATH", "")).exits(0).json()
    };
    let clean = plan(text.into());
    assert_eq!(
        ["builds", "checks", "skipped"].map(|list| clean[list].as_array().unwrap().len()),
        [2, 6, 2]
    );
    assert_eq!(clean["skipped"][0]["reason"], "CUDA 13.0 needs driver 580 or later, not 550");
    assert_eq!(
        (&clean["builds"][0]["julia"], &clean["builds"][0]["os"]),
        (&"1.10".into(), &"debian-12".into())
    );
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(plan(windows.encode_utf16().flat_map(u16::to_le_bytes).collect()), clean);
    assert_eq!(plan(windows.into()), clean);
    assert!(!world.path("bare").exists(), "planning writes nothing");
}

#[test]
fn with_no_config_the_plan_is_one_sysimage_for_this_machine() {
    let world = World::new();
    world.package("MySolver", "");
    let plan = world.run("plan MySolver --json").json();
    assert_eq!(
        (&plan["builds"][0]["artifact"], &plan["builds"][0]["kind"]),
        (&"mysolver".into(), &"sysimage".into())
    );
    assert_eq!(plan["checks"][0]["os"], world.os());
}

#[test]
fn a_misspelling_exits_2_and_points_at_its_line() {
    let world = World::new();
    world.package("P", "");
    world.write("P/precompile.jl", "");
    for (artifact, place, hint) in [
        ("kind = 'sysimage'\nworkloda = 'x'", "jlkiln.toml:7:1", "Did you mean `workload`?"),
        ("kind = 'sysimag'", "jlkiln.toml:6:8", "Did you mean `sysimage`?"),
        (
            "kind = 'app'\nallow = ['host-libary']",
            "jlkiln.toml:7:10",
            "Did you mean `host-library`?",
        ),
        (
            "kind = 'sysimage'\nworkload = 'precompil.jl'",
            "jlkiln.toml:7:12",
            "Did you mean `precompile.jl`?",
        ),
    ] {
        world.config("P", "", artifact);
        world.run("run P").exits(2).stderr_has(place).stderr_has(hint);
    }
    assert_eq!(
        world.run("run nowhere --json").exits(2).stdout_has("no Project.toml").json()["exit_code"],
        2
    );
    world.write("P/jlkiln.toml", "#".repeat(5 << 20));
    world.run("plan P").exits(2).stderr_has("larger than the limit");
}

#[test]
fn audit_reads_the_manifest_and_run_does_so_first() {
    let world = World::new();
    world.package("App", "");
    world.edit(
        "App/Project.toml",
        "version = '0.1.0'",
        "[deps]\nCUDA_Driver_jll = '4ee394cb-3365-5eb0-8335-949819d2adfc'",
    );
    world.write("App/Manifest.toml", "manifest_format = '2.0'\n[[deps.CUDA_Driver_jll]]\nuuid = '4ee394cb-3365-5eb0-8335-949819d2adfc'\npath = '../jll'\nversion = '13.1.0+2'");
    world.write(
        "jll/Project.toml",
        "name = 'CUDA_Driver_jll'\nuuid = '4ee394cb-3365-5eb0-8335-949819d2adfc'\nversion = '13.1.0+2'",
    );
    world.config("App", "", "kind = 'app'");
    world.run("audit App").exits(0).stdout_has("Repaired");
    // The user's own setting wins over the repair.
    world.write("App/LocalPreferences.toml", "[CUDA_Driver_jll]\ncompat = 'true'");
    assert_eq!(
        world.run("audit App --json").exits(1).json()["findings"][0]["cause"],
        "self-respawning-init"
    );
    let run = world.run("run App --json").exits(1);
    assert_eq!(crate::harness::verdict(&run.json()["builds"]), "fail self-respawning-init");
    assert!(!run.stderr.contains("Building"));
    world.edit("App/Manifest.toml", "+2", "+3");
    world.write("App/LocalPreferences.toml", "[CUDA_Runtime_jll]\nversion = '12.9'");
    assert_eq!(
        world.run("audit App --json").exits(0).json()["findings"][0]["cause"],
        "preference-ignored"
    );
}

#[test]
fn diagnose_names_the_cause_or_says_unknown_and_shows_no_secret() {
    let world = World::new();
    world.write(
        "a.log",
        "ERROR: failed process: Process(setenv(`julia`,[\"MY_TOKEN=hunter2hunter2\"]), ProcessSignaled(9))\n",
    );
    let ran = Ran::of(
        world
            .command("home", "diagnose - --json")
            .stdin(std::fs::File::open(world.path("a.log")).unwrap()),
    )
    .exits(1);
    assert_eq!(ran.json()["findings"][0]["cause"], "out-of-memory");
    assert!(!ran.stdout.contains("hunter2"));
    world.write("b.log", "something else went wrong\n");
    world.run("diagnose b.log").exits(0).stdout_has("unknown");
    world.write("b.log", "ERROR: LoadError: no login with MY_TOKEN=hunter2hunter2\n");
    let ran = world.run("diagnose b.log").exits(1).stdout_has("error[unknown]: no login");
    assert!(!ran.stdout.contains("hunter2"));
    world.run("diagnose c.log").exits(2).stderr_has("c.log");
}

#[test]
fn keygen_overwrites_nothing_and_a_private_key_is_no_public_one() {
    let world = World::new();
    world.run("keygen a.key").exits(0);
    let key = world.read("a.key");
    world.run("keygen a.key").exits(2).stderr_has("exists already");
    assert_eq!((world.read("a.key"), world.sh("stat -c %a a.key")), (key, "600\n".into()));
    world.run("status --store s --key a.key").exits(2).stderr_has("this is a private key");
}

#[test]
fn completions_cover_the_commands() {
    World::new().run("completions bash").exits(0).stdout_has("--require-all");
}

#[test]
fn the_manifest_is_the_one_that_julia_would_use() {
    let world = World::new();
    world.write("top/me/App/Project.toml", "");
    world.write("top/Project.toml", "[workspace]\nprojects = ['me/App']");
    for file in ["top/Manifest.toml", "top/me/App/Manifest.toml", "top/me/App/Manifest-v1.10.toml"]
    {
        world.write(file, "not a manifest");
    }
    for (julia, home, file) in [
        ("1.12.5", "top", "top/Manifest.toml"),
        ("1.10.8", "top/me", "App/Manifest-v1.10.toml"),
        ("1.10.4", "top/me", "App/Manifest.toml"),
    ] {
        world.config("top/me/App", &format!("julia = '{julia}'"), "kind = 'app'");
        Ran::of(world.command("home", "audit top/me/App").env("HOME", world.path(home)))
            .exits(2)
            .stderr_has(file);
    }
}

#[test]
fn the_schema_in_the_manual_is_current_and_has_every_key() {
    let schema = World::new().run("schema").exits(0);
    let stored =
        std::fs::read_to_string(jlkiln_testkit::repository().join("docs/jlkiln.schema.json"))
            .unwrap();
    assert!(schema.stdout == stored, "run `cargo xtask docs`");
    let manual =
        std::fs::read_to_string(jlkiln_testkit::repository().join("docs/building.md")).unwrap();
    let artifact = &schema.json()["properties"]["artifact"]["anyOf"][1];
    assert_eq!(artifact["required"], serde_json::json!(["name", "kind"]));
    for key in artifact["properties"].as_object().unwrap().keys() {
        assert!(manual.contains(&format!("`{key}`")) || key == "name", "the manual lacks `{key}`");
    }
}

#[test]
fn a_log_level_that_does_not_exist_is_refused() {
    let world = World::new();
    Ran::of(world.command("home", "schema").env("JLKILN_LOG", "loud"))
        .exits(2)
        .stderr_has("error, warn, info or debug");
}

#[test]
fn a_run_in_which_every_cell_is_unsupported_fails_and_shows_the_line_to_change() {
    let world = World::new();
    world.package("P", "");
    world.config("P", "# julia = '1.12'\njulia = '1.10'", "kind = 'app'\ntrim = true");
    for line in ["run P --store store", "run P --no-publish"] {
        world
            .run(line)
            .exits(1)
            .stderr_has("every cell is unsupported")
            .stderr_has("P/jlkiln.toml:4:1: only Julia 1.12 and 1.13 can trim");
    }
}
