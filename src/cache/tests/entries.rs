//! An entry gives back the state and the value that it was given, whatever it held before.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::cache::entry::{Entry, nulls};
use crate::cache::state::{Held, Lifetime, State};

fn any_state(rng: &mut SmallRng) -> State {
    let lifetime = Lifetime {
        ttl: rng.random_range(1..1000),
        jitter_percent: 10,
        stale: 500,
    };
    let held = [
        Held::Nothing,
        Held::Null { until: 77 },
        lifetime.value(1000, rng.random()),
    ];
    let mut state = State::default();
    state.replace(*held.choose(rng).unwrap());
    for _ in 0..rng.random_range(0..3) {
        match rng.random_range(0..5) {
            0 => state.marks.backoff_until = Some(5),
            1 => _ = state.accept_version(Some(3), 1000),
            2 => state.marks.again.push(2000),
            _ => _ = state.grant(rng.random_range(0..9000), lifetime, rng.random()),
        }
    }
    state
}

#[test]
fn an_entry_follows_each_change() {
    let mut rng = SmallRng::seed_from_u64(1);
    let (mut entry, mut value, mut moves) = (Entry::of(&State::default(), b""), Vec::new(), 0);
    for _ in 0..50_000 {
        let len = [0, 1, 8, 100, 232, 233, 255, 1000]
            .choose(&mut rng)
            .unwrap();
        let new = rng.random_bool(0.7).then(|| vec![rng.random(); *len]);
        let state = any_state(&mut rng);
        if let Some(successor) = entry.set(&state, new.as_deref()) {
            (entry, moves) = (successor, moves + 1);
        }
        value = new.unwrap_or(value);
        value.retain(|_| state.held.is_value());
        assert_eq!((&entry.state(), entry.value()), (&state, &value[..]));
        assert_eq!(nulls(), matches!(state.held, Held::Null { .. }).into());
        let fresh = Entry::of(&state, &value);
        assert_eq!(entry.bytes_in_use(), fresh.bytes_in_use());
    }
    assert!((1..50_000).contains(&moves));
}
