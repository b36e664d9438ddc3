//! The promoted keys by name alone, for the command filter, which does not know the database.

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use super::names::MAX_KEY_BYTES;
use crate::host::Place;

const SIEVE_WORDS: usize = 256;

pub struct Watch {
    /// Too small for chosen collisions to matter, so its hash needs no seed.
    keys: HashTable<Place>,
    /// A bit for each of them, and for some that have left. Most writes read no more than this.
    sieve: [u64; SIEVE_WORDS],
    left: usize,
}

impl Default for Watch {
    fn default() -> Self {
        Self {
            keys: HashTable::new(),
            sieve: [0; SIEVE_WORDS],
            left: 0,
        }
    }
}

/// A name's word and bit in the sieve. It is taken from the middle and the end, where ids stand.
#[inline(always)]
fn sieve_bit(name: &[u8]) -> (usize, u64) {
    let eight = |bytes: Option<&[u8; 8]>| bytes.copied().map(u64::from_le_bytes);
    let middle = &name[name.len().saturating_sub(8) / 2..];
    let mixed = match (eight(middle.first_chunk()), eight(name.last_chunk())) {
        (Some(middle), Some(end)) => middle.rotate_left(29) ^ end,
        _ => name.iter().fold(0, |all, &byte| all << 8 | u64::from(byte)),
    };
    let bit = (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 50) as usize;
    (bit / 64 % SIEVE_WORDS, 1 << (bit % 64))
}

impl Watch {
    pub fn insert(&mut self, key: Place) {
        let (word, bit) = sieve_bit(&key.name);
        self.sieve[word] |= bit;
        let hash = |key: &Place| xxh3_64(&key.name);
        self.keys.insert_unique(hash(&key), key, hash);
    }

    pub fn remove(&mut self, key: &Place) {
        if let Ok(entry) = self
            .keys
            .find_entry(xxh3_64(&key.name), |other| other == key)
        {
            entry.remove();
            self.left += 1;
        }
        if self.left > self.keys.len() {
            let keys = std::mem::take(self).keys;
            keys.into_iter().for_each(|key| self.insert(key));
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    #[inline(always)]
    pub fn has(&self, name: &[u8]) -> bool {
        let (word, bit) = sieve_bit(name);
        self.sieve[word] & bit != 0 && self.is_in_table(name)
    }

    #[inline(never)]
    fn is_in_table(&self, name: &[u8]) -> bool {
        name.len() <= MAX_KEY_BYTES && self.named(name).next().is_some()
    }

    pub fn named(&self, name: &[u8]) -> impl Iterator<Item = &Place> {
        self.keys
            .iter_hash(xxh3_64(name))
            .filter(move |key| *key.name == *name)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::Watch;
    use crate::host::PlaceRef;

    #[test]
    fn it_has_exactly_the_names_that_were_put_in_and_not_taken_out() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut watch, mut model) = (Watch::default(), BTreeSet::new());
        for _ in 0..50_000 {
            let name = rng.random_range(0..20u8).to_string();
            let name = name.repeat(rng.random_range(0..16)).into_bytes();
            let key = |db| PlaceRef { db, name: &name }.to_place();
            assert_eq!(watch.has(&name), (0..2).any(|db| model.contains(&key(db))));
            let key = key(rng.random_range(0..2));
            if model.remove(&key) {
                watch.remove(&key);
            } else {
                watch.insert(key.clone());
                model.insert(key);
            }
        }
    }
}
