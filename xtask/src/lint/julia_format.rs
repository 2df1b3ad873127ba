//! Formatting the Julia package.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use fatou_formatter::{FormatStyle, format_verified_with_style};
use jlkiln_testkit::repository;

use super::files;

/// Each file that is not formatted, with the text that it should have.
fn changes() -> Result<Vec<(PathBuf, String)>> {
    let style = FormatStyle { line_width: 100, ..FormatStyle::default() };
    let mut changes = Vec::new();
    for file in files(&repository().join("image/julia"), "jl") {
        let text = std::fs::read_to_string(&file)?;
        let formatted = format_verified_with_style(&text, style)
            .map_err(|error| anyhow!("{} cannot be formatted: {error}", file.display()))?;
        if formatted != text {
            changes.push((file, formatted));
        }
    }
    Ok(changes)
}

pub fn check() -> Result<()> {
    let files: Vec<PathBuf> = changes()?.into_iter().map(|(file, _)| file).collect();
    ensure!(files.is_empty(), "these are not formatted. Run `cargo xtask fmt`: {files:#?}");
    Ok(())
}

pub fn apply() -> Result<()> {
    Ok(changes()?.into_iter().try_for_each(|(file, text)| std::fs::write(file, text))?)
}
