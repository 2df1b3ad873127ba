//! Questions that may be asked in only one place.

use anyhow::{Result, ensure};
use jlkiln_dist::files::with_slashes;
use jlkiln_testkit::repository;
use regex::Regex;

use super::files;

struct Rule {
    folders: &'static [&'static str],
    ending: &'static str,
    pattern: &'static str,
    /// The starts of the paths in which the pattern may occur.
    allowed: &'static [&'static str],
    advice: &'static str,
}

const RULES: [Rule; 3] = [
    Rule {
        folders: &["matrix/src", "dist/src", "runner/src", "image/src", "agent/src", "cli/src"],
        ending: "rs",
        pattern: r"Version::new\(1,|minor(\(\))? *([<>]|[=!]= *\d)|\(1, *1\d\)",
        allowed: &["matrix/src/series/"],
        advice: "compares a Julia's version. Give `Series` a field for that",
    },
    Rule {
        folders: &["image/julia"],
        ending: "jl",
        pattern: r#"\bv"1\.|\bVERSION *[<>=!.]"#,
        allowed: &["image/julia/src/series/"],
        advice: "compares a Julia's version. Put that in `image/julia/src/series`",
    },
    Rule {
        folders: &["image/src"],
        ending: "rs",
        pattern: r"\bRecording::|\bReproducible::|\.reproducible\b",
        allowed: &["image/src/plan/", "image/src/environment/"],
        advice: "asks whether a build is reproducible. The plan decides that, and `environment` acts on it",
    },
];

pub fn check() -> Result<()> {
    let tests = Regex::new(r"#\[cfg\(test\)\]\s*(#\[test\]|mod \w+ \{)")?;
    for rule in RULES {
        let pattern = Regex::new(rule.pattern)?;
        for file in rule.folders.iter().flat_map(|it| files(&repository().join(it), rule.ending)) {
            let path = with_slashes(file.strip_prefix(repository())?);
            if rule.allowed.iter().any(|start| path.starts_with(start)) {
                continue;
            }
            let text = std::fs::read_to_string(&file)?;
            let code = tests.split(&text).next().unwrap_or_default();
            ensure!(!pattern.is_match(code), "{path} {}", rule.advice);
        }
    }
    Ok(())
}
