//! A few seats for the names of entries that come and go, as each miss's does. Unlike a table's lock,
//! they take no atomic instruction, which would stall the processor twice for every load.
//!
//! Only the holder of the server's lock takes a seat, and only its occupant leaves it, on any thread.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Hash;

const EMPTY: Hash = 0;

/// A name has the choice of one pair.
static SEATS: [[AtomicU64; 2]; 2048] = [const { [const { AtomicU64::new(EMPTY) }; 2] }; 2048];

#[inline]
fn pair(hash: Hash) -> &'static [AtomicU64; 2] {
    &SEATS[hash as usize % SEATS.len()]
}

#[inline]
pub fn has(hash: Hash) -> bool {
    pair(hash).iter().any(|seat| seat.load(Relaxed) == hash)
}

/// Gives the seat, if one was free.
#[inline]
pub fn add(hash: Hash) -> Option<usize> {
    let seat = usize::from(pair(hash)[0].load(Relaxed) != EMPTY);
    (pair(hash)[seat].load(Relaxed) == EMPTY).then(|| {
        pair(hash)[seat].store(hash, Relaxed);
        seat
    })
}

#[inline]
pub fn remove(hash: Hash, seat: usize) {
    pair(hash)[seat].store(EMPTY, Relaxed);
}

pub fn count() -> usize {
    let seats = SEATS.as_flattened().iter();
    seats.filter(|seat| seat.load(Relaxed) != EMPTY).count()
}
