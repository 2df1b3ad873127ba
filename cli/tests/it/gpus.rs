//! GPU cells and GPU workloads, on a machine whose driver is a stand-in.

use std::process::Command;

use jlkiln_testkit::nats::NatsServer;
use serde_json::{Value, json};

use crate::harness::{QUICK, Ran, STORE, World, verdict};
use crate::registry::Registry;
use crate::shell_app;

pub fn install_driver(world: &World) {
    world.copy("cli/tests/fixtures/gpu");
    world.sh("mkdir driver && cc -w -shared -fPIC -Wl,-soname,libcuda.so.1 gpu/driver.c -o driver/libcuda.so.1");
    world.sh("cc -w -shared -fPIC gpu/driver.c -o driver/libnvidia-ml.so.1");
}

pub fn with_gpu(world: &World, mut command: Command) -> Command {
    command.env("LD_LIBRARY_PATH", world.path("driver")).env_remove("CUDA_VISIBLE_DEVICES");
    command
}

fn without_gpu(mut command: Command) -> Command {
    command.env("CUDA_VISIBLE_DEVICES", "");
    command
}

#[test]
fn a_gpu_cell_passes_only_if_a_kernel_was_launched() {
    let world = shell_app::published("", "");
    install_driver(&world);
    world.sh("mkdir P/test && cc -w gpu/launch.c driver/libcuda.so.1 -o P/test/launch");
    let check = |script: &str, isolation: &str| {
        shell_app::write_project(&world, "driver = 580", script);
        // A check gets the files that its arguments name.
        world.edit("P/jlkiln.toml", "\"]", "\", 'test']");
        let mut run = with_gpu(&world, world.command("home", "run P --store store --json"));
        let checks = Ran::of(run.env("JLKILN_ISOLATION", isolation)).json()["checks"].clone();
        format!("{} {}", verdict(&checks), checks[0]["observed"]["kernel_launches"])
    };
    assert_eq!(check("test/launch", "bubblewrap"), "fail gpu-not-used 0");
    assert_eq!(check("test/launch refused", "bubblewrap"), "fail gpu-not-used 0");
    assert_eq!(check("test/launch linked; exit 1", "bubblewrap"), "fail smoke-test-failed 1");
    assert_eq!(check("test/launch runtime runtime", "environment"), "pass 2");
    let all = "test/launch linked dlsym refused runtime & test/launch linked linked; wait";
    assert_eq!(check(all, "bubblewrap"), "pass 5");
    assert!(world.sh("cat store/cells/*driver-580.html").contains("it launched 5 kernels"));
}

#[test]
fn a_crash_at_start_up_fails_on_a_builder_with_no_gpu() {
    let world = World::new();
    let crash =
        "__init__() = Base.JLOptions().startupfile == 0 ? unsafe_store!(Ptr{Int}(8), 1) : nothing";
    world.locked_package(&format!("{crash}\njulia_main()::Cint = 0"));
    world.config("P", "driver = 580", &format!("kind = 'app'\ntrim = true\n{QUICK}"));
    let ran = Ran::of(&mut without_gpu(world.command("home", "run P --store store --json")));
    assert_eq!(verdict(&ran.exits(1).stderr_has("s start").json()["checks"]), "fail runtime-crash");
    assert!(!world.path("store/archives").exists());
}

/// Stand-ins for CUDA.jl 5.9 and 6.0, a driver JLL that starts itself, and a runtime JLL.
fn cuda_registry(world: &World) -> Registry<'_> {
    let mut registry = Registry::new(world);
    let toolkit = |version: &str| {
        format!(
            "[[CUDA_Runtime]]\narch = 'powerpc64le'\nos = 'linux'\ncuda = '{version}'\ngit-tree-sha1 = '{:040}'\n",
            1
        )
    };
    let artifacts = toolkit("12.6") + &toolkit("12.9");
    registry.add("CUDA_Runtime_jll", "0.19.2+0", &[], &[("Artifacts.toml", &artifacts)]);
    registry.add(
        "CUDA_Driver_jll",
        "13.0.2+0",
        &[],
        &[("src/more.jl", &world.read("gpu/driver_jll.jl"))],
    );
    for version in ["5.9.6", "6.0.0"] {
        let jlls = ["CUDA_Driver_jll", "CUDA_Runtime_jll"];
        registry.add("CUDA", version, &jlls, &[("src/more.jl", &world.read("gpu/cuda.jl"))]);
    }
    registry
}

fn warning<'a>(report: &'a Value, cause: &str) -> &'a str {
    let mut findings = report["builds"][0]["findings"].as_array().unwrap().iter();
    findings.find(|it| it["cause"] == cause).map_or("", |it| it["message"].as_str().unwrap())
}

