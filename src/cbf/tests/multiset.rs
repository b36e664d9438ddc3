//! The filter against an exact multiset, and against a replica that repeats its writes.

use std::collections::BTreeMap;

use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::*;

fn assert_covers(filter: &Filter, members: &[u64]) {
    let mut counts = BTreeMap::<u64, u64>::new();
    for &item in members {
        *counts.entry(item).or_default() += 1;
    }
    for (item, count) in counts {
        assert!(filter.contains(&item.to_le_bytes()), "{item} was lost");
        assert!(
            filter.count(&item.to_le_bytes()) >= count,
            "{item} is undercounted"
        );
    }
}

/// Adds, duplicates, deletes and reloads, while the filter swells and shrinks. Returns the members.
fn churn(filter: &mut Filter, limit: u64, rng: &mut SmallRng) -> Vec<u64> {
    let mut members = Vec::new();
    for share_of_adds in [0.9, 0.3, 0.8, 0.5] {
        for _ in 0..40 {
            let len = rng.random_range(1..80);
            if rng.random_bool(share_of_adds) {
                let universe = [3, 300, u64::MAX][rng.random_range(0..3)];
                let batch: Vec<_> = (0..len).map(|_| rng.random_range(0..universe)).collect();
                members.extend(&batch);
                add_within(filter, batch, limit);
            } else {
                let len = len.min(members.len());
                let take = |_| members.swap_remove(rng.random_range(0..members.len()));
                remove(filter, (0..len).map(take));
            }
            assert!(filter.bytes() <= limit);
        }
        assert_covers(filter, &members);
        *filter = reloaded(filter);
    }
    members
}

fn each_filter(mut check: impl FnMut(Filter, &mut SmallRng)) {
    let mut rng = SmallRng::seed_from_u64(1);
    for rate in RATES {
        for capacity in [1, 2, 7, 50, 400, 5000] {
            for expansion in [0, 1, 2, 5] {
                check(reserve(rate, capacity, expansion, rng.random()), &mut rng);
            }
        }
    }
}

#[test]
fn no_member_is_lost_or_undercounted_and_deletes_leave_nothing_behind() {
    each_filter(|mut filter, rng| {
        let members = churn(&mut filter, MAX_BYTES, rng);
        assert_eq!(filter.items(), members.len() as u64);
        if filter.settings.expansion > 0 {
            assert!(filter.error_rate() <= filter.settings.error_rate);
        }
        assert_eq!(remove(&mut filter, members.iter().copied()), members.len());
        assert_eq!(
            (filter.items(), filter.error_rate(), filter.layers.len()),
            (0, 0.0, 1)
        );
    });
}

#[test]
fn a_filter_at_its_size_limit_saturates_but_loses_nothing() {
    let mut saturated = 0;
    each_filter(|mut filter, rng| {
        let limit = filter.bytes() + [0, 100, 2000][rng.random_range(0..3)];
        let members = churn(&mut filter, limit, rng);
        remove(&mut filter, members);
        saturated += u32::from(filter.error_rate() > 0.0);
    });
    assert!(
        saturated > 50,
        "only {saturated} filters were pushed far enough"
    );
}

#[test]
fn deleting_strangers_never_panics() {
    each_filter(|mut filter, rng| {
        for _ in 0..10 {
            add(&mut filter, (0..200).map(|_| rng.random_range(0..500)));
            remove(&mut filter, (0..400).map(|_| rng.random_range(0..2000)));
        }
        reloaded(&filter);
    });
}

#[test]
fn a_replica_follows_whatever_limits_and_memory_the_primary_had() {
    let mut refusals = 0;
    each_filter(|mut primary, rng| {
        let mut replica = primary.clone();
        for round in 0..30 {
            let len = rng.random_range(1..400);
            let batch: Vec<u64> = (0..len).map(|_| rng.random_range(0..4000)).collect();
            let (limit, free) = (rng.random_range(0..60_000), rng.random_range(0..10_000));
            let has_memory = |bytes| bytes <= free;
            let mut given = Allowance::new(limit, u32::MAX, &has_memory);
            add_with(&mut primary, batch.clone(), &mut given);
            refusals += u32::from(given.refused);

            let (limit, layers) = match given.consulted {
                true => (limit, given.new_layers),
                false => (rng.random_range(0..60_000), u32::MAX),
            };
            add_with(
                &mut replica,
                batch.clone(),
                &mut Allowance::new(limit, layers, &|_| true),
            );
            for filter in [&mut primary, &mut replica] {
                remove(filter, batch.iter().copied().step_by(3));
            }
            if round % 7 == 0 {
                replica = reloaded(&replica);
            }
        }
        assert_eq!(chunks(&replica), chunks(&primary));
    });
    assert!(refusals > 100);
}
