//! SHA-256, in hexadecimal.

use sha2::{Digest, Sha256};

pub fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A name for something that only needs to differ from its neighbours.
pub fn short(bytes: impl AsRef<[u8]>) -> String {
    of_bytes(bytes)[..16].to_owned()
}
