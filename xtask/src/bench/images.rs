//! Benchmarks with real Julia.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use jlkiln_dist::archive::{self, Content, Listing};
use jlkiln_dist::store::Store;
use jlkiln_dist::{files, install};
use jlkiln_matrix::os::Platform;
use jlkiln_supervise::{Cancel, Limits};
use jlkiln_testkit::repository;
use serde_json::Value;

use super::measure::{Bench, median, once, timed, typical};

const STORE: &str = "--store store --key home/keys/jlkiln.pub";

fn json(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_slice(&command.arg("--json").output()?.stdout)?)
}

/// The prefix of Julia 1.12, which is installed if need be.
fn julia(bench: &Bench) -> Result<PathBuf> {
    bench.write("julia/Project.toml", "")?;
    bench.write("julia/jlkiln.toml", "[matrix]\njulia = ['1.12']\n[[artifact]]\nname = 'a'\nkind = 'sysimage'\n")?;
    let version = json(&mut bench.jlkiln("home", "lock julia"))?["julia"][0]["version"].clone();
    let report = json(&mut bench.jlkiln("home", "doctor"))?;
    let found = report["julia"].as_array().and_then(|all| all.iter().find(|julia| julia["pin"]["version"] == version));
    Ok(found.and_then(|julia| julia["path"].as_str()).context("no Julia was installed")?.into())
}

pub fn run(bench: &Bench) -> Result<()> {
    julia(bench)?;
    once(&mut bench.shell(&format!("cp -r '{}' hello", repository().join("examples/hello").display())))?;
    let first = once(&mut bench.jlkiln("home", "run hello --store store"))?;
    let fetch = once(&mut bench.jlkiln("user", &format!("fetch hello {STORE}")))?;
    println!(
        "  a trimmed app: {:.1} s. jlkiln held {:.0} MB in run, {:.0} MB in fetch",
        first.seconds, first.megabytes, fetch.megabytes
    );
    bench.write("hello/README.md", "New words.")?;
    println!(
        "  only the README changed: {:.2} s (target: under 3 s)",
        typical(5, &mut bench.jlkiln("home", "run hello --store store"))?
    );
    let check = |isolation: &str| {
        median(5, || {
            let report =
                json(bench.jlkiln("home", "run hello --store store --recheck").env("JLKILN_ISOLATION", isolation))?;
            report["checks"][0]["seconds"].as_f64().context("no check ran")
        })
    };
    println!(
        "  a check: {:.2} s with bubblewrap, {:.2} s without (target: under 1 s more)",
        check("bubblewrap")?,
        check("environment")?
    );
    Ok(())
}

pub fn supervision(_: &Bench) -> Result<()> {
    let processor_seconds = || {
        // SAFETY: `getrusage` fills the struct that it is given, for which all zeroes are valid.
        let usage = unsafe {
            let mut usage = std::mem::zeroed::<libc::rusage>();
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            usage
        };
        [usage.ru_utime, usage.ru_stime].iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum::<f64>()
    };
    let mut tree = Command::new("sh");
    tree.args(["-c", "for i in 1 2 3 4; do sleep 20 & done; wait"]);
    let before = processor_seconds();
    jlkiln_supervise::run(
        tree,
        &Limits::generous(Duration::from_secs(60)),
        &Cancel::default(),
        &mut (Vec::new(), Vec::new()),
    )?;
    println!(
        "  five processes for 20 s: {:.2}% of a core (target: under 2%)",
        100.0 * (processor_seconds() - before) / 20.0
    );
    Ok(())
}

/// Packs and installs Julia's own system image.
pub fn archives(bench: &Bench) -> Result<()> {
    std::fs::copy(julia(bench)?.join("lib/julia/sys.so"), bench.path("sys.so"))?;
    let listing = Listing::from([("sys.so".into(), Content::File(bench.path("sys.so")))]);
    let ours = median(3, || timed(|| archive::pack(&listing, &bench.path("ours.tar.gz"))))?;
    let theirs = typical(3, &mut bench.shell("tar czf theirs.tar.gz sys.so"))?;
    let packed = archive::pack(&listing, &bench.path("ours.tar.gz"))?;
    let growth = 100.0 * (packed.blob.size as f64 / std::fs::metadata(bench.path("theirs.tar.gz"))?.len() as f64 - 1.0);
    println!("  pack: {ours:.2} s, {:.2}× tar czf, {growth:+.1}% in size (target: 0.35×, +10%)", ours / theirs);
    let store = Store::folder(&bench.path(""))?;
    let ours = median(5, || {
        files::remove_tree(&bench.path("install"))?;
        timed(|| {
            install::unpack_verified(
                &store,
                "ours.tar.gz",
                &packed,
                &bench.path("downloads"),
                &bench.path("install"),
                &|_| {},
            )
        })
    })?;
    let theirs = median(5, || {
        files::remove_tree(&bench.path("out"))?;
        Ok(once(&mut bench.shell("mkdir out && sha256sum theirs.tar.gz && tar xzf theirs.tar.gz -C out"))?.seconds)
    })?;
    println!("  verify and install: {ours:.2} s, {:.2}× sha256sum and tar xzf (target: 0.6×)", ours / theirs);
    Ok(())
}

