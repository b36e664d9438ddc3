//! The promoted keys by name alone, for the command filter, which does not know the database.

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use super::names::MAX_KEY_BYTES;
use crate::host::Place;

/// The table is too small for chosen collisions to matter, so its hash needs no seed.
#[derive(Default)]
pub struct Watch(HashTable<Place>);

impl Watch {
    pub fn insert(&mut self, key: Place) {
        let hash = |key: &Place| xxh3_64(&key.name);
        self.0.insert_unique(hash(&key), key, hash);
    }

    pub fn remove(&mut self, key: &Place) {
        if let Ok(entry) = self.0.find_entry(xxh3_64(&key.name), |other| other == key) {
            entry.remove();
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn has(&self, name: &[u8]) -> bool {
        name.len() <= MAX_KEY_BYTES
            && self
                .0
                .find(xxh3_64(name), |key| *key.name == *name)
                .is_some()
    }

    pub fn named(&self, name: &[u8]) -> impl Iterator<Item = &Place> {
        self.0
            .iter_hash(xxh3_64(name))
            .filter(move |key| *key.name == *name)
    }
}
