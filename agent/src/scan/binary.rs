//! What a binary links to, read from its symbol tables. Text that only mentions a symbol never counts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fs_err as fs;
use jlkiln_dist::archive::{Content, Listing};
use jlkiln_matrix::Finding;
use jlkiln_matrix::version::Glibc;
use jlkiln_triage::finding;
use object::read::archive::ArchiveFile;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{ImportFlags, LittleEndian, NameOrOrdinal, Object, ObjectKind, ObjectSymbol, ReadCache, ReadRef, elf};

use super::libraries::{device_cause, is_julia_library, is_system_library};
use crate::Result;
use crate::build::runtime;
use crate::toolchain::Toolchain;

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

#[derive(Debug, Default)]
pub(crate) struct Binary {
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
        let Ok(archive) = ArchiveFile::parse(&cache) else { return binary.add(&cache).map(|()| binary) };
        let mut any = false;
        for member in archive.members() {
            // A cache of its own for each member, so that their tables are not all held at once.
            let ((offset, size), own) = (member.ok()?.file_range(), ReadCache::new(fs::File::open(path).ok()?));
            any |= binary.add(own.range(offset, size)).is_some();
        }
        any.then_some(binary)
    }

    fn add<'data>(&mut self, data: impl ReadRef<'data>) -> Option<()> {
        let file = object::File::parse(data).ok()?;
        let unprefixed = |name: &str| {
            name.strip_prefix('_').filter(|_| file.format() == object::BinaryFormat::MachO).unwrap_or(name).to_owned()
        };
        let symbols = if file.kind() == ObjectKind::Relocatable { file.symbols() } else { file.dynamic_symbols() };
        for symbol in symbols.filter(|symbol| symbol.is_global() || symbol.is_undefined()) {
            match symbol.name().map(unprefixed) {
                Ok(name) if device_cause(&name).is_none() => {}
                Ok(name) if !symbol.is_undefined() => _ = self.defined.insert(name),
                Ok(name) if !symbol.is_weak() => _ = self.undefined.insert(name),
                _ => {}
            }
        }
        self.needed.extend(file.import_libraries().into_iter().flatten().flatten().map(|library| text(library.name())));
        for import in file.imports().into_iter().flatten().flatten().filter(|import| !import.is_weak()) {
            let NameOrOrdinal::Name(name) = import.name() else { continue };
            let name = unprefixed(&text(name));
            if let ImportFlags::Elf { version: Some(version), .. } = import.flags() {
                // A versioned symbol was found in a real library when this was linked.
                self.undefined.remove(&name);
                self.glibc =
                    self.glibc.max(text(version).strip_prefix("GLIBC_").and_then(|version| version.parse().ok()));
            } else if device_cause(&name).is_some() {
                self.undefined.insert(name);
            }
        }
        if let object::File::Elf64(file) = &file {
            let stack =
                file.elf_program_headers().iter().find(|header| header.p_type(file.endian()) == elf::PT_GNU_STACK);
            self.executable_stack |= stack.is_some_and(|header| header.p_flags(file.endian()).contains(elf::PF_X));
        }
        Some(())
    }
}

pub(crate) fn needed_by(path: &Path) -> Vec<String> {
    let Ok(cache) = fs::File::open(path).map(ReadCache::new) else { return Vec::new() };
    let Ok(file) = object::File::parse(&cache) else { return Vec::new() };
    file.import_libraries().into_iter().flatten().flatten().map(|library| text(library.name())).collect()
}

/// `library` with its request for an executable stack taken out, if it has one.
pub(crate) fn without_executable_stack(mut library: Vec<u8>) -> Option<Vec<u8>> {
    let file = ElfFile64::<LittleEndian>::parse(&library[..]).ok()?;
    let is_request = |header: &&elf::ProgramHeader64<_>| {
        header.p_type(LittleEndian) == elf::PT_GNU_STACK && header.p_flags(LittleEndian).contains(elf::PF_X)
    };
    let flags = &file.elf_program_headers().iter().find(is_request)?.p_flags;
    let offset = std::ptr::from_ref(flags).addr() - library.as_ptr().addr();
    library[offset] &= !1;
    Some(library)
}

