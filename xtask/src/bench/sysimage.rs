//! A sysimage of a project that the caller names, beside a whole image, stock Julia and
//! PackageCompiler.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use jlkiln_dist::files;
use jlkiln_matrix::config;
use jlkiln_testkit::repository;

use super::images::{STORE, json, julia};
use super::measure::{
    Bench, by_turns, median, named, once, private_megabytes, processor_seconds, side_by_side,
};
use super::peers;

/// A copy of the caller's project.
struct Subject<'a> {
    bench: &'a Bench,
    project: PathBuf,
    julia: PathBuf,
}

/// One `jlkiln run`, from the sources to a published image that has passed its check.
struct Built {
    seconds: f64,
    gigabytes: f64,
    archive: PathBuf,
    image: PathBuf,
}

impl<'a> Subject<'a> {
    fn new(bench: &'a Bench) -> Result<Self> {
        let what = "a package with a manifest, work.jl, loop.jl, and a sysimage `bench`";
        let project = bench.path("project");
        files::copy_tree(&named("BENCH_PROJECT", what)?, &project)?;
        let subject = Self { bench, project, julia: julia(bench)?.join("bin/julia") };
        // A project that is built often has a lock.
        once(bench.jlkiln("resolver", "lock").arg(&subject.project))?;
        Ok(subject)
    }

    /// Builds with `options` added to the artifact, and installs the result for `user`.
    fn build(&self, label: &str, options: &str, backend: &str, user: &str) -> Result<Built> {
        let config = self.project.join(config::FILE_NAME);
        let original = std::fs::read_to_string(&config)?;
        std::fs::write(&config, format!("{original}\n{options}\n"))?;
        let run = || self.bench.jlkiln("home", "run project --store store");
        let before = processor_seconds(libc::RUSAGE_CHILDREN);
        let cost = once(&mut run())?;
        let processor = processor_seconds(libc::RUSAGE_CHILDREN) - before;
        let report = json(&mut run())?;
        std::fs::write(&config, original)?;

        let build = &report["builds"][0];
        ensure!(build["backend"] == backend, "the image was built by {}", build["backend"]);
        let peak = build["peak_memory"].as_f64().context("no image was built")? / 1e9;
        let archive =
            self.bench.path("store").join(build["archive"].as_str().context("no archive")?);
        let size = std::fs::metadata(&archive)?.len() as f64 / 1e6;
        println!(
            "  {label}: {:.1} s ({processor:.0} s of processor time), a peak of {peak:.2} GB, an archive of {size:.0} MB. \
             jlkiln held {:.0} MB",
            cost.seconds, cost.megabytes
        );
        let install = json(&mut self.bench.jlkiln(user, &format!("fetch bench {STORE}")))?;
        let image =
            Path::new(install["path"].as_str().context("no path")?).join("lib/julia/sys.so");
        Ok(Built { seconds: cost.seconds, gigabytes: peak, archive, image })
    }

    /// A chained image from an empty home, and another after an edit to the project alone.
    fn build_twice(&self) -> Result<[Built; 2]> {
        let cold = self.build("nothing precompiled", "", "chained", "first-user")?;
        let source = std::fs::read_dir(self.project.join("src"))?
            .next()
            .context("the project has no source")??;
        writeln!(std::fs::OpenOptions::new().append(true).open(source.path())?, "# edited")?;
        Ok([cold, self.build("after an edit", "", "chained", "user")?])
    }

    fn with_image(&self, image: Option<&Path>) -> Command {
        let mut command = peers::julia(self.bench, &self.julia, &self.project);
        command.args(image.iter().flat_map(|image| [Path::new("-J"), image]));
        command
    }

    fn script(&self, name: &str, image: Option<&Path>) -> Command {
        let mut command = self.with_image(image);
        command.arg(self.project.join(name));
        command
    }

    fn compare_with_stock(&self, image: &Path) -> Result<()> {
        let mut exec = self.bench.jlkiln("user", "exec bench --");
        exec.arg(self.project.join("work.jl"));
        let [direct, exec, stock] =
            by_turns(9, [self.script("work.jl", Some(image)), exec, self.script("work.jl", None)])?;
        println!(
            "  work.jl: {direct:.3} s with the image, {stock:.3} s with stock Julia and warm caches"
        );
        println!("  exec adds {:.1} ms (target: under 20 ms)", 1e3 * (exec - direct));
        Ok(())
    }

    fn compare_with_whole(&self, chained: &Path) -> Result<()> {
        let whole =
            self.build("a whole image", "backend = 'native'", "native", "whole-user")?.image;
        let report = |name: &str, [own, other]: [f64; 2]| {
            println!(
                "  {name}: {own:.3} s chained, {other:.3} s whole: {:.3}× (target: 1.05×)",
                own / other
            );
        };
        report(
            "work.jl",
            by_turns(15, [chained, &whole].map(|image| self.script("work.jl", Some(image))))?,
        );
        report(
            "loop.jl",
            side_by_side([chained, &whole].map(|image| self.script("loop.jl", Some(image))))?,
        );
        let [own, whole, stock] = by_turns(
            5,
            [Some(chained), Some(&whole), None].map(|image| self.script("other.jl", image)),
        )?;
        println!(
            "  other.jl: {own:.2} s chained, {whole:.2} s whole, {stock:.2} s stock (target: \
             no slower than stock)"
        );
        Ok(())
    }

