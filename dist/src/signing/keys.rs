//! Ed25519 keys, in the PEM forms that OpenSSL and cosign read.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use fs_err as fs;
use jlkiln_matrix::{Digest, text};
use serde::{Deserialize, Serialize};

use crate::store::{Store, layout};
use crate::{Error, Refusal, Result, files};

const MAX_KEY_FILE: u64 = 64 << 10;

/// The PEM block in `text`, whatever a shell or a secret store did to its line breaks and
/// indentation.
fn tidy(text: &str, label: &str) -> Option<String> {
    let begin = format!("-----BEGIN {label}-----");
    let end = format!("-----END {label}-----");
    let body: String = text
        .split_once(&begin)?
        .1
        .split_once(&end)?
        .0
        .replace("\\n", "")
        .split_whitespace()
        .collect();
    let lines: Vec<&str> =
        body.as_bytes().chunks(64).filter_map(|line| std::str::from_utf8(line).ok()).collect();
    Some(format!("{begin}\n{}\n{end}\n", lines.join("\n")))
}

fn read(path: &Path) -> Result<String> {
    files::read_text(path, MAX_KEY_FILE)
        .map_err(|error| Error::Invalid(format!("cannot read the key: {error}")))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey(VerifyingKey);

impl PublicKey {
    pub fn load(path: &Path) -> Result<Self> {
        Self::try_from(read(path)?)
            .map_err(|reason| Error::Invalid(format!("{}: {reason}", path.display())))
    }

    /// The key with this fingerprint, from the copy in `store`. The store need not be trusted.
    pub fn from_store(store: &Store, fingerprint: Digest) -> Result<Self> {
        for name in [layout::public_key(fingerprint), layout::PUBLIC_KEY.into()] {
            let Some((bytes, _)) = store.get(&name, MAX_KEY_FILE)? else { continue };
            let key = Self::try_from(text::decode(&bytes)).ok();
            if let Some(key) = key.filter(|key| key.fingerprint() == fingerprint) {
                return Ok(key);
            }
        }
        if !store.exists(layout::INDEX)? {
            return Err(crate::store::no_index(store));
        }
        Err(Refusal::BadSignature { what: "the index".into(), key: fingerprint.short() }.into())
    }

    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.0.as_bytes())
    }

    pub fn to_pem(&self) -> String {
        self.0.to_public_key_pem(LineEnding::LF).expect("an Ed25519 key always encodes")
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature)
            .is_ok_and(|signature| self.0.verify_strict(message, &signature).is_ok())
    }
}

/// A short fingerprint.
impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.fingerprint().short())
    }
}

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.contains("PRIVATE KEY") {
            return Err(
                "this is a private key. Keep it secret, and name the `.pub` file beside it.",
            );
        }
        let key =
            tidy(&text, "PUBLIC KEY").and_then(|pem| VerifyingKey::from_public_key_pem(&pem).ok());
        key.map(Self).ok_or("this is not an Ed25519 public key in PEM form. Get the `.pub` file from the publisher.")
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_pem()
    }
}

pub struct SecretKey(SigningKey);

impl SecretKey {
    pub fn generate() -> Self {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).expect("the system has a random number generator");
        Self(SigningKey::from_bytes(&seed))
    }

    /// `origin` names where the text came from. The text itself never appears in an error.
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let key = tidy(text, "PRIVATE KEY").and_then(|pem| SigningKey::from_pkcs8_pem(&pem).ok());
        key.map(Self).ok_or_else(|| {
            Error::Invalid(format!(
                "{origin} is not an Ed25519 private key in PEM form. `jlkiln keygen` makes one."
            ))
        })
    }

    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&read(path)?, &path.display().to_string())
    }

    /// Writes the key for its owner's eyes only, and the public key beside it. It never overwrites
    /// a key.
    pub fn save(&self, path: &Path) -> Result<PathBuf> {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let taken = |file: &Path| {
            let advice = "Name another file, so that no key is lost.";
            Error::Invalid(format!("{} exists already. {advice}", file.display()))
        };
        let public = public_path(path);
        if !path.exists() && public.symlink_metadata().is_ok() {
            return Err(taken(&public));
        }
        let pem = KeypairBytes { secret_key: self.0.to_bytes(), public_key: None }
            .to_pkcs8_pem(LineEnding::LF)
            .expect("an Ed25519 key always encodes");
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(pem.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path).map_err(|error| match error.error.kind() {
            std::io::ErrorKind::AlreadyExists => taken(path),
            _ => Error::Io(error.error),
        })?;
        files::replace(&public, self.public().to_pem().as_bytes())?;
        Ok(public)
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.0.sign(message).to_bytes()
    }
}

/// Where the public half of the key at `secret` is kept.
pub fn public_path(secret: &Path) -> PathBuf {
    if secret.extension().is_some_and(|end| end == "key") {
        secret.with_extension("pub")
    } else {
        secret.with_added_extension("pub")
    }
}
