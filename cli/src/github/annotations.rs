//! Findings as notes on the lines of a commit.

use std::collections::BTreeSet;
use std::path::Path;

use jlkiln_agent::project::Project;
use jlkiln_dist::files::{RealPath, with_slashes};
use jlkiln_matrix::{Finding, text};
use serde::Serialize;

use super::variable;

/// Twenty requests, which stays well inside GitHub's limit on writes a minute.
const MAX_ANNOTATIONS: usize = 1000;

/// As the checks API takes it. Failures sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Annotation {
    annotation_level: &'static str,
    path: String,
    start_line: u64,
    end_line: u64,
    title: String,
    message: String,
}

/// A finding in the project's own code goes on its line. An error elsewhere goes on the project
/// file.
pub(super) fn of<'a>(
    findings: impl Iterator<Item = &'a Finding>,
    name: &str,
    project: Option<&Project>,
) -> Vec<Annotation> {
    let top = variable("GITHUB_WORKSPACE").and_then(|folder| Path::new(&folder).real_path().ok());
    let folder = project.and_then(|project| project.folder.path.strip_prefix(top?).ok());
    let project_file = project
        .and_then(|project| project.folder.file.file_name())
        .unwrap_or("Project.toml".as_ref());
    let annotate = |finding: &Finding| {
        let place = finding.file.as_deref().zip(finding.line);
        // An extension is a package of another name, whose files are the project's.
        let is_own = |file: &str| {
            finding.package.as_deref() == Some(name)
                || (file.starts_with("ext/")
                    && project.is_some_and(|project| project.folder.path.join(file).is_file()))
        };
        let (file, line, elsewhere) = match place {
            Some((file, line)) if is_own(file) => (Path::new(file), line.max(1), String::new()),
            _ if !finding.is_error() => return None,
            _ => {
                let owner = finding.package.as_deref().unwrap_or("a dependency");
                (
                    Path::new(project_file),
                    1,
                    place
                        .map(|(file, line)| format!("In {owner}, {file}:{line}: "))
                        .unwrap_or_default(),
                )
            }
        };
        Some(Annotation {
            annotation_level: if finding.is_error() { "failure" } else { "warning" },
            path: with_slashes(&folder.unwrap_or(Path::new("")).join(file)),
            start_line: line,
            end_line: line,
            title: text::clip(&finding.cause, 200),
            message: text::clip(
                &format!("{elsewhere}{}\n{}", finding.message, finding.advice),
                4000,
            ),
        })
    };
    findings
        .filter_map(annotate)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .take(MAX_ANNOTATIONS)
        .collect()
}

/// The first annotations as workflow commands, which need no token. GitHub shows ten of each level
/// for a step.
pub(super) fn as_commands(annotations: &[Annotation]) -> Vec<String> {
    let data = |text: &str| {
        text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A").replace("##[", "## [")
    };
    let property = |text: &str| data(text).replace(':', "%3A").replace(',', "%2C");
    let command = |note: &Annotation| {
        let level = if note.annotation_level == "failure" { "error" } else { "warning" };
        let file = property(&note.path);
        let title = property(&note.title);
        format!(
            "::{level} file={file},line={},title={title}::{}",
            note.start_line,
            data(&note.message)
        )
    };
    let levels = annotations.chunk_by(|a, b| a.annotation_level == b.annotation_level);
    levels.flat_map(|level| level.iter().take(10)).map(command).collect()
}
