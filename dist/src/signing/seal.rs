//! A machine's signature on a build. Whoever can write to staging can write any record there, but
//! not one with another machine's seal.

use jlkiln_matrix::record::Record;
use jlkiln_matrix::record::recipe::{Seal, claim};

use super::keys::{PublicKey, SecretKey};

pub fn sign(record: &Record, key: &SecretKey) -> Seal {
    let signature = key.sign(claim(record).to_string().as_bytes());
    Seal { key: key.public().to_pem(), signature: hex::encode(signature) }
}

/// Whether `record` has a seal that its key did not make.
pub fn is_forged(record: &Record) -> bool {
    record.seal.as_ref().is_some_and(|seal| {
        // One key in two spellings would pass for two machines.
        let key = PublicKey::try_from(seal.key.clone()).ok().filter(|key| key.to_pem() == seal.key);
        let signature = hex::decode(&seal.signature).unwrap_or_default();
        !key.is_some_and(|key| key.verifies(claim(record).to_string().as_bytes(), &signature))
    })
}
