//! A cache entry's state, as an RDB or CACHE.APPLY carries it. A second record is a script of
//! writes and waits. After each step the state must still be one that can be stored and loaded.

#![no_main]

use cacheguard::cache::entry::Entry;
use cacheguard::cache::format::{decode_change, decode_state, encode_change};
use cacheguard::cache::state::{Held, Invalidation, Lifetime, State};
use cacheguard::host::{Millis, codec};
use cacheguard_fuzz::{START, join, records};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

cacheguard_fuzz::target!(run, seeds);

const LIFETIME: Lifetime = Lifetime {
    ttl: 60_000,
    jitter_percent: 10,
    stale: 5000,
};

fn check_stored(state: &State) -> Box<Entry> {
    assert_eq!(decode_state(&codec::encode(state)).as_ref(), Ok(state));
    for set_ttl in [false, true] {
        assert_eq!(
            decode_change(&encode_change(state, set_ttl)),
            Ok((state.clone(), set_ttl))
        );
    }
    let entry = Entry::of(state, &[1]);
    assert_eq!(entry.state(), *state);
    assert_eq!(entry.value().is_empty(), !state.held.is_value());
    entry
}

fn step(state: &mut State, now: &mut Millis, script: &mut Unstructured) -> Result<()> {
    let (action, duration): (u8, u16) = script.arbitrary()?;
    let duration = Millis::from(duration);
    match action % 8 {
        0 => *now += duration,
        1 => state.replace(LIFETIME.value(*now, 0)),
        2 => state.replace(Held::Null {
            until: *now + duration,
        }),
        3 => _ = state.keep_fresh_until(*now + 1 + duration),
        4 => state.end_live_lease(),
        5 => state.marks.backoff_until = Some(*now + duration),
        _ => {
            let token = state.grant(*now + 1 + duration, LIFETIME, 7);
            assert!(state.may_store(&token, *now));
            if action % 8 == 7 {
                let (grace, version): (Option<u8>, Option<u8>) = script.arbitrary()?;
                let (grace, version) = (grace.map(Into::into), version.map(Into::into));
                let how = Invalidation {
                    grace,
                    again: Some(duration),
                    version,
                };
                assert_ne!(state.invalidate(how, *now), state.may_store(&token, *now));
            }
        }
    }
    Ok(())
}

fn exercise(mut state: State, mut script: Unstructured) {
    let mut now = START;
    loop {
        // A hit reads the packed entry, and a write advances the state. They must agree.
        let read = check_stored(&state).held_at(now);
        state.advance(now);
        assert_eq!(read, state.held.at(Some(&state.marks), now));
        check_stored(&state);
        if script.is_empty() {
            return;
        }
        step(&mut state, &mut now, &mut script).unwrap();
    }
}

fn run(input: &[u8]) -> bool {
    let mut records = records(input);
    let (bytes, script) = (records.next().unwrap(), records.next().unwrap_or_default());
    let forms = [
        decode_state(bytes),
        decode_change(bytes).map(|(state, _)| state),
    ];
    let accepted = forms.iter().any(|form| form.is_ok());
    for state in forms.into_iter().flatten() {
        exercise(state, Unstructured::new(script));
    }
    accepted
}

/// Each state on the way through every action, in both forms.
fn seeds() -> Vec<Vec<u8>> {
    let actions = [6, 0, 6, 5, 4, 2, 1, 3, 7, 7, 6, 0];
    let script: Vec<u8> = actions
        .iter()
        .flat_map(|&action| [action, 200, 1])
        .collect();
    let (mut state, mut now, mut seeds) = (State::default(), START, Vec::new());
    for (number, action) in (1..).zip(actions) {
        let bytes = [action, 0, number, 1, 100, 1, 3];
        step(&mut state, &mut now, &mut Unstructured::new(&bytes)).unwrap();
        state.advance(now);
        seeds.push(join(&[codec::encode(&state), script.clone()]));
        seeds.push(join(&[encode_change(&state, true), script.clone()]));
    }
    seeds
}
