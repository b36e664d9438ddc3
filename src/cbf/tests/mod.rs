//! Seeded property tests of the filter, with no server.

mod counters;
mod format;
mod multiset;
mod size;

use super::filter::{Allowance, Filter, MAX_BYTES, Plan, Settings};
use super::format::Value;
use crate::host::codec::Corrupt;

const RATES: [f64; 7] = [0.5, 0.1, 0.01, 1e-3, 1e-5, 1e-7, 1e-9];

fn reserve(error_rate: f64, capacity: u64, expansion: u16, seed: u64) -> Filter {
    Plan::new(
        Settings {
            error_rate,
            expansion,
            seed,
        },
        capacity,
    )
    .build()
}

fn bytes_of(items: impl IntoIterator<Item = u64>) -> Vec<[u8; 8]> {
    items.into_iter().map(u64::to_le_bytes).collect()
}

fn add_with(filter: &mut Filter, items: impl IntoIterator<Item = u64>, allowance: &mut Allowance) {
    filter.add_each(&bytes_of(items), allowance, |_| {});
}

fn add_within(filter: &mut Filter, items: impl IntoIterator<Item = u64>, limit: u64) {
    add_with(
        filter,
        items,
        &mut Allowance::new(limit, u32::MAX, &|_| true),
    );
}

fn add(filter: &mut Filter, items: impl IntoIterator<Item = u64>) {
    add_within(filter, items, MAX_BYTES);
}

/// Returns how many were removed.
fn remove(filter: &mut Filter, items: impl IntoIterator<Item = u64>) -> usize {
    let mut removed = 0;
    let count = |done| removed += usize::from(done);
    filter.remove_each(&bytes_of(items), count);
    removed
}

fn chunks(filter: &Filter) -> Vec<Vec<u8>> {
    let mut chunks = Vec::new();
    Value::new(filter.clone(), None).encode(|chunk| chunks.push(chunk.to_vec()));
    chunks
}

fn decode(chunks: &[Vec<u8>]) -> Result<Value, Corrupt> {
    let mut chunks = chunks.iter().map(Vec::as_slice);
    Value::decode(|| chunks.next().ok_or(Corrupt))
}

/// The filter after a save and a load, which must also work out the same size and error rate.
fn reloaded(filter: &Filter) -> Filter {
    let loaded = decode(&chunks(filter)).unwrap().filter;
    assert_eq!(chunks(&loaded), chunks(filter));
    assert_eq!(loaded.bytes(), filter.bytes());
    assert_eq!(loaded.error_rate(), filter.error_rate());
    loaded
}
