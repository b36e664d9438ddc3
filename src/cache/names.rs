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

/// In shards, so that no table is large enough for its growth to stall the server.
static SHARDS: [Shard; 256] = [const { Shard::new() }; 256];
static COUNT: AtomicU64 = AtomicU64::new(0);

lazy_static! {
    static ref HASHER: ahash::RandomState = ahash::RandomState::new();
}

/// An entry's place in the index.
pub struct Name(Hash);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Hash {
    shard: u8,
    tag: Tag,
}

impl Hash {
    #[inline]
    fn of(name: &[u8]) -> Self {
        let [tag @ .., shard, _] = HASHER.hash_one(name).to_le_bytes();
        Self { shard, tag }
    }

    #[inline]
    fn shard(self) -> &'static Shard {
        &SHARDS[usize::from(self.shard)]
    }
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

impl Name {
    pub fn index(name: &[u8]) -> Self {
        let hash = Hash::of(name);
        hash.shard().add(hash.tag);
        COUNT.fetch_add(1, Relaxed);
        Self(hash)
    }

    pub fn is(&self, name: &[u8]) -> bool {
        self.0 == Hash::of(name)
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        self.0.shard().remove(self.0.tag);
        COUNT.fetch_sub(1, Relaxed);
    }
}

#[inline]
fn is_indexed(name: &[u8]) -> bool {
    let hash = Hash::of(name);
    hash.shard().has(hash.tag)
}

/// The number of entries on this node.
pub fn count() -> u64 {
    COUNT.load(Relaxed)
}

#[inline]
pub fn redirect_get(command: &mut Seen<'_>) {
    if count() > 0
        && command.is("get")
        && GET_FILTER.is_on()
        && command.word(1).is_some_and(is_indexed)
        // With a second argument, GET must stay the error that it is.
        && command.words() == 2
    {
        command.rename("CACHE.GET");
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::{Name, is_indexed};

    #[test]
    fn a_name_is_indexed_for_as_long_as_an_entry_has_it() {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut entries: Vec<Vec<Name>> = (0..20_000).map(|_| Vec::new()).collect();
        for step in 0..400_000 {
            let number = rng.random_range(0..entries.len());
            let name = number.to_le_bytes();
            assert_eq!(is_indexed(&name), !entries[number].is_empty());
            if rng.random_ratio(if step < 100_000 { 3 } else { 1 }, 5) {
                entries[number].push(Name::index(&name));
            } else {
                entries[number].pop();
            }
        }
    }
}
