use std::collections::BTreeMap;
use std::io::{self, BufReader, Write};
use std::path::Path;

use fs_err as fs;
use gzp::ZWriter;
use gzp::deflate::Gzip;
use gzp::par::compress::{Compression, ParCompressBuilder};
use jlkiln_matrix::Digest;
use jlkiln_matrix::digest::{Archive, Layer};
use tar::{EntryType, Header};

use super::listing::{Content, Listing};
use super::parts::Parts;
use super::tree_hash::{self, BlobReader, Tree};
use crate::files::{self, Hashing};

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

/// The digest of each file in an archive, by its path there.
pub type Digests = BTreeMap<String, Digest>;

/// Writes `listing` to `output`. Equal listings give equal bytes: no order, time or owner gets in.
pub fn pack(effort: Effort, listing: &Listing, output: &Path) -> io::Result<Archive> {
    write_file(effort, listing, output, None)
}

/// As [`pack`]. The digests are of the very bytes that were packed, whatever becomes of the files.
pub fn pack_and_hash(listing: &Listing, output: &Path) -> io::Result<(Archive, Digests)> {
    let mut digests = Digests::new();
    Ok((write_file(Effort::Usual, listing, output, Some(&mut digests))?, digests))
}

/// As [`pack`], in parts of at most `part_size` bytes. Each is a
/// [`layer_file`](super::layer_file) in `folder`.
pub fn pack_layer(
    name: &str,
    effort: Effort,
    listing: &Listing,
    folder: &Path,
    part_size: u64,
) -> io::Result<Layer> {
    let (output, contents) = write(effort, listing, Parts::new(folder, part_size), None)?;
    let Contents { unpacked_size, tree_sha1 } = contents;
    Ok(Layer {
        name: name.into(),
        artifact: None,
        parts: output.finish()?,
        unpacked_size,
        tree_sha1,
    })
}

/// The `tree_sha1` that an archive of `listing` would have.
pub fn tree_sha1(listing: &Listing) -> io::Result<String> {
    Ok(append_all(&mut tar::Builder::new(io::sink()), listing, None)?.tree_sha1)
}

fn write_file(
    effort: Effort,
    listing: &Listing,
    output: &Path,
    digests: Option<&mut Digests>,
) -> io::Result<Archive> {
    let output = Hashing::new(fs::File::create(output)?);
    let (output, Contents { unpacked_size, tree_sha1 }) = write(effort, listing, output, digests)?;
    Ok(Archive { blob: output.blob(), unpacked_size, tree_sha1, layers: Vec::new() })
}

struct Contents {
    unpacked_size: u64,
    tree_sha1: String,
}

fn write<W: Write + Send + 'static>(
    effort: Effort,
    listing: &Listing,
    output: W,
    digests: Option<&mut Digests>,
) -> io::Result<(W, Contents)> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut gzip = ParCompressBuilder::<Gzip>::new()
        .compression_level(Compression::new(effort as u32))
        .buffer_size(BLOCK)
        .and_then(|builder| builder.num_threads(threads))
        .map_err(io::Error::other)?
        .from_writer(Unfailing(Ok(output)));
    let contents = append_all(&mut tar::Builder::new(&mut gzip), listing, digests);
    let output = gzip.finish().map_err(io::Error::other)?.0?;
    Ok((output, contents?))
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
) -> io::Result<Contents> {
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
    Ok(Contents { unpacked_size: total, tree_sha1: hex::encode(tree.hash()) })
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
