//! Old readers: a plain GET of an entry becomes CACHE.GET.
//!
//! The command filter has no database, so it asks an index of the names of all entries. Each entry
//! holds a 56-bit keyed hash of its name there for as long as it exists. The index is only a hint:
//! CACHE.GET answers any other key as GET does.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashTable;
use lazy_static::lazy_static;
use parking_lot::Mutex;

use super::settings::GET_FILTER;
use crate::host::filter::Seen;

/// Six bytes of the hash. A seventh picks the shard.
type Tag = [u8; 6];

/// In shards, so that no table is large enough for its growth to stall the server. Locked, because
/// entries are also freed on a background thread. A name is there once for each entry that has it.
static SHARDS: [Mutex<HashTable<Tag>>; 256] = [const { Mutex::new(HashTable::new()) }; 256];
static COUNT: AtomicU64 = AtomicU64::new(0);

lazy_static! {
    static ref HASHER: ahash::RandomState = ahash::RandomState::new();
}

/// An entry's place in the index.
pub struct Name(Hash);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Hash(u8, Tag);

impl Hash {
    #[inline]
    fn of(name: &[u8]) -> Self {
        let [tag @ .., shard, _] = HASHER.hash_one(name).to_le_bytes();
        Self(shard, tag)
    }
}

/// The table uses the lowest and the highest bits.
#[inline]
fn spread(&[a, b, c, d, e, f]: &Tag) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, f])
}

impl Name {
    pub fn index(name: &[u8]) -> Self {
        let hash @ Hash(shard, tag) = Hash::of(name);
        SHARDS[usize::from(shard)]
            .lock()
            .insert_unique(spread(&tag), tag, spread);
        COUNT.fetch_add(1, Relaxed);
        Self(hash)
    }

    pub fn is(&self, name: &[u8]) -> bool {
        self.0 == Hash::of(name)
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let Hash(shard, tag) = self.0;
        let mut table = SHARDS[usize::from(shard)].lock();
        if let Ok(found) = table.find_entry(spread(&tag), |other| *other == tag) {
            found.remove();
        }
        let len = table.len();
        if table.capacity() > 8 * len.max(4) {
            table.shrink_to(2 * len, spread);
        }
        COUNT.fetch_sub(1, Relaxed);
    }
}

/// The number of entries on this node.
pub fn count() -> u64 {
    COUNT.load(Relaxed)
}

/// The cache's part of the command filter.
#[inline]
pub fn redirect_get(command: &mut Seen<'_>) {
    if count() > 0 && command.is("get") && GET_FILTER.is_on() && names_an_entry(command) {
        command.rename("CACHE.GET");
    }
}

fn names_an_entry(command: &Seen<'_>) -> bool {
    let indexed = command
        .word(1)
        .map(Hash::of)
        .is_some_and(|Hash(shard, tag)| {
            let table = SHARDS[usize::from(shard)].lock();
            table.find(spread(&tag), |other| *other == tag).is_some()
        });
    // With a second argument, GET must stay the error that it is.
    indexed && command.word(2).is_none()
}