/// The release of the glibc in `libc`, from the banner that it prints when it is run.
#[cfg(unix)]
pub(crate) fn glibc_release(libc: &Path) -> Option<Glibc> {
    let bytes = fs::read(libc).ok()?;
    let marker = b"release version ";
    let version = &bytes[memchr::memmem::find(&bytes, marker)? + marker.len()..];
    text(&version[..version.iter().position(|byte| !byte.is_ascii_digit() && *byte != b'.')?])
        .trim_end_matches('.')
        .parse()
        .ok()
}

#[derive(Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// The newest glibc that any file asks for.
    pub glibc: Option<Glibc>,
    pub binaries: usize,
}

/// Judges `files`, by their names in a report, as one program. `provided` names libraries that it may assume.
pub(crate) fn scan(files: &BTreeMap<String, PathBuf>, provided: &dyn Fn(&str) -> bool) -> Report {
    let binaries: Vec<(&String, Binary)> =
        files.iter().filter_map(|(name, path)| Some((name, Binary::read(path)?))).collect();
    let mut report = Report { binaries: binaries.len(), ..Report::default() };
    for (name, binary) in &binaries {
        let about = |cause: &str, symbol: Option<&String>, message: String| Finding {
            symbol: symbol.cloned(),
            file: Some((*name).clone()),
            ..finding(cause).saying(message)
        };
        // The host's CUDA runtime has functions of the same names as the device's.
        let has_runtime = binary.needed.iter().any(|library| library.contains("cudart"));
        for symbol in binary.undefined.iter().filter(|symbol| !(has_runtime && symbol.starts_with("cuda"))) {
            if let Some(cause) =
                device_cause(symbol).filter(|_| binaries.iter().all(|(_, other)| !other.defined.contains(symbol)))
            {
                report.findings.push(about(
                    cause,
                    Some(symbol),
                    format!("{name} refers to `{symbol}`, which only a device has."),
                ));
            }
        }
        for library in binary.needed.iter().filter(|library| !is_system_library(library) && !provided(library)) {
            report.findings.push(about(
                "bundle-file-missing",
                Some(library),
                format!("{name} needs {library}, which is not with it."),
            ));
        }
        if binary.executable_stack {
            let message = format!("{name} asks for an executable stack, which glibc 2.41 and later refuse.");
            report.findings.push(about("glibc-execstack", None, message).into_warning());
        }
        report.glibc = report.glibc.max(binary.glibc);
    }
    report.findings.sort_by_key(|found| found.severity);
    report
}

/// Scans a bundle before it is packed.
///
/// Only a fault of the image itself is an error. Artifacts often hold plug-ins that nothing loads, and the
/// check shows whether they matter.
pub(crate) fn scan_bundle(listing: &Listing, toolchain: &Toolchain) -> Result<Report> {
    let mut provided: BTreeSet<String> = listing.keys().map(|path| file_name(Path::new(path))).collect();
    if !listing.contains_key(toolchain.pin.platform.julia_path()) {
        provided.extend(runtime::libraries(toolchain)?.into_keys());
    }
    let loadable = listing.iter().filter_map(|(path, content)| match content {
        Content::File(file) if path.contains(std::env::consts::DLL_SUFFIX) || path.contains("bin/") => {
            Some((path.clone(), file.clone()))
        }
        _ => None,
    });
    let mut report = scan(&loadable.collect(), &|library| provided.contains(library) || is_julia_library(library));
    let weigh = |found: Finding| {
        let is_in_image = found.file.as_ref().is_some_and(|file| toolchain.pin.platform.is_part_of_image(file));
        if is_in_image { found } else { found.into_warning() }
    };
    report.findings = report.findings.into_iter().map(weigh).collect();
    Ok(report)
}
