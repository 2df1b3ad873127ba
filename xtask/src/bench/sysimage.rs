//! A whole sysimage of a project that the caller names, beside stock Julia and PackageCompiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use jlkiln_matrix::config::{self, Config};
use jlkiln_matrix::os::Platform;

use super::images::{STORE, json, julia};
use super::measure::{Bench, interleaved, once};

fn named(variable: &str, what: &str) -> Result<PathBuf> {
    let path = std::env::var_os(variable).with_context(|| format!("set {variable} to {what}"))?;
    Ok(Path::new(&path).canonicalize()?)
}

struct Built {
    project: PathBuf,
    julia: PathBuf,
    image: PathBuf,
    seconds: f64,
}

impl Built {
    /// From an empty home to a published image that has passed its check.
    fn new(bench: &Bench) -> Result<Self> {
        let what = "a project with a manifest, a work.jl, and a jlkiln.toml whose sysimage `bench` has that workload";
        let (project, julia) = (named("BENCH_PROJECT", what)?, julia(bench)?.join("bin/julia"));
        let build = once(bench.jlkiln("home", "run --store store").arg(&project))?;
        let report = json(bench.jlkiln("home", "run --store store").arg(&project))?;
        let peak = report["builds"][0]["peak_memory"].as_f64().context("no image was built")?;
        let fetch = once(&mut bench.jlkiln("user", &format!("fetch bench {STORE}")))?;
        println!("  jlkiln run: {:.0} s, Julia's peak {:.1} GB", build.seconds, peak / 1e9);
        println!(
            "  jlkiln held {:.0} MB in run, {:.0} MB in fetch (target: under 150 MB)",
            build.megabytes, fetch.megabytes
        );
        let install = json(&mut bench.jlkiln("user", &format!("fetch bench {STORE}")))?;
        let image = Path::new(install["path"].as_str().context("no path")?).join("lib/julia/sys.so");
        Ok(Self { project, julia, image, seconds: build.seconds })
    }

    /// Julia, with a depot of the benchmark's own.
    fn julia(&self, bench: &Bench, project: &Path) -> Command {
        let mut command = Command::new(&self.julia);
        command.arg(format!("--project={}", project.display())).env("JULIA_PKG_OFFLINE", "true");
        command.env("JULIA_DEPOT_PATH", format!("{}:", bench.path("depot").display()));
        command
    }

    fn script(&self, bench: &Bench, image: Option<&Path>) -> Command {
        let mut command = self.julia(bench, &self.project);
        command.args(image.iter().flat_map(|image| [Path::new("-J"), image])).arg(self.project.join("work.jl"));
        command
    }

    /// Where a file lands in memory changes its load time by up to a tenth, so each round has new copies of both.
    fn race(&self, bench: &Bench, rival: &Path) -> Result<[f64; 2]> {
        const ROUNDS: usize = 15;
        let (copy, mut rounds) = (bench.path("copy.so"), Vec::new());
        for _ in 0..ROUNDS {
            for image in [&self.image, rival] {
                std::fs::copy(image, &copy)?;
                std::fs::File::open(&copy)?.sync_all()?;
                std::fs::rename(&copy, image)?;
            }
            rounds.push(interleaved(7, [self.script(bench, Some(&self.image)), self.script(bench, Some(rival))])?);
        }
        Ok([0, 1].map(|side| rounds.select_nth_unstable_by(ROUNDS / 2, |a, b| a[side].total_cmp(&b[side])).1[side]))
    }

    fn report_start(&self, bench: &Bench) -> Result<()> {
        let mut exec = bench.jlkiln("user", "exec bench --");
        exec.arg(self.project.join("work.jl"));
        let [direct, exec, stock] =
            interleaved(31, [self.script(bench, Some(&self.image)), exec, self.script(bench, None)])?;
        println!("  work.jl: {direct:.3} s with the image, {stock:.3} s with stock Julia and warm caches");
        println!("  exec adds {:.1} ms (target: under 20 ms)", 1e3 * (exec - direct));
        Ok(())
    }
}

pub fn alone(bench: &Bench) -> Result<()> {
    Built::new(bench)?.report_start(bench)
}

/// The same packages, workload and CPU target. Each side starts with none of the project precompiled.
pub fn against_package_compiler(bench: &Bench) -> Result<()> {
    let tool = named("BENCH_PACKAGECOMPILER", "an environment that has PackageCompiler")?;
    let ours = Built::new(bench)?;
    let config = Config::parse(&std::fs::read_to_string(ours.project.join(config::FILE_NAME))?)?;
    let target = config.artifact("bench").build_options(Platform::LinuxX64).cpu_target;
    let (image, cores) = (bench.path("theirs.so"), std::thread::available_parallelism()?.to_string());

    for (label, threads) in [("with its defaults (target: 0.65×)", None), ("at equal threads", Some(&cores))] {
        jlkiln_dist::files::remove_tree(&bench.path("depot"))?;
        let registry = "name = 'Empty'\nuuid = '00000000-0000-4000-8000-000000000001'\n[packages]\n";
        bench.write("depot/registries/Empty/Registry.toml", registry)?;
        // What a depot pays only once is not counted against it.
        once(ours.julia(bench, &tool).args(["-e", "using PackageCompiler"]))?;
        once(ours.julia(bench, &tool).args(["--pkgimages=no", "-e", "using Pkg"]))?;
        let create = "using PackageCompiler; create_sysimage(; project = ARGS[1], sysimage_path = ARGS[2], \
            precompile_execution_file = joinpath(ARGS[1], \"work.jl\"), cpu_target = ARGS[3])";
        let mut command = ours.julia(bench, &tool);
        command.args(["-e", create]).args([&ours.project, &image]).arg(&target);
        let theirs = once(command.envs(threads.map(|count| ("JULIA_IMAGE_THREADS", count))))?.seconds;
        println!("  {target}: {:.2}× the {theirs:.0} s of PackageCompiler {label}", ours.seconds / theirs);
    }
    let [own, theirs] = ours.race(bench, &image)?;
    println!("  work.jl: {own:.3} s with our image, {theirs:.3} s with PackageCompiler's (target: no slower)");
    ours.report_start(bench)
}
