//! A lease's token. It carries the lease's terms, so that a key needs no list of the leases that ran
//! out, and a late fill is stored as its own caller asked, on whichever node it arrives.
//!
//! The text is the record and a checksum, in base64. The checksum covers the key's name, which binds
//! the token to it. It guards against mistakes; who may write a key is the business of ACLs.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::state::Lifetime;
use crate::host::args::MAX_DURATION;
use crate::host::{Error, Millis, Result, codec};

/// More than the longest record with its checksum.
const MAX_BYTES: usize = 48;

pub type Text = SmallVec<[u8; MAX_BYTES / 3 * 4]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub generation: u64,
    /// Counts the leases of the generation.
    pub number: u32,
    pub deadline: Millis,
    pub lifetime: Lifetime,
}

fn checksum(record: &[u8], key: &[u8]) -> [u8; 4] {
    ((xxh3_64(record) ^ xxh3_64(key)) as u32).to_le_bytes()
}

impl Token {
    pub fn to_text(self, key: &[u8]) -> Text {
        let (mut bytes, mut text) = ([0; MAX_BYTES], [0; _]);
        let len = codec::encode_in(&self, &mut bytes);
        let sum = checksum(&bytes[..len], key);
        bytes[len..][..sum.len()].copy_from_slice(&sum);
        let len = BASE64.encode_slice(&bytes[..len + sum.len()], &mut text);
        Text::from_buf_and_len(text, len.expect("the buffer has room"))
    }

    /// `None` for a token of another key. Text that is no token at all is an error, or a caller that
    /// swaps the token and the value would never cache anything, and never learn why.
    pub fn from_text(text: &[u8], key: &[u8]) -> Result<Option<Self>> {
        let mut buffer = [0; MAX_BYTES];
        let len = BASE64.decode_slice(text, &mut buffer).unwrap_or(0);
        let decoded = buffer[..len].split_last_chunk().and_then(|(record, sum)| {
            let token = codec::decode(record).ok().filter(Self::is_sound)?;
            Some((*sum == checksum(record, key)).then_some(token))
        });
        decoded.ok_or_else(|| {
            Error::new(format_args!(
                "{} is not a token from CACHE.GETORLOAD",
                Error::quote(text)
            ))
        })
    }

    fn is_sound(&self) -> bool {
        let Lifetime {
            ttl,
            jitter_percent,
            stale,
        } = self.lifetime;
        (1..=MAX_DURATION).contains(&ttl)
            && (0..=MAX_DURATION).contains(&stale)
            && jitter_percent <= 100
    }
}
