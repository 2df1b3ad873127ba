//! What a file in a package is, by its name.

/// Whether `name` is what an editor, a merge or `--code-coverage` makes of a Julia file.
pub fn is_copy_of_code(name: &str) -> bool {
    let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    let Some((_, after)) = name.rsplit_once(".jl") else { return false };
    let ending = after.rsplit('.').next().unwrap_or(after);
    after.starts_with(['~', '#'])
        || (after.starts_with('.') && ending.ends_with('~'))
        || (after.starts_with('.')
            && ["cov", "mem", "orig", "rej", "bak", "old", "save", "swp", "swo"].contains(&ending))
}

/// Whether `path` is a project file or a manifest, which a build gets in another form.
pub fn is_environment_file(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.ends_with(".toml") && (name.contains("Project") || name.contains("Manifest"))
}
