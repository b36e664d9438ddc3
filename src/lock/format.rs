//! The bytes of a stored lock, and of one change on its way to replicas and the AOF.
//!
//! ```text
//! lock:    mode, then for each holder: fence, deadline, count, length of owner, owner
//! change:  version, 0, mode, fence, deadline, count, owner
//!          version, 1, time
//! ```
//!
//! Numbers are bincode's variable-length integers. A stored lock's version is its module type's.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::fence;
use super::owner::{self, Owner};
use super::state::{Grant, Hold, Lock, Mode};
use crate::host::Millis;
use crate::host::codec::{self, Corrupt};

pub const VERSION: u8 = 1;

pub fn encode(lock: &Lock) -> Vec<u8> {
    let mut out = codec::encode(&lock.mode);
    for (owner, hold) in lock.holders.iter() {
        codec::encode_into(&(hold.grant(), owner.len()), &mut out);
        out.extend_from_slice(owner);
    }
    out
}

pub fn decode(bytes: &[u8]) -> Result<Lock, Corrupt> {
    let (mode, mut rest) = codec::decode_prefix(bytes)?;
    let mut lock = Lock {
        mode,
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

/// A result for a replica to copy. Its size does not depend on the number of holders.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// This is now the owner's hold. A count of 0 ends it.
    Hold(&'a [u8], Mode, Grant),
    /// The holds with a deadline before this time have run out.
    Lapse(Millis),
}

#[derive(Serialize, Deserialize)]
enum Header {
    Hold(Mode, Grant),
    Lapse(Millis),
}

impl<'a> Change<'a> {
    pub fn encode(self) -> SmallVec<[u8; 96]> {
        const LONGEST_HEADER: usize = 32;
        let (header, owner) = match self {
            Self::Hold(owner, mode, grant) => (Header::Hold(mode, grant), owner),
            Self::Lapse(time) => (Header::Lapse(time), &[][..]),
        };
        let mut buffer = [0; 96];
        let mut room = &mut buffer[..LONGEST_HEADER];
        codec::encode_into(&(VERSION, header), &mut room);
        let len = LONGEST_HEADER - room.len();
        let mut out = SmallVec::from_buf_and_len(buffer, len);
        out.extend_from_slice(owner);
        out
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, Corrupt> {
        match codec::decode_prefix(bytes)? {
            ((VERSION, Header::Hold(mode, grant)), owner) => {
                check(owner, mode, grant).map(|()| Self::Hold(owner, mode, grant))
            }
            ((VERSION, Header::Lapse(time)), []) => Ok(Self::Lapse(time)),
            _ => Err(Corrupt),
        }
    }

    /// A hold displaces those that it cannot stand beside, so any changes leave a valid lock.
    pub fn apply(self, lock: &mut Lock) {
        match self {
            Self::Lapse(time) => {
                lock.holders.lapse(time);
            }
            Self::Hold(owner, mode, grant) => {
                lock.holders.update(owner, |hold| hold.count = 0);
                if grant.count > 0 {
                    if !lock.admits(mode) {
                        *lock = Lock::default();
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
        holders.map(|(owner, hold)| Self::Hold(owner, lock.mode, hold.grant()))
    }
}
