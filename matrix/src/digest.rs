//! Content addresses.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// A SHA-256 digest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digest of a value's JSON form. Maps inside the value must be ordered.
    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of(serde_json::to_vec(value).expect("plain data always serialises"))
    }

    /// Whether `digits` are 8 or more of this digest's first, as a person would name it.
    pub fn is_named_by(&self, digits: &str) -> bool {
        let digits = digits.trim_start_matches("sha256:").to_ascii_lowercase();
        digits.len() >= 8 && self.to_string().starts_with(&digits)
    }

    /// Enough digits to tell digests apart in a message or a folder name.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..8])
    }
}

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.pad(std::str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| format!("`{text}` is not 64 hexadecimal digits"))?;
        Ok(Self(bytes))
    }
}

serde_as_text!(Digest);

/// Stored bytes, named by their content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub sha256: Digest,
    pub size: u64,
}

impl Blob {
    pub fn of(bytes: &[u8]) -> Self {
        Self { sha256: Digest::of(bytes), size: bytes.len() as u64 }
    }
}

/// A gzipped tar file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Archive {
    #[serde(flatten)]
    pub blob: Blob,
    /// The sum of its files' sizes. Unpacking stops at this many bytes.
    pub unpacked_size: u64,
    /// Git's hash of the unpacked tree, by which Pkg names an artifact.
    pub tree_sha1: String,
    /// What must be unpacked in the same folder, to make an image whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
}

impl Archive {
    /// The parts of all of its layers.
    pub fn parts(&self) -> impl Iterator<Item = Blob> {
        self.layers.iter().flat_map(|layer| layer.parts.iter().copied())
    }

    /// With its layers.
    pub fn download_size(&self) -> u64 {
        self.blob.size + self.layers.iter().map(Layer::size).sum::<u64>()
    }

    /// With its layers.
    pub fn installed_size(&self) -> u64 {
        self.unpacked_size + self.layers.iter().map(|layer| layer.unpacked_size).sum::<u64>()
    }
}

/// Files of an image that other images have too, such as a large artifact. They are a gzipped tar
/// file of their own, which a store and a machine each keep once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// For people.
    pub name: String,
    /// The hash of the artifact that it holds, by which a Julia depot may have the same files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifact: Option<String>,
    /// The tar file is these, one after another.
    pub parts: Vec<Blob>,
    pub unpacked_size: u64,
    pub tree_sha1: String,
}

impl Layer {
    /// The most that one part has. GitHub takes no file of 2 GiB.
    pub const PART_SIZE: u64 = 2_000_000_000;

    /// It covers all that says which files the layer has, so that one publisher's layer cannot pass
    /// for another's.
    pub fn id(&self) -> Digest {
        Digest::of_json(&(&self.parts, &self.tree_sha1))
    }

    pub fn size(&self) -> u64 {
        self.parts.iter().map(|part| part.size).sum()
    }
}
