//! conda writes the path of a Julia into that Julia's files. A download must not say where its
//! builder kept it.

use std::path::Path;

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_runner::Result;
use jlkiln_runner::host::PLATFORM;
use jlkiln_runner::inspect::chunks;
use memchr::memmem;

use super::edited;
use crate::environment::{Build, julia_alias};

/// Replaces each of Julia's libraries in `listing` that holds the path with a copy that does not.
pub(super) fn remove(listing: &mut Listing, build: &Build<'_>) -> Result<()> {
    if !build.job.julia.is_condas() {
        return Ok(());
    }
    let prefix = build.toolchain.prefix.to_string_lossy();
    for (name, content) in listing {
        let is_julias = ["lib/", "libexec/", "bin/"].iter().any(|top| name.starts_with(top));
        let Content::File(file) = content else { continue };
        if !is_julias || name == PLATFORM.image_path() || !holds(file, &prefix)? {
            continue;
        }
        let mut bytes = fs::read(&file)?;
        replace_in_strings(&mut bytes, &prefix, &julia_alias().to_string_lossy());
        edited::substitute(file, &bytes, build.workspace.file("without-prefix").join(name))?;
    }
    Ok(())
}

fn holds(file: &Path, text: &str) -> Result<bool> {
    let mut is_found = false;
    chunks::for_each(fs::File::open(file)?, text.len(), |_, bytes| {
        is_found |= memmem::find(bytes, text.as_bytes()).is_some();
    })?;
    Ok(is_found)
}

/// conda leaves each C string the room for a long path, and fills what is left with zeros. A string
/// that has no such room is not one of those.
fn replace_in_strings(bytes: &mut [u8], old: &str, new: &str) {
    let mut position = 0;
    while let Some(offset) = memmem::find(&bytes[position..], old.as_bytes()) {
        let rest = &mut bytes[position + offset..];
        let length = rest.iter().take_while(|byte| **byte != 0).count();
        let zeros = rest[length..].iter().take_while(|byte| **byte == 0).count();
        let replaced = str::from_utf8(&rest[..length]).map(|text| text.replace(old, new));
        if let Some(text) = replaced.ok().filter(|text| text.len() < length + zeros) {
            rest[..length].fill(0);
            rest[..text.len()].copy_from_slice(text.as_bytes());
        }
        position += offset + old.len();
    }
}

#[cfg(test)]
#[test]
fn the_bytes_are_the_same_wherever_julia_lay() {
    for prefix in ["/c", "/home/someone/conda"] {
        let mut bytes = format!("x\0DIR={prefix}/lib:{prefix}/ssl").into_bytes();
        bytes.resize(70, 0);
        bytes.push(b'y');
        replace_in_strings(&mut bytes, prefix, "/fixed");
        assert_eq!(bytes, format!("{:\0<70}y", "x\0DIR=/fixed/lib:/fixed/ssl").as_bytes());
    }
}
