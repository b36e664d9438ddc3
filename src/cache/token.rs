//! A lease's token. It carries the lease's terms, so that a key needs no list of the leases that ran
//! out, and a late fill is stored as its own caller asked, on whichever node it arrives.
//!
//! ```text
//! bits:  deadline 44, ttl 42, stale 42 | generation 64 | number 32 | jitter 8 | checksum 32
//! ```
//!
//! In base64 that is 44 characters, the longest argument that the server holds in one allocation.
//! The checksum covers the key's name, which binds the token to it. It guards against mistakes; who
//! may write a key is the business of ACLs.

use base64_simd::{AsOut, URL_SAFE_NO_PAD as BASE64};
use xxhash_rust::xxh3::xxh3_64;

use super::state::Lifetime;
use crate::host::args::MAX_DURATION;
use crate::host::{Error, Millis, Result};

const RECORD_BYTES: usize = 29;
const BYTES: usize = RECORD_BYTES + 4;
pub const DURATION_BITS: u32 = MAX_DURATION.ilog2() + 1;

/// In the year 2527.
pub const LAST_DEADLINE: Millis = (1 << (128 - 2 * DURATION_BITS)) - 1;

pub type Text = [u8; BYTES / 3 * 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub generation: u64,
    /// Counts the leases of the generation.
    pub number: u32,
    pub deadline: Millis,
    pub lifetime: Lifetime,
}

#[inline(always)]
fn checksum(bytes: &[u8; BYTES], key: &[u8]) -> [u8; 4] {
    ((xxh3_64(&bytes[..RECORD_BYTES]) ^ xxh3_64(key)) as u32).to_le_bytes()
}

impl Token {
    pub fn to_text(&self, key: &[u8]) -> Text {
        let (lifetime, deadline) = (self.lifetime, self.deadline.min(LAST_DEADLINE));
        let times = [deadline, lifetime.ttl, lifetime.stale]
            .into_iter()
            .fold(0, |times, time| times << DURATION_BITS | time as u128);
        let (mut bytes, mut text) = ([0; BYTES], [0; size_of::<Text>()]);
        bytes[..16].copy_from_slice(&times.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.generation.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.number.to_le_bytes());
        bytes[28] = lifetime.jitter_percent;
        let sum = checksum(&bytes, key);
        bytes[RECORD_BYTES..].copy_from_slice(&sum);
        let _ = BASE64.encode(&bytes, text[..].as_out());
        text
    }

    /// `None` for a token of another key. Text that is no token at all is an error, or a caller that
    /// swaps the token and the value would never cache anything, and never learn why.
    #[inline]
    pub fn from_text(text: &[u8], key: &[u8]) -> Result<Option<Self>> {
        let mut bytes = [0; BYTES];
        let decoded =
            text.len() == size_of::<Text>() && BASE64.decode(text, bytes[..].as_out()).is_ok();
        let token = Self::of(&bytes);
        if !(decoded && token.is_sound()) {
            return Err(Error::new(format_args!(
                "{} is not a token from CACHE.GETORLOAD",
                Error::quote(text)
            )));
        }
        Ok((bytes[RECORD_BYTES..] == checksum(&bytes, key)).then_some(token))
    }

    #[inline]
    fn of(bytes: &[u8; BYTES]) -> Self {
        fn field<const N: usize>(bytes: &[u8; BYTES], at: usize) -> [u8; N] {
            std::array::from_fn(|n| bytes[at + n])
        }
        let times = u128::from_le_bytes(field(bytes, 0));
        let duration = |bits: u128| bits as Millis & ((1 << DURATION_BITS) - 1);
        Self {
            generation: u64::from_le_bytes(field(bytes, 16)),
            number: u32::from_le_bytes(field(bytes, 24)),
            deadline: (times >> (2 * DURATION_BITS)) as Millis,
            lifetime: Lifetime {
                ttl: duration(times >> DURATION_BITS),
                jitter_percent: bytes[28],
                stale: duration(times),
            },
        }
    }

    fn is_sound(&self) -> bool {
        let Lifetime {
            ttl,
            jitter_percent,
            stale,
        } = self.lifetime;
        (1..=MAX_DURATION).contains(&ttl) && stale <= MAX_DURATION && jitter_percent <= 100
    }
}
