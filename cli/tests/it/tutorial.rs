//! The tutorial's files and commands, taken from its page and run in their order.

use std::path::Path;

use crate::harness::{Ran, World};
use crate::julias;

const PAGE: &str = include_str!("../../../docs/tutorial.md");

/// Each fenced block, with the words after its opening fence.
fn blocks() -> impl Iterator<Item = (&'static str, &'static str)> {
    PAGE.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// The words of `text` that are the same on every machine and in every run.
fn steady_words(text: &str) -> impl Iterator<Item = &str> {
    // These two lines name only the largest parts.
    let is_ranking =
        |line: &str| ["Time ", "Size "].iter().any(|it| line.trim_start().starts_with(it));
    let steady = text.lines().filter(move |line| !is_ranking(line));
    let words = steady.flat_map(str::split_whitespace);
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit() || "/…".contains(c)))
}

#[test]
fn its_commands_work_and_print_what_it_shows() {
    let world = World::new();
    let programs = Path::new(env!("CARGO_BIN_EXE_jlkiln")).parent().unwrap();
    let julia = world.julia(julias::version()).join("bin");
    let path =
        format!("{}:{}:{}", programs.display(), julia.display(), std::env::var("PATH").unwrap());
    // Otherwise `init` would put its workflow in jlkiln's own repository, which holds the world.
    world.sh("git init --quiet Tally");
    let mut commands = 0;
    for (kind, text) in blocks() {
        if let Some((_, file)) = kind.split_once(" title=") {
            world.write(file.trim_matches('"'), text);
            world.sh("git -C Tally add --all");
        }
        for step in format!("\n{text}").split("\n$ ").skip(1).filter(|_| kind == "console") {
            let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
            let mut shell = world.wrapped(&["sh", "-c", &format!("cd Tally && {line}")], "");
            let ran = Ran::of(shell.env("PATH", &path).env("HOME", world.path(""))).exits(0);
            let printed = ran.stdout + &ran.stderr;
            for word in steady_words(shown) {
                assert!(printed.contains(word), "`{line}` printed no {word:?}:\n{printed}");
            }
            commands += 1;
        }
    }
    assert!(commands == 6, "{commands}");
}
