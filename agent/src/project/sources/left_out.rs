//! Saying what a build does not get, though its code may well need it.

use std::path::Path;

use serde::Serialize;

use super::mentions::Code;
use super::{Files, is_copy_of_code, is_for_developers, is_replaced, top};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct LeftOut {
    pub package: String,
    pub path: String,
    pub reason: String,
}

impl std::fmt::Display for LeftOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { package, path, reason } = self;
        let pattern = toml::Value::from(format!("/{path}"));
        write!(
            f,
            "{package}/{path} is left out, since {reason}. To build with it and publish it, \
             put `include = [{pattern}]` under `[files]`. `exclude` silences this."
        )
    }
}

/// Why `code` may need the private file or folder `path` of `package`, whose files are `chosen`.
pub(super) fn need_for(path: &str, package: &Path, chosen: &Files, code: &Code) -> Option<String> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    let is_scripts_own = top(path) == "deps" && chosen.contains_key("deps/build.jl");
    let is_unused = is_for_developers(top(path)) && !chosen.keys().any(|it| top(it) == top(path));
    if is_replaced(path) || is_copy_of_code(name) || is_scripts_own || (is_unused && path != name) {
        return None;
    }
    let is_named =
        if package.join(path).is_dir() { code.uses_as_path(name) } else { code.mentions(name) };
    let folder_name = folder.rsplit('/').next().unwrap_or(folder);
    let need = if is_named {
        format!("{} names it", place_of(name, chosen))
    } else if ["src", "ext"].contains(&top(folder)) && name.ends_with(".jl") {
        "it lies among the code".into()
    } else if !folder.is_empty() && !name.starts_with('.') && code.uses_as_path(folder_name) {
        format!("{} uses its folder", place_of(folder_name, chosen))
    } else {
        return None;
    };
    Some(format!("git ignores it or it was never added, though {need}"))
}

/// The first line of Julia code in `files` that mentions `name`, as `PATH:NUMBER`.
fn place_of(name: &str, files: &Files) -> String {
    for (path, file) in files.iter().filter(|(path, _)| path.ends_with(".jl")) {
        let bytes = fs_err::read(file).unwrap_or_default();
        let mentions = |line: &str| {
            let mut code = Code::default();
            code.add(line);
            code.mentions(name)
        };
        if let Some(index) = String::from_utf8_lossy(&bytes).lines().position(mentions) {
            return format!("{path}:{}", index + 1);
        }
    }
    "the code".into()
}
