//! The bytes of a stored lock, and of one change on its way to replicas and the AOF.
//!
//! ```text
//! lock:    mode, pinned, then for each holder: fence, deadline, count, length of owner, owner
//! change:  version:1, kind:1, deadline:8, fence:8, count:4, permits:4, owner
//!          version:1, kind:1, time:8
//!          version:1, kind:1
//!          version:1, kind:1, lock or nothing
//! ```
//!
//! A lock's numbers are the codec's, and its version is its module type's. A change's are
//! little-endian, with these widths in bytes.

use smallvec::SmallVec;

use super::fence;
use super::holders::Holders;
use super::owner::{self, Owner};
use super::state::{Grant, Hold, Lock, Mode};
use crate::host::Millis;
use crate::host::codec::{self, Corrupt};

pub const VERSION: u8 = 1;

const LAPSE: u8 = 0;
const PIN: u8 = 4;
const ASIDE: u8 = 5;
const EXCLUSIVE: u8 = 1;
const SHARED: u8 = 2;
const PERMITS: u8 = 3;

pub fn encode(lock: &Lock) -> Vec<u8> {
    let mut out = codec::encode(&(lock.mode, lock.pinned.is_some()));
    for (owner, hold) in lock.holders.iter() {
        codec::encode_into(&(hold.grant(), owner.len()), &mut out);
        out.extend_from_slice(owner);
    }
    out
}

pub fn decode(bytes: &[u8]) -> Result<Lock, Corrupt> {
    let ((mode, pinned), mut rest) = codec::decode_prefix(bytes)?;
    let mut lock = Lock {
        mode,
        pinned: bool::then(pinned, Default::default),
        ..Lock::default()
    };
    loop {
        let ((grant, len), after): ((Grant, usize), _) = codec::decode_prefix(rest)?;
        let (owner, after) = after.split_at_checked(len).ok_or(Corrupt)?;
        check(owner, mode, grant)?;
        if grant.count == 0 || !lock.admits(mode) || lock.holders.get(owner).is_some() {
            return Err(Corrupt);
        }
        lock.holders
            .insert(Owner::from_slice(owner), Hold::stored(grant));
        rest = after;
        if rest.is_empty() {
            return Ok(lock);
        }
    }
}

fn check(owner: &[u8], mode: Mode, grant: Grant) -> Result<(), Corrupt> {
    let valid = owner::LENGTHS.contains(&owner.len())
        && mode.capacity() > 0
        && (1..fence::LIMIT).contains(&grant.fence)
        && (0..Millis::MAX).contains(&grant.deadline);
    valid.then_some(()).ok_or(Corrupt)
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Corrupt> {
    let (first, rest) = bytes.split_first_chunk().ok_or(Corrupt)?;
    *bytes = rest;
    Ok(*first)
}

/// A result for a replica to copy. But for `Aside`, its size does not depend on the number of holders.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// This is now the owner's hold. A count of 0 ends it.
    Hold(&'a [u8], Mode, Grant),
    /// The holds with a deadline before this time have run out.
    Lapse(Millis),
    /// The lock has been written back after an eviction.
    Pin,
    /// This stored lock has been evicted and awaits its writing back; with no bytes, it no longer does.
    Aside(&'a [u8]),
}

impl<'a> Change<'a> {
    /// Every grant pays for this, hence fixed offsets rather than the codec.
    #[inline(always)]
    pub fn encode(self) -> SmallVec<[u8; 64]> {
        let mut out = [0; 64];
        (out[0], out[1]) = (VERSION, LAPSE);
        match self {
            Self::Pin => SmallVec::from_slice(&[VERSION, PIN]),
            Self::Aside(stored) => [&[VERSION, ASIDE], stored].concat().into(),
            Self::Lapse(time) => {
                out[2..10].copy_from_slice(&time.to_le_bytes());
                SmallVec::from_buf_and_len(out, 10)
            }
            Self::Hold(owner, mode, grant) => {
                let (kind, permits) = match mode {
                    Mode::Exclusive => (EXCLUSIVE, 0),
                    Mode::Shared => (SHARED, 0),
                    Mode::Permits(n) => (PERMITS, n),
                };
                out[1] = kind;
                out[2..10].copy_from_slice(&grant.deadline.to_le_bytes());
                out[10..18].copy_from_slice(&grant.fence.to_le_bytes());
                out[18..22].copy_from_slice(&grant.count.to_le_bytes());
                out[22..26].copy_from_slice(&permits.to_le_bytes());
                let mut out = SmallVec::from_buf_and_len(out, 26);
                out.insert_from_slice(26, owner);
                out
            }
        }
    }

    pub fn decode(mut bytes: &'a [u8]) -> Result<Self, Corrupt> {
        let [VERSION, kind] = take(&mut bytes)? else {
            return Err(Corrupt);
        };
        match kind {
            PIN if bytes.is_empty() => return Ok(Self::Pin),
            ASIDE if bytes.is_empty() || decode(bytes).is_ok() => return Ok(Self::Aside(bytes)),
            _ => {}
        }
        let deadline = Millis::from_le_bytes(take(&mut bytes)?);
        if kind == LAPSE && bytes.is_empty() {
            return Ok(Self::Lapse(deadline));
        }
        let grant = Grant {
            deadline,
            fence: i64::from_le_bytes(take(&mut bytes)?),
            count: u32::from_le_bytes(take(&mut bytes)?),
        };
        let mode = match (kind, u32::from_le_bytes(take(&mut bytes)?)) {
            (EXCLUSIVE, 0) => Mode::Exclusive,
            (SHARED, 0) => Mode::Shared,
            (PERMITS, n) => Mode::Permits(n),
            _ => return Err(Corrupt),
        };
        check(bytes, mode, grant).map(|()| Self::Hold(bytes, mode, grant))
    }

    /// A hold displaces those that it cannot stand beside, so any changes leave a valid lock.
    pub fn apply(self, lock: &mut Lock) {
        match self {
            Self::Pin => {
                lock.pinned.get_or_insert_default();
            }
            Self::Aside(_) => {}
            Self::Lapse(time) => {
                lock.holders.lapse(time);
            }
            Self::Hold(owner, mode, grant) => {
                lock.holders.update(owner, |hold| hold.count = 0);
                if grant.count > 0 {
                    if !lock.admits(mode) {
                        lock.holders = Holders::default();
                    }
                    lock.mode = mode;
                    lock.holders
                        .insert(Owner::from_slice(owner), Hold::stored(grant));
                }
            }
        }
    }

    /// The changes that build `lock` from nothing.
    pub fn all_of(lock: &'a Lock) -> impl Iterator<Item = Self> {
        let holders = lock.holders.iter();
        let holds = holders.map(|(owner, hold)| Self::Hold(owner, lock.mode, hold.grant()));
        holds.chain(lock.pinned.as_ref().map(|_| Self::Pin))
    }
}
