//! Many writes, for a store that takes them more cheaply at once than one by one.

use std::cell::RefCell;

use super::{Body, Store};
use crate::Result;

/// What is held back is applied once it has this many bytes, or this many changes.
const MAX_BYTES: usize = 8 << 20;
const MAX_COUNT: usize = 500;

pub(super) struct Change {
    pub key: String,
    /// `None` deletes the object.
    pub content: Option<Vec<u8>>,
}

/// A change is certain to be in the store only once [`Self::finish`] has returned.
pub(crate) struct Changes<'a> {
    store: &'a Store,
    held: RefCell<Vec<Change>>,
}

impl<'a> Changes<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, held: RefCell::default() }
    }

    pub fn put(&self, key: &str, body: Body<'_>) -> Result<()> {
        match body {
            _ if !self.store.storage.gathers(key) => self.store.put(key, body),
            Body::Bytes(bytes) => self.hold(key, Some(bytes.into())),
            Body::File(file) => self.hold(key, Some(fs_err::read(file)?)),
        }
    }

    pub fn delete(&self, key: &str) -> Result<()> {
        if self.store.storage.gathers(key) { self.hold(key, None) } else { self.store.delete(key) }
    }

    pub fn finish(self) -> Result<()> {
        let held = self.held.into_inner();
        if held.is_empty() { Ok(()) } else { self.store.storage.apply(&held) }
    }

    fn hold(&self, key: &str, content: Option<Vec<u8>>) -> Result<()> {
        let mut held = self.held.borrow_mut();
        held.retain(|change| change.key != key);
        held.push(Change { key: key.into(), content });
        let bytes: usize = held.iter().flat_map(|change| &change.content).map(Vec::len).sum();
        if bytes >= MAX_BYTES || held.len() >= MAX_COUNT {
            self.store.storage.apply(&std::mem::take(&mut *held))?;
        }
        Ok(())
    }
}