    /// The first prompt and `using Pkg`, for a user who has only fetched a default sysimage.
    fn time_interactive_use(&self) -> Result<()> {
        let exec = || self.bench.jlkiln("user", "exec bench -- --history-file=no");
        let depot = self.bench.path("empty-depot");
        let pkg = median(5, || {
            Ok(once(exec().args(["-e", "using Pkg"]).env("JULIA_DEPOT_PATH", &depot))?.seconds)
        })?;
        let mut timer = Command::new(&self.julia);
        timer.arg(repository().join("cli/tests/fixtures/first_prompt.jl"));
        timer.arg(exec().get_program()).args(exec().get_args());
        timer.env("JLKILN_HOME", self.bench.path("user")).env("JULIA_DEPOT_PATH", &depot);
        let prompt = median(5, || Ok(crate::output(&mut timer)?.parse()?))?;
        println!(
            "  the first prompt: {prompt:.2} s, `using Pkg`: {pkg:.2} s (target: under 2 s each)"
        );
        Ok(())
    }

    /// The time of PackageCompiler's defaults, for the same packages and workload.
    fn time_package_compiler(&self, tool: &Path, image: &Path) -> Result<f64> {
        let create = "using PackageCompiler; create_sysimage(; project = ARGS[1], sysimage_path = ARGS[2], \
            precompile_execution_file = joinpath(ARGS[1], \"work.jl\"))";
        let mut command = peers::ready(self.bench, &self.julia, tool, "PackageCompiler")?;
        command.args(["-e", create]).arg(&self.project).arg(image);
        peers::time("PackageCompiler", &mut command)
    }

    fn compare_runs(&self, images: [&Path; 2]) -> Result<()> {
        let report = |what: &str, unit: &str, [own, theirs]: [f64; 2]| {
            println!(
                "  {what}: {own:.0} {unit}, {:.2}× PackageCompiler's {theirs:.0} {unit}",
                own / theirs
            );
        };
        let idle = |image| {
            let mut julia = self.with_image(Some(image));
            julia.args(["-e", "1"]);
            julia
        };
        report("the start", "ms", by_turns(31, images.map(idle))?.map(|time| 1e3 * time));
        let work = images.map(|image| self.script("work.jl", Some(image)));
        report("work.jl", "ms", by_turns(15, work)?.map(|time| 1e3 * time));
        let long = images.map(|image| self.script("loop.jl", Some(image)));
        report("loop.jl", "ms", side_by_side(long)?.map(|time| 1e3 * time));
        let [own, theirs] = images.map(|image| private_megabytes(self.with_image(Some(image))));
        report("private memory", "MB", [own?, theirs?]);
        Ok(())
    }
}

pub fn alone(bench: &Bench) -> Result<()> {
    let subject = Subject::new(bench)?;
    let [_, edited] = subject.build_twice()?;
    subject.compare_with_stock(&edited.image)?;
    subject.time_interactive_use()
}

/// Each side builds from an empty home, by turns.
pub fn cost_of_reproducible(bench: &Bench) -> Result<()> {
    let subject = Subject::new(bench)?;
    let build = |is_reproducible: bool| {
        for folder in ["home", "store", "user"] {
            files::remove_tree(&bench.path(folder))?;
        }
        let options = format!("reproducible = {is_reproducible}");
        subject.build(&options, &options, "chained", "user")
    };
    let ordinary = build(false)?;
    let reproducible = [build(true)?, build(true)?];
    let ordinary = [ordinary, build(false)?];
    ensure!(reproducible[0].archive == reproducible[1].archive, "the two archives differ");
    let ratio = |figure: fn(&Built) -> f64| {
        reproducible.iter().map(figure).sum::<f64>() / ordinary.iter().map(figure).sum::<f64>()
    };
    println!("  time: {:.2}× (target: 1.15×)", ratio(|built| built.seconds));
    println!("  memory: {:.2}× (target: 1.25×)", ratio(|built| built.gigabytes));
    Ok(())
}

/// Each side starts with none of the project precompiled. An earlier jlkiln takes part too, if the
/// caller names its program.
pub fn against_package_compiler(bench: &Bench) -> Result<()> {
    let tool = peers::environment("PackageCompiler")?;
    let subject = Subject::new(bench)?;
    let [cold, edited] = subject.build_twice()?;
    let their_image = bench.path("theirs.so");
    let theirs = subject.time_package_compiler(&tool, &their_image)?;
    println!("  nothing precompiled: {:.2}× that", cold.seconds / theirs);
    println!("  after an edit: {:.2}× that", edited.seconds / theirs);
    subject.compare_runs([&edited.image, &their_image])?;

    let Some(program) = std::env::var_os("BENCH_EARLIER") else { return Ok(()) };
    let mut earlier = Bench::new()?;
    earlier.program = Path::new(&program).canonicalize()?;
    println!("  the earlier jlkiln");
    let [their_cold, their_edited] = Subject::new(&earlier)?.build_twice()?;
    println!("  nothing precompiled: {:.2}× the earlier", cold.seconds / their_cold.seconds);
    println!("  after an edit: {:.2}× the earlier", edited.seconds / their_edited.seconds);
    Ok(())
}

/// The project also has `other.jl`, which does something other than its workload.
pub fn against_whole_image(bench: &Bench) -> Result<()> {
    let subject = Subject::new(bench)?;
    subject.compare_with_whole(&subject.build("a chained image", "", "chained", "user")?.image)
}
