//! Reading a record, which its digest vouches for.

use jlkiln_matrix::record::{self, Record};
use jlkiln_matrix::{Blob, Digest};

use super::{Store, layout};
use crate::Result;
use crate::format::parse_versioned;

pub const MAX_RECORD_SIZE: u64 = 64 << 20;
pub const MAX_LOG_SIZE: u64 = 64 << 20;

pub fn read_record(store: &Store, digest: Digest) -> Result<Record> {
    Ok(read_record_and_blob(store, digest)?.0)
}

pub(crate) fn read_record_and_blob(store: &Store, digest: Digest) -> Result<(Record, Blob)> {
    let key = layout::record(digest);
    let bytes = store.get_exact(&key, digest, MAX_RECORD_SIZE)?;
    Ok((
        parse_versioned(&key, &bytes, record::FORMAT)?,
        Blob { sha256: digest, size: bytes.len() as u64 },
    ))
}
