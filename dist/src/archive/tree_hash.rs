//! Git's hash of a tree, which Pkg uses to name an artifact.

use std::collections::BTreeMap;
use std::io::{self, Read};

use sha1::{Digest, Sha1};

use crate::files::Hashing;

pub(super) type Hash = [u8; 20];

fn start(kind: &str, size: u64) -> Sha1 {
    Sha1::new_with_prefix(format!("{kind} {size}\0"))
}

pub(super) fn blob(bytes: &[u8]) -> Hash {
    start("blob", bytes.len() as u64).chain_update(bytes).finalize().into()
}

/// Hashes a file of known size while it is read, and fails if the size turns out to be another.
pub(super) struct BlobReader<'a, R> {
    inner: io::Take<R>,
    hasher: Sha1,
    /// It gets the same bytes.
    sha256: Option<&'a mut Hashing<io::Sink>>,
}

impl<'a, R: Read> BlobReader<'a, R> {
    pub fn new(inner: R, size: u64, sha256: Option<&'a mut Hashing<io::Sink>>) -> Self {
        Self { inner: inner.take(size), hasher: start("blob", size), sha256 }
    }

    pub fn finish(self) -> Option<Hash> {
        (self.inner.limit() == 0).then(|| self.hasher.finalize().into())
    }
}

impl<R: Read> Read for BlobReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        if let Some(sha256) = &mut self.sha256 {
            sha256.absorb(&buffer[..count]);
        }
        Ok(count)
    }
}

/// Folders are keyed with a slash at the end, which is how git sorts them.
#[derive(Default)]
pub(super) struct Tree(BTreeMap<String, Node>);

enum Node {
    Leaf(&'static str, Hash),
    Folder(Tree),
}

impl Tree {
    pub fn insert(&mut self, path: &str, mode: &'static str, hash: Hash) {
        match path.split_once('/') {
            None if path == ".git" => {}
            Some((".git", _)) => {}
            None => drop(self.0.insert(path.into(), Node::Leaf(mode, hash))),
            Some((folder, rest)) => {
                if let Node::Folder(tree) =
                    self.0.entry(format!("{folder}/")).or_insert(Node::Folder(Self::default()))
                {
                    tree.insert(rest, mode, hash);
                }
            }
        }
    }

    pub fn hash(&self) -> Hash {
        let mut body = Vec::new();
        for (name, node) in &self.0 {
            let (mode, hash) = match node {
                Node::Leaf(mode, hash) => (*mode, *hash),
                Node::Folder(tree) if tree.0.is_empty() => continue,
                Node::Folder(tree) => ("40000", tree.hash()),
            };
            body.extend(format!("{mode} {}\0", name.trim_end_matches('/')).bytes().chain(hash));
        }
        start("tree", body.len() as u64).chain_update(body).finalize().into()
    }
}
