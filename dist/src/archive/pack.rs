use std::collections::BTreeMap;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use fs_err as fs;
use gzp::ZWriter;
use gzp::deflate::Gzip;
use gzp::par::compress::{Compression, ParCompressBuilder};
use jlkiln_matrix::Digest;
use jlkiln_matrix::digest::Archive;
use tar::{EntryType, Header};
use walkdir::WalkDir;

use super::link_stays_inside;
use super::tree_hash::{self, BlobReader, Tree};
use crate::files::{self, Hashing, RealPath};

const BLOCK: usize = 1 << 20;
/// Each thread holds a few blocks, so this bounds the memory on a large machine.
const MAX_THREADS: usize = 12;

/// How hard an archive is compressed. Each value is a level of `gzip`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// For an image that is only tried out.
    Least = 1,
    /// Within a tenth of `gzip`'s size on Julia images, in a fraction of its time.
    Usual = 4,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    File(PathBuf),
    Bytes(Vec<u8>),
    Script(String),
    Link(String),
    EmptyFolder,
}

impl Content {
    pub fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

/// An archive's entries, by their path in it, with `/` between folders.
pub type Listing = BTreeMap<String, Content>;

/// Adds all of `folder` to `listing` under `prefix`.
///
/// A link is never followed: one that leads out of `folder` is left out, so that a build cannot get
/// a file that it may not read into a download.
pub fn list_folder(listing: &mut Listing, prefix: &str, folder: &Path) -> io::Result<()> {
    let top = folder.real_path()?;
    for entry in WalkDir::new(&top).min_depth(1) {
        let entry = entry?;
        let path = entry.path().strip_prefix(&top).unwrap_or(entry.path());
        let kind = entry.file_type();
        let content = if kind.is_file() {
            Some(Content::File(entry.path().into()))
        } else if kind.is_symlink() {
            link_target(&top, path)?.map(|target| Content::Link(files::with_slashes(&target)))
        } else if kind.is_dir() && fs::read_dir(entry.path())?.next().is_none() {
            Some(Content::EmptyFolder)
        } else {
            None
        };
        if let Some(content) = content {
            listing.insert(files::with_slashes(&Path::new(prefix).join(path)), content);
        }
    }
    Ok(())
}

/// A relative target for the link at `path` under `top`, or `None` if the link leads out of `top`.
fn link_target(top: &Path, path: &Path) -> io::Result<Option<PathBuf>> {
    let target = fs::read_link(top.join(path))?;
    if link_stays_inside(path, &target) {
        return Ok(Some(target));
    }
    let up_to_top: PathBuf = path.components().skip(1).map(|_| "..").collect();
    let real = top.join(path).real_path().ok();
    Ok(real.and_then(|real| Some(up_to_top.join(real.strip_prefix(top).ok()?))))
}

/// The digest of each file in an archive, by its path there.
pub type Digests = BTreeMap<String, Digest>;

/// Writes `listing` to `output`. Equal listings give equal bytes: no order, time or owner gets in.
pub fn pack(effort: Effort, listing: &Listing, output: &Path) -> io::Result<Archive> {
    write(effort, listing, output, None)
}

/// As [`pack`]. The digests are of the very bytes that were packed, whatever becomes of the files.
pub fn pack_and_hash(listing: &Listing, output: &Path) -> io::Result<(Archive, Digests)> {
    let mut digests = Digests::new();
    Ok((write(Effort::Usual, listing, output, Some(&mut digests))?, digests))
}

fn write(
    effort: Effort,
    listing: &Listing,
    output: &Path,
    digests: Option<&mut Digests>,
) -> io::Result<Archive> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut gzip = ParCompressBuilder::<Gzip>::new()
        .compression_level(Compression::new(effort as u32))
        .buffer_size(BLOCK)
        .and_then(|builder| builder.num_threads(threads))
        .map_err(io::Error::other)?
        .from_writer(Unfailing(Ok(Hashing::new(fs::File::create(output)?))));
    let written = append_all(&mut tar::Builder::new(&mut gzip), listing, digests);
    let file = gzip.finish().map_err(io::Error::other)?.0?;
    let (unpacked_size, tree) = written?;
    Ok(Archive { blob: file.blob(), unpacked_size, tree_sha1: hex::encode(tree.hash()) })
}

/// Keeps the first error for later, because the compressor panics if it is finished after a failed
/// write.
struct Unfailing<W>(io::Result<W>);

impl<W: Write> Write for Unfailing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Ok(Err(error)) = self.0.as_mut().map(|inner| inner.write_all(bytes)) {
            self.0 = Err(error);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn append_all(
    tar: &mut tar::Builder<impl Write>,
    listing: &Listing,
    mut digests: Option<&mut Digests>,
) -> io::Result<(u64, Tree)> {
    let mut total = 0;
    let mut tree = Tree::default();
    for (path, content) in listing {
        let (reader, size, executable): (Box<dyn io::Read>, u64, bool) = match content {
            Content::File(source) => {
                let file = fs::File::open(source)?;
                let metadata = file.metadata()?;
                let buffer =
                    BufReader::with_capacity(metadata.len().min(BLOCK as u64) as usize, file);
                (Box::new(buffer), metadata.len(), files::is_executable(source))
            }
            Content::Bytes(bytes) => (Box::new(&bytes[..]), bytes.len() as u64, false),
            Content::Script(text) => (Box::new(text.as_bytes()), text.len() as u64, true),
            Content::Link(target) => {
                tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?;
                tree.insert(path, "120000", tree_hash::blob(target.as_bytes()));
                continue;
            }
            Content::EmptyFolder => {
                tar.append_data(&mut header(EntryType::Directory, 0o755, 0), path, io::empty())?;
                continue;
            }
        };
        let (mode, git_mode) = if executable { (0o755, "100755") } else { (0o644, "100644") };
        let mut hashing = digests.is_some().then(|| Hashing::new(io::sink()));
        let mut reader = BlobReader::new(reader, size, hashing.as_mut());
        tar.append_data(&mut header(EntryType::Regular, mode, size), path, &mut reader)?;
        let hash = reader
            .finish()
            .ok_or_else(|| io::Error::other(format!("{path} changed while it was packed")))?;
        tree.insert(path, git_mode, hash);
        if let (Some(digests), Some(hashing)) = (&mut digests, hashing) {
            digests.insert(path.clone(), hashing.blob().sha256);
        }
        total += size;
    }
    tar.finish()?;
    Ok((total, tree))
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
