//! What each kind of store must be able to do. [`Store`](super::Store) says what each method is for.

use std::io::Read;

use jlkiln_matrix::Blob;

use super::network::Interrupt;
use super::{Body, Change, Condition, Listed};
use crate::Result;

pub(super) struct Opened {
    pub reader: Box<dyn Read + Send>,
    /// Where `reader` starts. A server may ignore the offset that was asked for.
    pub offset: u64,
    /// Absent where the content itself is the revision.
    pub etag: Option<String>,
}

pub(super) enum Lookup {
    Found(Opened),
    Missing,
    /// What the server said. S3 says the same of a missing key, to a caller who may not list.
    Forbidden(String),
}

impl Lookup {
    pub fn found(self) -> Option<Opened> {
        match self {
            Self::Found(opened) => Some(opened),
            Self::Missing | Self::Forbidden(_) => None,
        }
    }
}

pub(super) trait Storage: Send + Sync {
    fn open(&self, key: &str, offset: u64, interrupt: &Interrupt) -> Result<Lookup>;
    /// Returns `false` if `condition` did not hold. A reader never sees half an object.
    fn put(
        &self,
        key: &str,
        body: Body<'_>,
        condition: Condition<'_>,
        interrupt: &Interrupt,
    ) -> Result<bool>;
    fn list(&self, prefix: &str) -> Result<Vec<Listed>>;
    fn delete(&self, key: &str) -> Result<()>;

    fn exists(&self, key: &str) -> Result<bool> {
        Ok(self.open(key, 0, &Interrupt::default())?.found().is_some())
    }

    /// Whether `key` is there and, as far as the host tells without a download, is `blob`.
    fn holds(&self, key: &str, _blob: Blob) -> Result<bool> {
        self.exists(key)
    }

    /// Whether changes to `key` cost less if many are applied at once.
    fn gathers(&self, _key: &str) -> bool {
        false
    }

    fn apply(&self, changes: &[Change]) -> Result<()> {
        changes.iter().try_for_each(|Change { key, content }| match content {
            Some(bytes) => {
                let interrupt = Interrupt::default();
                self.put(key, Body::Bytes(bytes), Condition::Always, &interrupt).map(drop)
            }
            None => self.delete(key),
        })
    }

    fn history_of(&self, _key: &str) -> Option<&'static str> {
        None
    }

    fn public_address(&self) -> Option<String> {
        None
    }

    fn downloads_address(&self) -> Result<Option<String>> {
        Ok(None)
    }

    fn check_suitable(&self) -> Result<()> {
        Ok(())
    }

    fn check_room(&self) -> Result<()> {
        Ok(())
    }

    fn release_to_create(&self) -> Result<Option<String>> {
        Ok(None)
    }

    fn deploy(&self) -> Result<()> {
        Ok(())
    }
}
