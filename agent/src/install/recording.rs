//! Writing down what a real run compiles, for the `statements` of the next build.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::files::{self, Scratch};
use jlkiln_matrix::config::Kind;
use jlkiln_matrix::record::Bundle;
use jlkiln_matrix::{Digest, text};
use jlkiln_runner::{Context, Error, Result};

pub(super) struct Recording {
    /// The user's file, which gathers the statements of many runs.
    file: PathBuf,
    scratch: Scratch,
}

impl Recording {
    /// Fails before the run if there would be nothing to record, or nowhere to keep it.
    pub fn start(context: &Context, bundle: &Bundle, file: &Path) -> Result<Self> {
        if bundle.trim || bundle.kind == Kind::Library {
            let name = &bundle.name;
            let fault = format!(
                "only a sysimage or an untrimmed app can be recorded, and `{name}` is neither."
            );
            return Err(Error::Usage(format!("{fault} Leave out `--record`.")));
        }
        let unusable =
            |fault: String| Error::Usage(format!("{fault}. Name another file in `--record`."));
        let opened = open(file).and_then(|opened| opened.metadata());
        if !opened.map_err(|error| unusable(error.to_string()))?.is_file() {
            return Err(unusable(format!("{} is not a regular file", file.display())));
        }
        let earlier = fs::read_to_string(file).map_err(|error| unusable(error.to_string()))?;
        if !earlier.lines().all(is_statement_or_comment) {
            return Err(unusable(format!("{} has other text than statements", file.display())));
        }
        Ok(Self { file: file.into(), scratch: context.home.scratch()? })
    }

    /// Where Julia writes this run's statements.
    pub fn trace(&self) -> PathBuf {
        self.scratch.join("trace.jl")
    }

    /// Adds the statements that the user's file lacks to its end.
    pub fn finish(self, context: &Context) -> Result<()> {
        let name = Digest::of(&*std::path::absolute(&self.file)?.to_string_lossy()).short();
        let _lock =
            context.lock(&context.home.temporary().join(name + ".lock"), "the same file")?;
        let earlier = files::optional(fs::read_to_string(&self.file))?.unwrap_or_default();
        let traced = text::decode(&files::optional(fs::read(self.trace()))?.unwrap_or_default());
        let known: BTreeSet<&str> = earlier.lines().collect();
        let new: BTreeSet<&str> = traced.lines().filter(|line| !known.contains(line)).collect();
        let mut addition: String = new.iter().flat_map(|line| [line, "\n"]).collect();
        if !earlier.is_empty() && !earlier.ends_with('\n') {
            addition.insert(0, '\n');
        }
        open(&self.file)?.write_all(addition.as_bytes())?;
        let file = self.file.display();
        context.start("Recorded", format_args!("{} new statements in {file}", new.len()));
        Ok(())
    }
}

fn open(file: &Path) -> io::Result<fs::File> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::OpenOptions::new().create(true).append(true).open(file)
}

fn is_statement_or_comment(line: &str) -> bool {
    let line = line.trim_start_matches('\u{feff}').trim();
    line.is_empty() || line.starts_with('#') || line.starts_with("precompile(")
}
