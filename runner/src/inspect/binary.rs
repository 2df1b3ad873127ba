//! What a binary links to, read from its symbol tables. Text that only mentions a symbol never
//! counts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_matrix::version::Glibc;
use jlkiln_matrix::{Digest, Finding};
use jlkiln_triage::{CauseId, finding};
use object::read::archive::ArchiveFile;
use object::read::elf::ProgramHeader;
use object::{
    ImportFlags, NameOrOrdinal, Object, ObjectKind, ObjectSection, ObjectSymbol, ReadCache,
    ReadRef, elf,
};

use super::device_symbols::Family;
use super::libraries::is_system_library;

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

#[derive(Debug, Default)]
pub struct Binary {
    needed: Vec<String>,
    /// Device symbols that it uses and does not define.
    undefined: BTreeSet<String>,
    defined: BTreeSet<String>,
    glibc: Option<Glibc>,
    executable_stack: bool,
}

impl Binary {
    /// `None` if `path` is no ELF, PE, Mach-O or COFF file, nor an archive of them.
    pub fn read(path: &Path) -> Option<Self> {
        let cache = ReadCache::new(fs::File::open(path).ok()?);
        let mut binary = Self::default();
        let Ok(archive) = ArchiveFile::parse(&cache) else {
            return binary.add(&cache).map(|()| binary);
        };
        let mut any = false;
        for member in archive.members() {
            // A cache of its own for each member, so that their tables are not all held at once.
            let own = ReadCache::new(fs::File::open(path).ok()?);
            let (offset, size) = member.ok()?.file_range();
            any |= binary.add(own.range(offset, size)).is_some();
        }
        any.then_some(binary)
    }

    fn add<'data>(&mut self, data: impl ReadRef<'data>) -> Option<()> {
        let file = object::File::parse(data).ok()?;
        let prefix = if file.format() == object::BinaryFormat::MachO { "_" } else { "" };
        let unprefixed = |name: &str| name.strip_prefix(prefix).unwrap_or(name).to_owned();
        let symbols = if file.kind() == ObjectKind::Relocatable {
            file.symbols()
        } else {
            file.dynamic_symbols()
        };
        for symbol in symbols.filter(|symbol| symbol.is_global() || symbol.is_undefined()) {
            match symbol.name().map(unprefixed) {
                Ok(name) if Family::of(&name).is_none() => {}
                Ok(name) if !symbol.is_undefined() => _ = self.defined.insert(name),
                Ok(name) if !symbol.is_weak() => _ = self.undefined.insert(name),
                _ => {}
            }
        }
        self.needed.extend(
            file.import_libraries()
                .into_iter()
                .flatten()
                .flatten()
                .map(|library| text(library.name())),
        );
        for import in
            file.imports().into_iter().flatten().flatten().filter(|import| !import.is_weak())
        {
            let NameOrOrdinal::Name(name) = import.name() else { continue };
            let name = unprefixed(&text(name));
            if let ImportFlags::Elf { version: Some(version), .. } = import.flags() {
                // A versioned symbol was found in a real library when this was linked.
                self.undefined.remove(&name);
                let glibc = text(version).strip_prefix("GLIBC_").and_then(|it| it.parse().ok());
                self.glibc = self.glibc.max(glibc);
            } else if Family::of(&name).is_some() {
                self.undefined.insert(name);
            }
        }
        if let object::File::Elf64(file) = &file {
            let stack = file
                .elf_program_headers()
                .iter()
                .find(|header| header.p_type(file.endian()) == elf::PT_GNU_STACK);
            self.executable_stack |=
                stack.is_some_and(|header| header.p_flags(file.endian()).contains(elf::PF_X));
        }
        Some(())
    }
}

pub fn needed_by(path: &Path) -> Vec<String> {
    let Ok(cache) = fs::File::open(path).map(ReadCache::new) else { return Vec::new() };
    let Ok(file) = object::File::parse(&cache) else { return Vec::new() };
    file.import_libraries()
        .into_iter()
        .flatten()
        .flatten()
        .map(|library| text(library.name()))
        .collect()
}

/// The digest of a library's machine code. Unlike its data, that holds no path of its install.
pub fn code_digest(path: &Path) -> Option<Digest> {
    let cache = ReadCache::new(fs::File::open(path).ok()?);
    let file = object::File::parse(&cache).ok()?;
    Some(Digest::of(file.section_by_name(".text")?.data().ok()?))
}

/// The release of the glibc in `libc`, from the banner that it prints when it is run.
#[cfg(unix)]
pub fn glibc_release(libc: &Path) -> Option<Glibc> {
    let bytes = fs::read(libc).ok()?;
    let marker = b"release version ";
    let version = &bytes[memchr::memmem::find(&bytes, marker)? + marker.len()..];
    let end = version.iter().position(|byte| !byte.is_ascii_digit() && *byte != b'.')?;
    text(&version[..end]).trim_end_matches('.').parse().ok()
}

#[derive(Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// The newest glibc that any file asks for.
    pub glibc: Option<Glibc>,
    pub binaries: usize,
}

/// Judges `files`, by their names in a report, as one program. `provided` names libraries that it
/// may assume.
pub fn scan(files: &BTreeMap<String, PathBuf>, provided: &dyn Fn(&str) -> bool) -> Report {
    let binaries: Vec<(&String, Binary)> =
        files.iter().filter_map(|(name, path)| Some((name, Binary::read(path)?))).collect();
    let mut report = Report { binaries: binaries.len(), ..Report::default() };
    let is_defined = |symbol| binaries.iter().any(|(_, other)| other.defined.contains(symbol));
    for (name, binary) in &binaries {
        let mut add = |found: Finding, symbol: Option<&String>| {
            let file = Some((*name).clone());
            report.findings.push(Finding { symbol: symbol.cloned(), file, ..found });
        };
        for symbol in &binary.undefined {
            let Some(family) = Family::of(symbol) else { continue };
            let is_for_host = binary.needed.iter().any(|library| family.may_come_from(library));
            if !is_for_host && !is_defined(symbol) {
                let message = format!("{name} refers to `{symbol}`, which only a device has.");
                add(finding(&family.cause).saying(message), Some(symbol));
            }
        }
        for library in &binary.needed {
            if !is_system_library(library) && !provided(library) {
                let message = format!("{name} needs {library}, which is not with it.");
                add(CauseId::BundleFileMissing.finding().saying(message), Some(library));
            }
        }
        if binary.executable_stack {
            let message =
                format!("{name} asks for an executable stack, which glibc 2.41 and later refuse.");
            add(CauseId::GlibcExecstack.finding().saying(message).into_warning(), None);
        }
        report.glibc = report.glibc.max(binary.glibc);
    }
    report.findings.sort_by_key(|found| found.severity);
    report
}