#[test]
fn a_package_with_its_back_end_in_an_extension_goes_from_init_to_exec() {
    let world = World::new();
    install_driver(&world);
    let registry = cuda_registry(&world);
    // Otherwise `init` would put its workflow in the checkout that the tests run in.
    world.sh("mv gpu/Solver . && git init -q Solver");
    world.config("Solver", "", "kind = 'app'");
    world.run("plan Solver").exits(0).stderr_has("CUDA is a weak dependency");
    world.sh("rm Solver/jlkiln.toml");
    Ran::of(&mut without_gpu(world.command("home", "init Solver --no-lock"))).exits(0);
    world.edit("Solver/jlkiln.toml", "\"1.12\"", "\"1.12.5\"");
    world.edit(
        "Solver/jlkiln.toml",
        "\nworkload_gpu = true",
        &format!("\nworkload_gpu = true\n{QUICK}"),
    );
    let run = || {
        let mut command = without_gpu(registry.command("home", "run Solver --store store --json"));
        Ran::of(&mut command).exits(0).json()
    };

    let report = run();
    assert_eq!(verdict(&report["checks"]), "untested");
    assert!(warning(&report, "workload-without-gpu").contains("No earlier trace"));
    assert!(warning(&report, "self-respawning-init").contains("Repaired"));
    assert!(warning(&report, "artifact-missing").contains("`unused`"));
    assert!(world.read("Solver/jlkiln.lock").contains("version = \"5.9.6\""));
    assert_eq!(run()["builds"][0]["cached"], true);

    let user = |line: &str| Ran::of(&mut with_gpu(&world, world.command("user", line)));
    let compiles_solve = || {
        let mut julia = with_gpu(&world, Command::new("sh"));
        let line =
            "user/installs/*/$0/bin/julia --trace-compile=stderr -e 'JlkilnRuntime.run_app()' x";
        let archive =
            user(&format!("fetch Solver {STORE} --allow-untested --json")).json()["path"].clone();
        let folder = archive.as_str().unwrap().rsplit('/').next().unwrap().to_owned();
        let ran = Ran::of(julia.args(["-c", line, &folder]).current_dir(world.path("")));
        ran.exits(0).stdout_has("solved").stderr.contains("Solver.solve")
    };
    user(&format!("fetch Solver {STORE}")).exits(1).stderr_has("--allow-untested");
    assert!(compiles_solve());

    world.edit("Solver/jlkiln.toml", "\nworkload_gpu", "\nlazy_artifacts = false\nworkload_gpu");
    let report = through_agents(&world, &registry);
    assert_eq!(verdict(&report["checks"]), "pass", "{report:#}");
    assert_eq!(report["checks"][0]["observed"]["kernel_launches"], 3);
    assert_eq!(warning(&report, "workload-without-gpu"), "");
    assert_eq!(warning(&report, "artifact-missing"), "");
    let kernels = json!({ "launched": 1, "shipped": 0, "capabilities": [] });
    assert_eq!(report["builds"][0]["kernels"], kernels);
    assert!(warning(&report, "kernels-not-shipped").contains("this version of CUDA.jl"));
    assert!(world.sh("cat store/cells/*.html").contains("1 launched, 0 shipped"));
    let mut fetch =
        without_gpu(world.command("other", &format!("fetch Solver {STORE} --cuda 13.0")));
    Ran::of(&mut fetch).exits(1).stderr_has("this machine has no NVIDIA GPU");
    user(&format!("exec Solver {STORE}")).exits(0).stdout_has("solved");

    world.run("gc --store store").exits(0);
    world.edit("Solver/src/Solver.jl", "module Solver", "module Solver # edited");
    assert!(warning(&run(), "workload-without-gpu").contains("on Stand-in for an earlier build"));
    assert!(!compiles_solve());
    world.run(&format!("verify {STORE}")).exits(0);

    world.edit("Solver/jlkiln.toml", "[\"12.9\"]", "[\"12.8\"]");
    registry.run("home", "lock Solver").exits(0);
    world.run("audit Solver").exits(1).stdout_has("has no toolkit 12.8. It has 12.6, 12.9.");
}

/// Two agents could build, and only one has a GPU.
fn through_agents(world: &World, registry: &Registry<'_>) -> Value {
    let nats = NatsServer::new();
    let [plain, _gpu] = [("plain", false), ("gpu", true)].map(|(name, has_gpu)| {
        world.write(&format!("{name}.toml"), nats.agent_config(name, "staging", ""));
        let command = registry.command("home", &format!("agent --config {name}.toml"));
        let mut command = if has_gpu { with_gpu(world, command) } else { without_gpu(command) };
        let mut agent = world.start(name, &mut command);
        agent.wait_for("Ready");
        agent
    });
    let stores = "--staging staging --store store --json";
    let submitted = registry.run("home", &format!("submit Solver {stores} {}", nats.arguments()));
    assert!(!plain.log().contains("Building"));
    let order = submitted.exits(0).json()["order"].as_str().unwrap().to_owned();
    world.run(&format!("publish Solver --order {order} {stores}")).exits(0).json()
}

#[test]
#[ignore = "needs a GPU, and JLKILN_TEST_CUDA_DEPOT: a depot with a registry, CUDACore 6 and toolkit 13.0"]
fn real_kernels_are_shipped_until_their_code_changes() {
    let depot = std::env::var("JLKILN_TEST_CUDA_DEPOT").expect("JLKILN_TEST_CUDA_DEPOT is set");
    let world = World::new();
    world.copy("cli/tests/fixtures/Waves");
    let scripts = "workload = 'workload.jl'\nworkload_gpu = true\nsmoke = 'test/smoke.jl'";
    let options =
        format!("kind = 'sysimage'\ninteractive = false\ncpu_target = 'generic'\n{scripts}");
    world.config("Waves", "cuda = '13.0'", &options);
    let mut run = world.command("home", "run Waves --store store --require-all --verbose");
    Ran::of(run.env("JULIA_DEPOT_PATH", &depot)).exits(0).stderr_has("3 launched, 3 shipped");
    let page = world.sh("cat store/cells/*.html");
    assert_eq!(page.matches("(not run)").count(), 6, "all but this machine's GPU");

    let mut again = world.command("auditor", &format!("reproduce it {STORE} --json"));
    let report = Ran::of(again.env("JULIA_DEPOT_PATH", depot)).exits(0).json();
    assert_eq!(report["identical"], true, "{report:#}");
}
