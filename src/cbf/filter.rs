//! A filter: a stack of layers, of which only the newest takes new items.
//!
//! An add is counted in the oldest layer that claims the item, or else in the newest. So an older
//! layer never gains a bit, and never comes to claim an item that it once let pass. The oldest
//! layer that claims an added item is therefore the one that holds all its counts: a delete is
//! never in doubt, and churn leaks nothing. An older layer that has been emptied is freed.
//!
//! Everything here is a function of the filter, the items and the [`Allowance`], so a replica that
//! is given the same three ends with the same bytes.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::layer::Layer;
use super::page::{LINE_BYTES, SPILL_WORD_BYTES};
use super::sizing::{self, Shape};
use crate::host::memory::{prefetch, with_bit_instructions};

pub const ERROR_RATES: RangeInclusive<f64> = 1e-9..=0.5;
pub const MAX_CAPACITY: u64 = 1 << 40;
pub const MAX_EXPANSION: u16 = 32_768;
pub const MAX_LAYERS: usize = 64;
/// No size limit is higher than this, and no larger filter is taken from a primary or a file.
pub const MAX_BYTES: u64 = 64 << 30;

/// From this generation on a layer is at least twice the last, since each one slows every lookup.
const ALWAYS_DOUBLES: u32 = 16;
/// The least capacity of an added layer, so that a tiny filter does not grow a line at a time.
const MIN_GROWTH: u64 = 64;
/// How many items have their lines fetched together. In a large filter each fetch misses the cache
/// and the TLB, and the processor overlaps those misses only if they come close together.
const BATCH: usize = 64;
/// The filter's own struct, and the value around it.
const BASE_BYTES: u64 = 96;

/// What is fixed when a filter is reserved.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub error_rate: f64,
    /// Zero for a filter that never adds a layer.
    pub expansion: u16,
    pub seed: u64,
}

impl Settings {
    pub fn is_valid(&self) -> bool {
        ERROR_RATES.contains(&self.error_rate) && self.expansion <= MAX_EXPANSION
    }
}

/// How far a filter may grow during one command, and a record of how that came into it.
pub struct Allowance<'a> {
    limit: u64,
    max_new_layers: u32,
    has_memory: &'a dyn Fn(u64) -> bool,
    /// Whether the filter wanted more memory. If not, any allowance would have had the same result.
    pub consulted: bool,
    /// With the same `limit`, no more new layers than this and endless memory give the same result.
    pub new_layers: u32,
    /// Whether a layer was due and not made.
    pub refused: bool,
}

impl<'a> Allowance<'a> {
    /// The filter stays within `limit` bytes. It asks `has_memory` for the bytes of each new layer,
    /// until that says no.
    pub fn new(limit: u64, max_new_layers: u32, has_memory: &'a dyn Fn(u64) -> bool) -> Self {
        Self {
            limit,
            max_new_layers,
            has_memory,
            consulted: false,
            new_layers: 0,
            refused: false,
        }
    }

    /// Accounts in `bytes` for a spill record that changes size, unless it would pass the limit.
    fn resize(&mut self, bytes: &mut u64, from: usize, to: usize) -> bool {
        let resized = resized(*bytes, from, to);
        self.consulted |= to > from;
        let allowed = to <= from || resized <= self.limit;
        if allowed {
            *bytes = resized;
        }
        allowed
    }
}

fn resized(bytes: u64, from_words: usize, to_words: usize) -> u64 {
    bytes + SPILL_WORD_BYTES * to_words as u64 - SPILL_WORD_BYTES * from_words as u64
}

#[derive(Clone)]
pub struct Filter {
    pub(super) settings: Settings,
    /// Oldest first, and never empty.
    pub(super) layers: Vec<Layer>,
    pub(super) bytes: u64,
}

/// A filter that has been sized but has no memory yet.
pub struct Plan {
    settings: Settings,
    shape: Shape,
}

impl Plan {
    pub fn new(settings: Settings, capacity: u64) -> Self {
        let shape = sizing::shape(capacity, sizing::budget(settings.error_rate, 0));
        Self { settings, shape }
    }

