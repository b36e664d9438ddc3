//! Tokens, stored states and jitter.

use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::cache::format::{decode_change, encode_change};
use crate::cache::state::{Invalidation, LATE_FILL, Lifetime, State};
use crate::cache::token::{LAST_DEADLINE, Token};
use crate::host::args::MAX_DURATION;

const MINUTE: Lifetime = Lifetime {
    ttl: 60_000,
    jitter_percent: 10,
    stale: 0,
};

#[test]
fn a_token_is_bound_to_its_key_and_to_every_character() {
    let lifetime = Lifetime {
        ttl: MAX_DURATION,
        jitter_percent: 100,
        stale: MAX_DURATION,
    };
    let token = Token {
        generation: u64::MAX,
        number: u32::MAX,
        deadline: LAST_DEADLINE,
        lifetime,
    };
    let text = token.to_text(b"key");
    assert_eq!(Token::from_text(&text, b"key"), Ok(Some(token)));
    assert_eq!(Token::from_text(&text, b"other"), Ok(None));
    for at in 0..text.len() {
        let mut changed = text;
        changed[at] = if text[at] == b'A' { b'B' } else { b'A' };
        assert!(!matches!(Token::from_text(&changed, b"key"), Ok(Some(_))));
        assert!(Token::from_text(&text[..at], b"key").is_err());
    }
}

#[test]
fn a_fill_is_stored_until_a_minute_after_its_own_lease_ran_out() {
    let mut state = State::default();
    let first = state.grant(1000, MINUTE, 7);
    state.advance(30_000);
    let second = state.grant(31_000, MINUTE, 8);
    for (now, expected) in [
        (1000 + LATE_FILL - 1, [true, true]),
        (1000 + LATE_FILL, [false, true]),
        (31_000 + LATE_FILL, [false, false]),
    ] {
        state.advance(now);
        assert_eq!(
            [first, second].map(|token| state.may_store(&token, now)),
            expected
        );
    }
    assert_eq!(state, State::default());
}

#[test]
fn a_damaged_state_is_refused_or_harmless() {
    let mut state = State {
        held: MINUTE.value(1000, 0),
        ..State::default()
    };
    state.invalidate(
        Invalidation {
            grace: Some(500),
            again: Some(900),
            version: Some(3),
        },
        1000,
    );
    state.grant(1200, MINUTE, 7);
    let (bytes, mut rng, mut refused) =
        (encode_change(&state, true), SmallRng::seed_from_u64(1), 0);
    for _ in 0..100_000 {
        let mut damaged = bytes.clone();
        damaged[rng.random_range(0..bytes.len())] = rng.random();
        damaged.extend((0..rng.random_range(0..8)).map(|_| rng.random::<u8>()));
        match decode_change(&damaged) {
            Ok((mut state, _)) => {
                state.advance(1100);
                state.keep_fresh_until(2000);
                assert!(state.is_sound());
            }
            Err(_) => refused += 1,
        }
    }
    assert!((1..100_000).contains(&refused));
}

#[test]
fn jitter_spans_exactly_its_range() {
    assert_eq!(
        [0, u64::MAX / 2, u64::MAX].map(|draw| MINUTE.fresh_until(0, draw)),
        [60_000, 63_000, 66_000]
    );
}