fn named(variable: &str, what: &str) -> Result<PathBuf> {
    let path = std::env::var_os(variable).with_context(|| format!("set {variable} to {what}"))?;
    Ok(Path::new(&path).canonicalize()?)
}

fn subject() -> Result<PathBuf> {
    named(
        "BENCH_PROJECT",
        "a project with a manifest, a work.jl, and a jlkiln.toml whose sysimage `bench` has that workload",
    )
}

pub fn sysimage(bench: &Bench) -> Result<()> {
    let (project, julia) = (subject()?, julia(bench)?.join("bin/julia"));
    let build = once(bench.jlkiln("home", "run --store store").arg(&project))?;
    let peak = json(bench.jlkiln("home", "run --store store").arg(&project))?["builds"][0]["peak_memory"]
        .as_f64()
        .unwrap_or(f64::NAN);
    let fetch = once(&mut bench.jlkiln("user", &format!("fetch bench {STORE}")))?;
    println!("  run: {:.0} s, Julia's peak {:.1} GB", build.seconds, peak / 1e9);
    println!(
        "  jlkiln held {:.0} MB in run, {:.0} MB in fetch (target: under 150 MB)",
        build.megabytes, fetch.megabytes
    );
    let install = json(&mut bench.jlkiln("user", &format!("fetch bench {STORE}")))?["path"]
        .as_str()
        .map(PathBuf::from)
        .context("no path")?;
    let script = project.join("work.jl");
    let direct = typical(31, Command::new(&julia).arg("-J").arg(install.join("lib/julia/sys.so")).arg(&script))?;
    let through_exec = typical(31, bench.jlkiln("user", "exec bench --").arg(&script))?;
    let mut stock = Command::new(&julia);
    stock
        .arg(&script)
        .env("JULIA_PROJECT", &project)
        .env("JULIA_DEPOT_PATH", format!("{}:", bench.path("depot").display()));
    println!(
        "  work.jl: {direct:.3} s with the image, {:.3} s with stock Julia and warm caches",
        typical(11, &mut stock)?
    );
    println!("  exec adds {:.1} ms (target: under 20 ms)", 1e3 * (through_exec - direct));
    Ok(())
}

/// The baseline for [`sysimage`]: the same packages, workload and CPU target.
pub fn package_compiler(bench: &Bench) -> Result<()> {
    let (project, julia) = (subject()?, julia(bench)?.join("bin/julia"));
    let tool = named("BENCH_PACKAGECOMPILER", "an environment that has PackageCompiler")?;
    bench.write(
        "depot/registries/Empty/Registry.toml",
        "name = 'Empty'\nuuid = '00000000-0000-4000-8000-000000000001'\n[packages]\n",
    )?;
    let with_tool = |code: &str| {
        let mut command = Command::new(&julia);
        command.arg(format!("--project={}", tool.display())).args(["-e", code]).env("JULIA_PKG_OFFLINE", "true");
        command.env("JULIA_DEPOT_PATH", format!("{}:", bench.path("depot").display()));
        command
    };
    once(&mut with_tool("using PackageCompiler"))?;
    let create = "using PackageCompiler; create_sysimage(; project = ARGS[1], sysimage_path = ARGS[2], \
                  precompile_execution_file = ARGS[3], cpu_target = ARGS[4])";
    let (image, script) = (bench.path("theirs.so"), project.join("work.jl"));
    let build =
        once(with_tool(create).args([&project, &image, &script]).arg(Platform::LinuxX64.portable_cpu_target()))?;
    let start = typical(31, Command::new(&julia).arg("-J").arg(&image).arg(&script).env("JULIA_PROJECT", &project))?;
    println!("  create_sysimage: {:.0} s. work.jl with its image: {start:.3} s", build.seconds);
    Ok(())
}
