//! The commands that need no Julia.

use std::io::Write;

use anyhow::Result;

use super::measure::{Bench, once, typical};

pub fn plan(bench: &Bench) -> Result<()> {
    let julias: Vec<String> = (0..50).map(|patch| format!("1.12.{patch}")).collect();
    let drivers: Vec<u32> = (570..595).collect();
    let axes =
        "os = ['debian-11', 'debian-12', 'ubuntu-24.04', 'windows-2022']\ncuda = ['12.9', '13.0']";
    bench.write(
        "jlkiln.toml",
        &format!(
            "[matrix]\n{axes}\njulia = {julias:?}\ndriver = {drivers:?}\n[[artifact]]\nname = 'a'\nkind = 'app'\n"
        ),
    )?;
    println!(
        "  10,000 cells: {:.3} s (target: under 1 s)",
        typical(5, &mut bench.jlkiln("home", "plan --json"))?
    );
    Ok(())
}

pub fn audit(bench: &Bench) -> Result<()> {
    let entry = |n: usize| {
        format!(
            "[[deps.P{n}]]\ndeps = ['P0', \
             'P1']\ngit-tree-sha1 = '{n:040}'\nuuid = '{n:08}-0000-0000-0000-000000000000'\nversion = '1.2.3'\n"
        )
    };
    bench.write(
        "Manifest.toml",
        &format!("manifest_format = '2.0'\n{}", (0..500).map(entry).collect::<String>()),
    )?;
    bench.write("Project.toml", "")?;
    println!(
        "  500 packages: {:.1} ms (target: under 100 ms)",
        1e3 * typical(9, &mut bench.jlkiln("home", "audit"))?
    );
    Ok(())
}

pub fn diagnose(bench: &Bench) -> Result<()> {
    let lines = "2026-01-01T10:00:00.1234567Z   1234.5 ms  \x1b[32m✓\x1b[0m SomePackage_jll\n\
                 2026-01-01T10:00:01.1234567Z ┌ Warning: a deprecated method was called\n\
                 2026-01-01T10:00:01.2234567Z    [3] run(::Cmd; wait::Bool) @ Base ./process.jl:480\n";
    let block = lines.repeat(1_000_000 / lines.len() + 1);
    let mut log = std::fs::File::create(bench.path("big.log"))?;
    (0..1000).try_for_each(|_| log.write_all(block.as_bytes()))?;
    log.write_all(b"LLVM ERROR: Cannot select: intrinsic %llvm.nvvm.barrier0\n")?;
    let cost = once(&mut bench.jlkiln("home", "diagnose big.log"))?;
    let rate = block.len() as f64 / 1e3 / cost.seconds;
    println!(
        "  1 GB of CI log: {rate:.0} MB/s in {:.0} MB (target: 100 MB/s in under 100 MB)",
        cost.megabytes
    );
    Ok(())
}
