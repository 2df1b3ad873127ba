//! The patterns of `[files]`.

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use jlkiln_runner::{Error, Result};

use crate::project::Project;

pub(super) struct Overrides {
    include: Gitignore,
    exclude: Gitignore,
}

impl Overrides {
    pub fn of(project: &Project) -> Result<Self> {
        let patterns = |lines: &[String]| {
            let mut builder = GitignoreBuilder::new("");
            for line in lines {
                builder
                    .add_line(None, line)
                    .map_err(|error| project.config_error(line, error.to_string()))?;
            }
            builder.build().map_err(|error| Error::Usage(error.to_string()))
        };
        let files = &project.config.files;
        Ok(Self { include: patterns(&files.include)?, exclude: patterns(&files.exclude)? })
    }

    pub fn has_includes(&self) -> bool {
        !self.include.is_empty()
    }

    /// Whether `path` is included or excluded. `None` if no pattern names it.
    pub fn decide(&self, path: &str, is_folder: bool) -> Option<bool> {
        let names = |patterns: &Gitignore| {
            patterns.matched_path_or_any_parents(path, is_folder).is_ignore()
        };
        if names(&self.exclude) { Some(false) } else { names(&self.include).then_some(true) }
    }
}
