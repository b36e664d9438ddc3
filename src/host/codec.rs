//! The one use of bincode: small records that are stored or sent.

use serde::{Serialize, de::DeserializeOwned};

use super::Error;

/// What decoding one record may allocate, whatever its bytes claim.
const LIMIT: usize = 16 << 20;

/// Stored or received bytes that this version cannot read.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

impl From<Corrupt> for Error {
    fn from(_: Corrupt) -> Self {
        Error::new("change is corrupt, or of an unknown format version")
    }
}

/// Appends the record.
#[inline]
pub fn encode_into(record: &impl Serialize, out: &mut impl std::io::Write) {
    bincode::serde::encode_into_std_write(record, out, bincode::config::standard())
        .expect("the buffer has room");
}

/// Writes the record at the start of a buffer that is known to be large enough, and gives its length.
#[inline(always)]
pub fn encode_in(record: &impl Serialize, buffer: &mut [u8]) -> usize {
    bincode::serde::encode_into_slice(record, buffer, bincode::config::standard())
        .expect("the buffer has room")
}

pub fn encode(record: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::with_capacity(64);
    encode_into(record, &mut out);
    out
}

/// The record at the start of the bytes, and the bytes after it.
#[inline]
pub fn decode_prefix<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), Corrupt> {
    let config = bincode::config::standard().with_limit::<LIMIT>();
    let (record, used) = bincode::serde::decode_from_slice(bytes, config).map_err(|_| Corrupt)?;
    Ok((record, &bytes[used..]))
}

/// The record that the bytes hold, with nothing after it.
#[inline]
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Corrupt> {
    match decode_prefix(bytes)? {
        (record, []) => Ok(record),
        _ => Err(Corrupt),
    }
}
