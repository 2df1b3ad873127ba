//! How soon each kind of image starts, through each way of starting it. The images are those of the
//! examples, with default settings.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use jlkiln_dist::files;
use jlkiln_testkit::repository;

use super::images::{STORE, json, julia};
use super::measure::{Bench, by_turns, once, private_megabytes};
use super::peers;

const TURNS: usize = 31;

/// Builds `example` with the table `artifact`, and returns the folder of a user's install.
fn install(bench: &Bench, example: &str, name: &str, artifact: &str) -> Result<PathBuf> {
    files::copy_tree(&repository().join("examples").join(example), &bench.path(name))?;
    let config = format!("[matrix]\njulia = '1.12'\n[[artifact]]\nname = '{name}'\n{artifact}");
    bench.write(&format!("{name}/jlkiln.toml"), &config)?;
    let cost = once(&mut bench.jlkiln("home", &format!("run {name} --store store")))?;
    let fetched = json(&mut bench.jlkiln("user", &format!("fetch {name} {STORE}")))?;
    let megabytes = fetched["downloaded"].as_f64().unwrap_or_default() / 1e6;
    println!("  {name}: built in {:.1} s, with {megabytes:.0} MB to download", cost.seconds);
    Ok(fetched["path"].as_str().context("nothing was installed")?.into())
}

fn command(program: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}

pub fn starts(bench: &Bench) -> Result<()> {
    let julia = julia(bench)?.join("bin/julia");
    let words =
        install(bench, "sysimage", "words", "kind = 'sysimage'\nworkload = 'precompile.jl'")?;
    let app = install(bench, "hello", "app", "kind = 'app'")?;
    let trimmed = install(bench, "hello", "trimmed", "kind = 'app'\ntrim = true")?;
    let library = install(bench, "library", "stats", "kind = 'library'")?;

    let stock = || command(&julia, &["--startup-file=no"]);
    let with_image = || {
        let mut julia = stock();
        julia.arg("--sysimage").arg(words.join("lib/julia/sys.so"));
        julia
    };
    let idle = |mut julia: Command| {
        julia.args(["-e", "1"]);
        julia
    };
    let mut moved = idle(with_image());
    moved.env("JLKILN_RANDOM_HEAP", "1");
    let cases = [
        ("stock Julia, with nothing loaded", idle(stock())),
        ("the sysimage, by `julia -J`", idle(with_image())),
        ("the sysimage, by `exec`", idle(bench.jlkiln("user", "exec words -- --startup-file=no"))),
        ("the sysimage, with its heap moved", moved),
        ("the app, by its own `bin`", command(&app.join("bin/app"), &[])),
        ("the app, by its launcher", command(&bench.path("user/bin/app"), &[])),
        ("the trimmed app, by its own `bin`", command(&trimmed.join("bin/trimmed"), &[])),
        (
            "the library's first call",
            command(&library.join("bin/stats"), &["stats_hypot", "3", "4"]),
        ),
    ];
    let labels = cases.each_ref().map(|(label, _)| *label);
    let times = by_turns(TURNS, cases.map(|(_, command)| command))?;
    for (label, time) in labels.iter().zip(times) {
        println!("  {label}: {:.1} ms, {:.2}× stock Julia", 1e3 * time, time / times[0]);
    }
    let [own, stock] = [private_megabytes(with_image())?, private_megabytes(stock())?];
    println!("  private memory: {own:.0} MB with the sysimage, {stock:.0} MB for stock Julia");
    Ok(())
}

/// An untrimmed app of `examples/hello`, beside those of PackageCompiler and JuliaC with their defaults.
pub fn apps(bench: &Bench) -> Result<()> {
    let package_compiler = peers::environment("PackageCompiler")?;
    let juliac = peers::environment("JuliaC")?;
    let julia = julia(bench)?.join("bin/julia");
    let own = install(bench, "hello", "app", "kind = 'app'")?;

    let project = bench.path("theirs");
    files::copy_tree(&repository().join("examples/hello"), &project)?;
    let mut build = peers::ready(bench, &julia, &package_compiler, "PackageCompiler")?;
    build.args(["-e", "using PackageCompiler; create_app(ARGS...)"]);
    peers::time("PackageCompiler", build.arg(&project).arg(bench.path("package-compiler")))?;

    bench.write("theirs/main.jl", "using Hello\n(@main)(_) = Hello.julia_main()")?;
    let mut build = peers::ready(bench, &julia, &juliac, "JuliaC")?;
    build.args(["-m", "JuliaC", "--output-exe", "Hello", "--bundle", "juliac"]);
    build.args(["--project", "theirs", "theirs/main.jl"]).current_dir(bench.path(""));
    peers::time("JuliaC", &mut build)?;

    let programs = [
        own.join("bin/app"),
        bench.path("package-compiler/bin/Hello"),
        bench.path("juliac/bin/Hello"),
    ];
    let [own, package_compiler, juliac] = by_turns(TURNS, programs.map(Command::new))?;
    println!("  the start: {:.1} ms", 1e3 * own);
    for (tool, theirs) in [("PackageCompiler", package_compiler), ("JuliaC", juliac)] {
        println!("  {:.2}× {tool}'s {:.1} ms", own / theirs, 1e3 * theirs);
    }
    Ok(())
}
