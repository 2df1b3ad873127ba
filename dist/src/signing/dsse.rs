//! Signed envelopes, as <https://github.com/secure-systems-lab/dsse> defines them.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use serde::{Deserialize, Serialize};

use super::keys::{PublicKey, SecretKey};
use crate::Refusal;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload: String,
    payload_type: String,
    signatures: Vec<Signature>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Signature {
    #[serde(default)]
    keyid: String,
    sig: String,
}

fn signed_bytes(payload_type: &str, body: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), body.len()).as_bytes(), body]
        .concat()
}

fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok()
}

impl Envelope {
    pub fn sign(payload_type: &str, body: &impl Serialize, key: &SecretKey) -> Self {
        let body = serde_json::to_vec(body).expect("a payload is plain data");
        let sig = STANDARD.encode(key.sign(&signed_bytes(payload_type, &body)));
        Self {
            payload: STANDARD.encode(body),
            payload_type: payload_type.into(),
            signatures: vec![Signature { keyid: key.public().to_string(), sig }],
        }
    }

    pub fn parse(what: &str, bytes: &[u8]) -> Result<Self, Refusal> {
        serde_json::from_slice(bytes)
            .map_err(|error| Refusal::Malformed { what: what.into(), reason: error.to_string() })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an envelope is plain data")
    }

    /// The payload, if it has the expected type and `key` signed it.
    pub fn open(
        &self,
        what: &str,
        payload_type: &str,
        key: &PublicKey,
    ) -> Result<Vec<u8>, Refusal> {
        let malformed = |reason: String| Refusal::Malformed { what: what.into(), reason };
        if self.payload_type != payload_type {
            return Err(malformed(format!("its payload is not of type {payload_type}")));
        }
        let body =
            decode(&self.payload).ok_or_else(|| malformed("its payload is not base64".into()))?;
        let message = signed_bytes(payload_type, &body);
        // Each signature costs a pass over the payload, so a long list of them is not worked
        // through.
        let mut signatures =
            self.signatures.iter().take(8).filter_map(|signature| decode(&signature.sig));
        if signatures.any(|signature| key.verifies(&message, &signature)) {
            Ok(body)
        } else {
            Err(Refusal::BadSignature { what: what.into(), key: key.to_string() })
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_signed_bytes_match_the_specification() {
        let bytes = super::signed_bytes("http://example.com/HelloWorld", b"hello world");
        assert_eq!(bytes, b"DSSEv1 29 http://example.com/HelloWorld 11 hello world");
    }
}
