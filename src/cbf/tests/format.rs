//! The stored form.

use rand::{Rng, SeedableRng, rngs::SmallRng};
use xxhash_rust::xxh3::xxh3_64;

use super::*;

/// Several layers, with records and saturated cells.
fn sample() -> Filter {
    let mut filter = reserve(0.01, 100, 2, 42);
    add(&mut filter, (0..1000).chain([7; 300]));
    let limit = filter.bytes();
    add_within(&mut filter, [999; 300], limit);
    filter
}

/// Replicas and AOFs of other versions repeat the hashing, the sizing and the growth. A change that
/// moves this number needs a new format version.
#[test]
fn the_same_writes_give_the_same_bytes_in_every_version() {
    let mut stored = chunks(&sample()).concat();
    for rate in RATES {
        let mut filter = reserve(rate, 3000, 3, 1);
        add(&mut filter, 0..20_000);
        remove(&mut filter, 0..5000);
        stored.extend(chunks(&filter).concat());
    }
    assert_eq!(xxh3_64(&stored), 9_484_220_320_494_899_884);
}

#[test]
fn a_missing_or_shortened_chunk_is_refused() {
    let whole = chunks(&sample());
    for at in 0..whole.len() {
        assert!(decode(&whole[..at]).is_err());
        for len in 0..whole[at].len() {
            let mut cut = whole.clone();
            cut[at].truncate(len);
            assert!(decode(&cut).is_err(), "chunk {at} cut to {len}");
        }
    }
}

#[test]
fn damaged_bytes_are_refused_or_give_a_filter_that_works() {
    let (whole, mut rng) = (chunks(&sample()), SmallRng::seed_from_u64(2));
    let (mut refused, mut worked) = (0, 0);
    for _ in 0..5000 {
        let mut damaged = whole.clone();
        let chunk = &mut damaged[rng.random_range(0..whole.len())];
        let at = rng.random_range(0..chunk.len());
        chunk[at] = rng.random();
        match decode(&damaged) {
            Ok(mut value) if value.is_whole() => {
                remove(&mut value.filter, 0..300);
                add_within(&mut value.filter, (900..1500).chain([7; 50]), 100_000);
                assert!((900..1500u64).all(|item| value.filter.count(&item.to_le_bytes()) > 0));
                reloaded(&value.filter);
                worked += 1;
            }
            _ => refused += 1,
        }
    }
    assert!(
        refused > 1000 && worked > 100,
        "{refused} refused, {worked} worked"
    );
}

#[test]
fn a_filter_that_is_still_arriving_can_be_saved_and_finished() {
    let (filter, mut pages) = (sample(), Vec::new());
    let original = Value::new(filter.clone(), None);
    original.encode_pages(|page| pages.push(page.to_vec()));
    let mut arriving = Value::without_pages(original.header()).unwrap();
    for page in &pages {
        arriving = decode(&chunks(&arriving.filter)).unwrap();
        assert!(!arriving.is_whole());
        arriving.push_page(page).unwrap();
    }
    assert!(arriving.is_whole() && arriving.push_page(&pages[0]).is_err());
    assert_eq!(chunks(&arriving.filter), chunks(&filter));
}
