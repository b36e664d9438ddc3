//! The names of entries that may stay, in any number.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashTable;
use parking_lot::Mutex;

use super::Hash;

/// Six bytes of the hash. The seventh picks the shard.
type Tag = [u8; 6];

/// In shards, so that no table is large enough for its growth to stall the server.
static SHARDS: [Shard; 256] = [const { Shard::new() }; 256];

#[inline]
fn find(hash: Hash) -> (&'static Shard, Tag) {
    let [tag @ .., shard, _] = hash.to_le_bytes();
    (&SHARDS[usize::from(shard)], tag)
}

#[inline]
pub fn has(hash: Hash) -> bool {
    let (shard, tag) = find(hash);
    shard.has(tag)
}

#[inline(never)]
pub fn add(hash: Hash) {
    let (shard, tag) = find(hash);
    shard.add(tag);
}

#[inline(never)]
pub fn remove(hash: Hash) {
    let (shard, tag) = find(hash);
    shard.remove(tag);
}

/// The number in each shard.
pub fn counts() -> impl Iterator<Item = usize> {
    SHARDS.iter().map(|shard| shard.tags.lock().table.len())
}

/// The table uses the lowest and the highest bits.
#[inline]
fn spread(&[a, b, c, d, e, f]: &Tag) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, f])
}

struct Shard {
    /// A bit for each tag in the table, and for some that have left it. Most GETs of other keys
    /// read no more than this, and take no lock.
    summary: [AtomicU64; 32],
    /// Locked, because entries are also freed on a background thread.
    tags: Mutex<Tags>,
}

struct Tags {
    /// A name is here once for each entry that has it.
    table: HashTable<Tag>,
    removed_since_summary: usize,
}

/// The tag's word and bit in a summary.
#[inline]
fn summary_bit(tag: &Tag) -> (usize, u64) {
    (usize::from(tag[3] % 32), 1 << (tag[4] % 64))
}

impl Shard {
    const fn new() -> Self {
        let tags = Tags {
            table: HashTable::new(),
            removed_since_summary: 0,
        };
        Self {
            summary: [const { AtomicU64::new(0) }; 32],
            tags: Mutex::new(tags),
        }
    }

    #[inline]
    fn has(&self, tag: Tag) -> bool {
        let (word, bit) = summary_bit(&tag);
        self.summary[word].load(Relaxed) & bit != 0
            && self
                .tags
                .lock()
                .table
                .find(spread(&tag), |other| *other == tag)
                .is_some()
    }

    fn add(&self, tag: Tag) {
        let ((word, bit), mut tags) = (summary_bit(&tag), self.tags.lock());
        tags.table.insert_unique(spread(&tag), tag, spread);
        self.summary[word].store(self.summary[word].load(Relaxed) | bit, Relaxed);
    }

    fn remove(&self, tag: Tag) {
        let Tags {
            table,
            removed_since_summary,
        } = &mut *self.tags.lock();
        if let Ok(found) = table.find_entry(spread(&tag), |other| *other == tag) {
            found.remove();
        }
        if table.capacity() > 8 * table.len().max(4) {
            table.shrink_to(2 * table.len(), spread);
        }
        *removed_since_summary += 1;
        if *removed_since_summary > table.len().max(16) {
            *removed_since_summary = 0;
            let mut summary = [0; 32];
            table
                .iter()
                .map(summary_bit)
                .for_each(|(word, bit)| summary[word] |= bit);
            self.summary
                .iter()
                .zip(summary)
                .for_each(|(word, bits)| word.store(bits, Relaxed));
        }
    }
}