    pub fn bytes(&self) -> u64 {
        BASE_BYTES + Layer::bytes(self.shape.lines)
    }

    pub fn build(self) -> Filter {
        let layer = Layer::new(self.shape, 0, self.settings.error_rate);
        Filter::of(self.settings, vec![layer])
    }
}

impl Filter {
    /// A filter of layers that have nothing spilled.
    pub(super) fn of(settings: Settings, layers: Vec<Layer>) -> Self {
        let bytes = layers.iter().map(|layer| Layer::bytes(layer.shape.lines));
        Self {
            settings,
            bytes: BASE_BYTES + bytes.sum::<u64>(),
            layers,
        }
    }

    /// The most memory that the filter can be holding. Equal filters give equal answers.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.capacity).sum()
    }

    /// Adds less deletes.
    pub fn items(&self) -> u64 {
        let items = self.layers.iter().map(|layer| layer.items);
        items.fold(0, u64::saturating_add)
    }

    /// The chance that an item that was never added is taken for a member.
    pub fn error_rate(&self) -> f64 {
        let rates = self.layers.iter().map(Layer::error_rate);
        rates.fold(0.0, |any, rate| any + rate * (1.0 - any))
    }

    #[inline(always)]
    pub fn contains(&self, item: &[u8]) -> bool {
        let (hash, (older, newest)) = (self.hash(item), self.older_and_newest());
        newest.contains(hash) | older.iter().any(|layer| layer.contains(hash))
    }

    /// Never less than the item's adds less its deletes.
    pub fn count(&self, item: &[u8]) -> u64 {
        let hash = self.hash(item);
        let holder = self.holder(hash);
        holder.map_or(0, |layer| self.layers[layer].count(hash))
    }

    /// Tells `answer`, for each item, whether it may be a member.
    #[inline(always)]
    pub fn contains_each(&self, items: &[impl AsRef<[u8]>], mut answer: impl FnMut(bool)) {
        let (older, newest) = self.older_and_newest();
        let mut buffer = [(0, newest.line(0)); BATCH];
        for items in items.chunks(BATCH) {
            let batch = &mut buffer[..items.len()];
            for (slot, item) in batch.iter_mut().zip(items) {
                let hash = self.hash(item.as_ref());
                *slot = (hash, newest.line(hash));
            }
            batch.iter().for_each(|(_, line)| prefetch(&line[0]));
            for layer in older {
                batch
                    .iter()
                    .for_each(|&(hash, _)| prefetch(&layer.line(hash)[0]));
            }
            for &(hash, line) in &*batch {
                let in_older = older.iter().any(|layer| layer.contains(hash));
                answer(in_older | newest.line_contains(line, hash));
            }
        }
    }

    /// Counts each item, and tells `answer` whether it was certainly new.
    #[inline(always)]
    pub fn add_each(
        &mut self,
        items: &[impl AsRef<[u8]>],
        allowance: &mut Allowance,
        mut answer: impl FnMut(bool),
    ) {
        self.write_each(
            items,
            #[inline(always)]
            |filter, hash| answer(filter.add(hash, allowance)),
        );
    }

    /// Takes one count from each item, and tells `answer` whether there was one to take.
    #[inline(always)]
    pub fn remove_each(&mut self, items: &[impl AsRef<[u8]>], mut answer: impl FnMut(bool)) {
        self.write_each(
            items,
            #[inline(always)]
            |filter, hash| answer(filter.remove(hash)),
        );
    }

    /// Gives `write` each item's hash in turn.
    #[inline(always)]
    fn write_each(&mut self, items: &[impl AsRef<[u8]>], mut write: impl FnMut(&mut Self, u64)) {
        with_bit_instructions(
            #[inline(always)]
            || {
                if let [item] = items {
                    return write(self, self.fetch(&[item], &mut [0])[0]);
                }
                let mut buffer = [0; BATCH];
                for items in items.chunks(BATCH) {
                    for &hash in self.fetch(items, &mut buffer) {
                        write(self, hash);
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn hash(&self, item: &[u8]) -> u64 {
        xxh3_64_with_seed(item, self.settings.seed)
    }

    /// Hashes a batch of items to be written, and starts to fetch their lines and counters.
    #[inline(always)]
    fn fetch<'b>(&self, items: &[impl AsRef<[u8]>], buffer: &'b mut [u64]) -> &'b [u64] {
        let hashes = &mut buffer[..items.len()];
        for (hash, item) in hashes.iter_mut().zip(items) {
            *hash = self.hash(item.as_ref());
        }
        let (older, newest) = self.older_and_newest();
        for &hash in &*hashes {
            prefetch(&newest.line(hash)[0]);
            newest.prefetch_counters(hash);
        }
        for layer in older {
            hashes
                .iter()
                .for_each(|&hash| prefetch(&layer.line(hash)[0]));
        }
        hashes
    }

    #[inline(always)]
    fn older_and_newest(&self) -> (&[Layer], &Layer) {
        let (newest, older) = self.layers.split_last().expect("a filter has a layer");
        (older, newest)
    }

    #[inline(always)]
    fn holder(&self, hash: u64) -> Option<usize> {
        self.layers.iter().position(|layer| layer.contains(hash))
    }

    #[inline(always)]
    fn add(&mut self, hash: u64, allowance: &mut Allowance) -> bool {
        let (older, _) = self.older_and_newest();
        let claimed = older.iter().position(|layer| layer.contains(hash));
        let mut layer = claimed.unwrap_or(older.len());
        let mut keep_budget = self.settings.expansion > 0;
        loop {
            let resize = &mut |from, to| allowance.resize(&mut self.bytes, from, to);
            if let Some(new) = self.layers[layer].add(hash, keep_budget, resize) {
                return new;
            }
            self.grow(allowance);
            (layer, keep_budget) = (self.layers.len() - 1, false);
        }
    }

    #[inline(always)]
    fn remove(&mut self, hash: u64) -> bool {
        let Some(layer) = self.holder(hash) else {
            return false;
        };
        let removed = self.layers[layer].remove(hash, &mut |from, to| {
            self.bytes = resized(self.bytes, from, to);
            true
        });
        if layer < self.layers.len() - 1 && self.layers[layer].is_empty() {
            self.bytes -= Layer::bytes(self.layers.remove(layer).shape.lines);
        }
        removed
    }

    #[cold]
    fn grow(&mut self, allowance: &mut Allowance) {
        allowance.consulted = true;
        let may_grow = !allowance.refused && allowance.new_layers < allowance.max_new_layers;
        let next = may_grow.then(|| self.next_layer(allowance.limit)).flatten();
        match next.filter(|(shape, _)| (allowance.has_memory)(Layer::bytes(shape.lines))) {
            Some((shape, generation)) => {
                self.layers.reserve_exact(1);
                self.layers
                    .push(Layer::new(shape, generation, self.settings.error_rate));
                self.bytes += Layer::bytes(shape.lines);
                allowance.new_layers += 1;
            }
            None => allowance.refused = true,
        }
    }

    /// The next layer's shape and generation. It is cut down to fit `limit`, but not so far that it
    /// would soon be more overfull than the last.
    fn next_layer(&self, limit: u64) -> Option<(Shape, u32)> {
        let (_, last) = self.older_and_newest();
        // An eighth of what is left is kept for the spills.
        let room = limit.saturating_sub(self.bytes + Layer::bytes(1)) / 8 * 7 / LINE_BYTES;
        if self.layers.len() == MAX_LAYERS || room <= last.shape.lines / 4 {
            return None;
        }
        let generation = last.generation.saturating_add(1);
        let least = if generation < ALWAYS_DOUBLES { 1 } else { 2 };
        let capacity = last.shape.capacity * u64::from(self.settings.expansion.max(least));
        let budget = sizing::budget(self.settings.error_rate, generation);
        let planned = sizing::shape(capacity.clamp(MIN_GROWTH, MAX_CAPACITY), budget);
        Some((planned.cut_to(room), generation))
    }
}
