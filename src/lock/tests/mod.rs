mod model;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::fence::{self, Fences};
use super::format::{self, Change};
use super::line::{BATCH, Line};
use super::owner;
use super::state::{Grant, Lock, Mode, Moment, Request};

fn moment(fences: &Fences, max_holders: usize) -> Moment<'_> {
    Moment {
        now_us: 1_700_000_000_000_000,
        fences,
        max_holders,
    }
}

#[test]
fn a_crowd_of_readers_is_served_in_batches() {
    let fences = Fences::new();
    let at = moment(&fences, usize::MAX);
    let (mut lock, mut line) = (Lock::default(), Line::default());
    for id in 0..2 * BATCH + 1 {
        let request = Request {
            owner: owner::uuid(id as u128),
            mode: Mode::Shared,
            ttl: 1000,
            reentrant: false,
            ephemeral: false,
            connection: 0,
        };
        line.join(id as u64, request);
    }
    for served in [BATCH, BATCH, 1] {
        assert_eq!(line.next_turn(&lock, at), Some(at.now()));
        assert_eq!(line.advance(&mut lock, at).len(), served);
    }
    assert_eq!(line.next_turn(&lock, at), None);
}

#[test]
fn a_forged_fence_cannot_use_up_the_sequence() {
    let fences = Fences::new();
    fences.observe(fence::LIMIT - 1);
    assert!(fences.draw(0) < fence::LIMIT - 1_000_000_000_000);
}

#[test]
fn damaged_bytes_are_refused_or_give_a_lock_that_can_be_stored() {
    let mut rng = SmallRng::seed_from_u64(1);
    let grant = Grant {
        fence: 1 << 50,
        deadline: 1 << 40,
        count: 2,
    };
    let changes = [b"ann", b"bob"].map(|owner| Change::Hold(owner, Mode::Permits(2), grant));
    let mut whole = Lock::default();
    changes.iter().for_each(|change| change.apply(&mut whole));
    let mut damage = |mut bytes: Vec<u8>| {
        let at = rng.random_range(0..bytes.len());
        match rng.random_range(0..3) {
            0 => bytes.truncate(at),
            1 => bytes[at] = rng.random_range(0..4),
            _ => bytes[at] = rng.random(),
        }
        bytes
    };
    let mut accepted = 0;
    for _ in 0..10_000 {
        let loaded = format::decode(&damage(format::encode(&whole)));
        let changed = Change::decode(&damage(changes[0].encode().to_vec())).map(|change| {
            let mut lock = whole.clone();
            change.apply(&mut lock);
            lock
        });
        for lock in [loaded, changed].into_iter().flatten() {
            assert!(lock.holders.len() <= lock.mode.capacity());
            assert!(format::decode(&format::encode(&lock)).is_ok());
            accepted += 1;
        }
    }
    assert!((2000..18_000).contains(&accepted), "{accepted}");
}
