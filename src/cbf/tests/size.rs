//! Memory and error rates.

use super::*;

fn bits_an_item(filter: &Filter, items: u64) -> f64 {
    filter.bytes() as f64 * 8.0 / items as f64
}

#[test]
fn a_full_filter_takes_half_the_textbook_memory() {
    for (rate, most) in [(0.01, 19.0), (0.001, 29.0)] {
        for capacity in [10_000, 37_000, 100_000, 600_000] {
            let mut filter = reserve(rate, capacity, 2, capacity);
            add(&mut filter, 0..capacity);
            let bits = bits_an_item(&filter, capacity);
            assert!(bits <= most, "{bits} bits at {rate} for {capacity}");
        }
    }
}

#[test]
fn a_filter_reaches_its_capacity_within_its_error_rate() {
    let (mut filters, mut grown) = (0, 0);
    for rate in RATES {
        for capacity in [1, 5, 30, 41, 100, 1000, 10_000] {
            for seed in 0..25 {
                let [fixed, scaling] = [0, 2].map(|expansion| {
                    let mut filter = reserve(rate, capacity, expansion, seed);
                    add(&mut filter, 0..capacity);
                    filter
                });
                assert!(
                    fixed.error_rate() <= rate,
                    "{rate} for {capacity}, seed {seed}"
                );
                filters += 1;
                grown += u32::from(scaling.layers.len() > 1);
            }
        }
    }
    assert!(grown <= filters / 100, "{grown} of {filters} grew early");
}

#[test]
fn the_computed_error_rate_is_the_measured_one_and_holds_through_growth() {
    const STRANGERS: u64 = 200_000;
    for rate in RATES {
        for (capacity, expansion) in [(1, 2), (1000, 1), (1000, 2), (1000, 4)] {
            let (mut filter, mut added) = (reserve(rate, capacity, expansion, 7), 0);
            for times in [1, 8, 64] {
                add(&mut filter, added..capacity * times);
                added = capacity * times;
                assert!(
                    filter.error_rate() <= rate,
                    "{rate} at {times} x {capacity}"
                );
            }
            let strangers = (added..added + STRANGERS).map(u64::to_le_bytes);
            let passed = strangers.filter(|item| filter.contains(item)).count() as f64;
            let expected = filter.error_rate() * STRANGERS as f64;
            // Sampling error, and a little for layers whose chances are not quite independent.
            let room = 4.0 * expected.sqrt() + 0.01 * expected + 1.0;
            assert!(
                (passed - expected).abs() <= room,
                "{passed} for {expected} at {rate}"
            );
        }
    }
}

#[test]
fn duplicates_take_little_memory_and_no_new_layer() {
    let mut filter = reserve(0.01, 50_000, 2, 3);
    for (copies, most) in [(1, 19.0), (1, 40.0), (8, 52.0), (20, 60.0)] {
        for _ in 0..copies {
            add(&mut filter, 0..50_000);
        }
        let bits = bits_an_item(&filter, 50_000);
        assert!(bits <= most && filter.layers.len() == 1, "{bits} bits");
    }
}

#[test]
fn long_churn_settles() {
    for (live, expansion, most) in [(2000, 2, 21.0), (16_000, 2, 70.0), (6000, 1, 100.0)] {
        let mut filter = reserve(0.01, 2000, expansion, 5);
        add(&mut filter, 0..live);
        for oldest in (0..400_000).step_by(50) {
            add(&mut filter, oldest + live..oldest + live + 50);
            assert_eq!(remove(&mut filter, oldest..oldest + 50), 50);
        }
        let bits = bits_an_item(&filter, live);
        assert!(bits <= most, "{bits} bits for {live} live items");
        assert_eq!(filter.layers.len(), 1);
    }
}

#[test]
fn the_last_layer_is_cut_to_fit_the_limit() {
    let mut filter = reserve(0.01, 10_000, 1000, 9);
    let limit = filter.bytes() * 3;
    add_within(&mut filter, 0..20_000, limit);
    assert!(filter.bytes() <= limit && filter.error_rate() <= 0.01);
}
