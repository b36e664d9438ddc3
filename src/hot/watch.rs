//! The promoted keys by name alone, for the command filter, which does not know the database.

use ahash::RandomState;
use hashbrown::HashTable;

use super::names::MAX_KEY_BYTES;
use crate::host::Place;

#[derive(Default)]
pub struct Watch {
    keys: HashTable<Place>,
    hasher: RandomState,
}

impl Watch {
    pub fn insert(&mut self, key: Place) {
        let hash = |key: &Place| self.hasher.hash_one(&*key.name);
        self.keys.insert_unique(hash(&key), key, hash);
    }

    pub fn remove(&mut self, key: &Place) {
        if let Ok(entry) = self
            .keys
            .find_entry(self.hasher.hash_one(&*key.name), |other| other == key)
        {
            entry.remove();
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    #[inline]
    pub fn has(&self, name: &[u8]) -> bool {
        name.len() <= MAX_KEY_BYTES && self.named(name).next().is_some()
    }

    #[inline]
    pub fn named(&self, name: &[u8]) -> impl Iterator<Item = &Place> {
        self.keys
            .iter_hash(self.hasher.hash_one(name))
            .filter(move |key| *key.name == *name)
    }
}
