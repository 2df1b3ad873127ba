//! An app among the programs, libraries and variables of the machine that runs it.

use crate::harness::{Ran, STORE, World};
use crate::shell_app;

fn warnings(world: &World, isolation: &str) -> Vec<String> {
    let mut run = world.command("home", "run P --store store --json --recheck");
    let report = Ran::of(run.env("JLKILN_ISOLATION", isolation)).exits(0).json();
    let findings = report["checks"][0]["findings"].as_array().unwrap().iter();
    findings.map(|it| format!("{} {}", it["cause"], it["symbol"]).replace('"', "")).collect()
}

#[test]
fn an_app_starts_where_the_variables_name_another_julia() {
    let world = shell_app::published("", "true");
    let other = world.julia("1.10.4");
    world.sh("mkdir out broken && tar xzf store/archives/* -C out");
    Ran::of(&mut std::process::Command::new(world.path("out/bin/it")))
        .exits(1)
        .stderr_has("lacks its layers");
    world.unpack_image("out");
    world.sh("for file in out/lib/*.so* out/lib/julia/lib*; do echo > broken/${file##*/}; done");
    world.run_as("user", &format!("fetch it {STORE}")).exits(0);
    let script = "echo \"$LD_LIBRARY_PATH\"";
    for libraries in [other.join("lib"), world.path("broken")] {
        let by_hand = std::process::Command::new(world.path("out/bin/it"));
        for mut app in [by_hand, world.command("user", "exec it --")] {
            // jlkiln itself needs this one.
            world.sh("rm -f broken/libgcc_s*");
            app.arg(script)
                .env("LD_LIBRARY_PATH", &libraries)
                .env("JULIA_BINDIR", other.join("bin"));
            Ran::of(&mut app).exits(0).stdout_has(libraries.to_str().unwrap());
        }
    }
    shell_app::write_project(&world, "", "test -e \"$LD_LIBRARY_PATH/libjulia.so.1.12\"");
    assert_eq!(warnings(&world, "bubblewrap"), [""; 0], "a check tries such a machine too");
}

#[test]
fn a_program_of_the_checking_machine_is_named() {
    let world = shell_app::published("", "git --version | cat; /usr/bin/curl --version");
    assert_eq!(warnings(&world, "bubblewrap"), ["host-program curl", "host-program git"]);
    assert_eq!(warnings(&world, "unshare")[..2], ["host-program curl", "host-program git"]);
    assert!(world.sh("cat store/cells/*.html").contains("The program ran <code>git</code>"));
}

#[test]
fn a_check_that_could_reach_the_network_says_so() {
    let world = shell_app::published("", "true");
    Ran::of(
        world
            .command("home", "run P --store store --recheck")
            .env("JLKILN_ISOLATION", "environment"),
    )
    .exits(0)
    .stdout_has("network-not-blocked");
    assert!(world.sh("cat store/cells/*.html").contains("network-not-blocked"));
    world.write("P/jlkiln.toml", world.read("P/jlkiln.toml") + "network = true");
    assert_eq!(warnings(&world, "environment"), [""; 0]);
}

#[test]
fn an_app_has_the_licences_of_what_it_carries() {
    let world = shell_app::published("", "true");
    world.sh("tar xzf store/archives/* licenses");
    let notice = world.read("licenses/NOTICE.txt");
    for part in ["\nJulia\n", "\nGMP\n", "\nMPFR\n", "\nOpenBLAS"] {
        assert!(notice.contains(part), "{notice}");
    }
    assert!(!notice.contains("not known") && !notice.contains("\nLLVM\n"), "{notice}");
    assert!(world.read("licenses/LGPL-3.0-or-later.txt").contains("GNU LESSER GENERAL PUBLIC"));
    assert!(world.read("licenses/julia/LICENSE.md").contains("Jeff Bezanson"));
    assert!(world.read("licenses/libopenblas-ilp64/LICENSE").contains("The OpenBLAS Project"));
}

#[test]
fn of_an_apps_libraries_only_julias_runtime_has_debug_information() {
    let world = shell_app::published("", "true");
    world.unpack_image(".");
    let has_lines = |library: &str| {
        let listing = format!("readelf --debug-dump=rawline lib/julia/{library} 2>&1 | head");
        world.sh(&listing).contains("DWARF Version")
    };
    assert!(has_lines("libjulia-internal.so.1.12"));
    // patchelf has given the first of these a segment after its debug information.
    for library in ["libstdc++.so.6", "libgfortran.so.5"] {
        let [shipped, stock] = [world.path("lib/julia"), world.julia("1.12.5").join("lib")]
            .map(|folder| folder.join(library).metadata().unwrap().len());
        assert!(!has_lines(library) && shipped < stock / 2, "{library}: {shipped} of {stock}");
        let complaints = format!("readelf --all lib/julia/{library} 2>&1 > /dev/null");
        assert_eq!(world.sh(&complaints), "");
    }
}
