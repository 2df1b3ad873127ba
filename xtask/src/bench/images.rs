//! Benchmarks with real Julia.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use jlkiln_dist::archive::{self, Content, Listing};
use jlkiln_dist::client::install;
use jlkiln_dist::files;
use jlkiln_dist::store::Store;
use jlkiln_supervise::{Cancel, Limits};
use jlkiln_testkit::repository;
use serde_json::Value;

use super::measure::{Bench, median, once, processor_seconds, timed, typical};

pub const STORE: &str = "--store store --key home/keys/jlkiln.pub";

pub fn json(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_slice(&command.arg("--json").output()?.stdout)?)
}

/// The prefix of Julia 1.12, which is installed if need be.
pub fn julia(bench: &Bench) -> Result<PathBuf> {
    bench.write("julia/Project.toml", "")?;
    bench.write(
        "julia/jlkiln.toml",
        "[matrix]\njulia = ['1.12']\n[[artifact]]\nname = 'a'\nkind = 'sysimage'\n",
    )?;
    let version = json(&mut bench.jlkiln("home", "lock julia"))?["julia"][0]["version"].clone();
    let report = json(&mut bench.jlkiln("home", "doctor"))?;
    let found = report["julia"]
        .as_array()
        .and_then(|all| all.iter().find(|julia| julia["pin"]["version"] == version));
    Ok(found.and_then(|julia| julia["path"].as_str()).context("no Julia was installed")?.into())
}

/// What a run costs besides its build.
pub fn run(bench: &Bench) -> Result<()> {
    julia(bench)?;
    files::copy_tree(&repository().join("examples/hello"), &bench.path("hello"))?;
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
            let report = json(
                bench
                    .jlkiln("home", "run hello --store store --recheck")
                    .env("JLKILN_ISOLATION", isolation),
            )?;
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
    let mut tree = Command::new("sh");
    tree.args(["-c", "for i in 1 2 3 4; do sleep 20 & done; wait"]);
    let before = processor_seconds(libc::RUSAGE_SELF);
    jlkiln_supervise::run(
        tree,
        &Limits::generous(Duration::from_secs(60)),
        &Cancel::default(),
        &mut (Vec::new(), Vec::new()),
    )?;
    println!(
        "  five processes for 20 s: {:.2}% of a core (target: under 2%)",
        100.0 * (processor_seconds(libc::RUSAGE_SELF) - before) / 20.0
    );
    Ok(())
}

/// Packs and installs Julia's own system image.
pub fn archives(bench: &Bench) -> Result<()> {
    std::fs::copy(julia(bench)?.join("lib/julia/sys.so"), bench.path("sys.so"))?;
    let listing = Listing::from([("sys.so".into(), Content::File(bench.path("sys.so")))]);
    let ours = median(3, || {
        timed(|| archive::pack(archive::Effort::Usual, &listing, &bench.path("ours.tar.gz")))
    })?;
    let theirs = typical(3, &mut bench.shell("tar czf theirs.tar.gz sys.so"))?;
    let packed = archive::pack(archive::Effort::Usual, &listing, &bench.path("ours.tar.gz"))?;
    let growth = 100.0
        * (packed.blob.size as f64 / std::fs::metadata(bench.path("theirs.tar.gz"))?.len() as f64
            - 1.0);
    println!(
        "  pack: {ours:.2} s, {:.2}× tar czf, {growth:+.1}% in size (target: 0.35×, +10%)",
        ours / theirs
    );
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
            )
        })
    })?;
    let theirs = median(5, || {
        files::remove_tree(&bench.path("out"))?;
        Ok(once(
            &mut bench
                .shell("mkdir out && sha256sum theirs.tar.gz && tar xzf theirs.tar.gz -C out"),
        )?
        .seconds)
    })?;
    println!(
        "  verify and install: {ours:.2} s, {:.2}× sha256sum and tar xzf (target: 0.6×)",
        ours / theirs
    );
    Ok(())
}
