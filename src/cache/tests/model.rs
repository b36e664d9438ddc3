//! Random histories of readers, loaders, writers, evictions and failovers.

use rand::Rng;

use super::world::{KEYS, Row, World, place};
use crate::cache::leases::{Ending, Leases};
use crate::cache::origin::Limits;
use crate::cache::state::{Invalidation, Lifetime, State};
use crate::cache::turn::Caller;
use crate::host::Millis;

const LAG: Millis = 150;

/// What the writers do after a commit.
#[derive(Clone, Copy, PartialEq)]
enum Writers {
    /// DEL, SET or INVALIDATE GRACE, as they please.
    Delete,
    Again,
    /// Change events with versions, which come late, twice and out of order.
    Version,
}

fn lifetime(world: &mut World) -> Lifetime {
    let stale = if world.rng.random() { 0 } else { 400 };
    Lifetime {
        ttl: world.rng.random_range(1..400),
        jitter_percent: 10,
        stale,
    }
}

fn write(world: &mut World, key: usize, writers: Writers) {
    let now = world.now;
    world.keys[key].written_at.push(now);
    let mut row = world.keys[key].written_at.len() as Row;
    let (mut how, mut from) = (Invalidation::default(), now);
    let choice = world.rng.random_range(0..4);
    match writers {
        Writers::Again => (how.again, from) = (Some(LAG), now + LAG),
        Writers::Version => {
            row = world.rng.random_range((row - 3).max(1)..=row);
            how.version = Some(row);
        }
        Writers::Delete if choice == 0 => how.grace = Some(100),
        Writers::Delete => {}
    }
    let stored = &mut world.keys[key];
    stored.grace = how.grace.map(|grace| (now + grace, stored.value));
    stored.floors.push((from, row));
    if choice == 1 && writers != Writers::Again {
        let lifetime = lifetime(world);
        world.decide(key, row, |leases, turn| {
            if turn.state.accept_version(how.version, now) {
                let held = lifetime.value(now, turn.random);
                turn.change().replace(held);
                turn.filled = true;
                leases.settle(turn);
            }
        });
    } else if how == Invalidation::default() {
        world.keys[key].state = State::default();
    } else {
        world.decide(key, 0, |_, turn| turn.change().invalidate(how, now));
    }
}

fn end_a_load(world: &mut World, writers: Writers) {
    if world.loads.is_empty() {
        return;
    }
    let at = world.rng.random_range(0..world.loads.len());
    let load = world.loads.swap_remove(at);
    let version = (writers == Writers::Version).then_some(load.row);
    let ending = match world.rng.random_range(0..10) {
        0 => Ending::Failed {
            backoff: world.rng.random_range(0..60),
        },
        1 => Ending::Cancelled,
        kind => Ending::Loaded {
            null: kind == 2 && version.is_none(),
            ttl: None,
            version,
            room: kind != 3,
        },
    };
    world.finish(load, ending);
}

fn step(world: &mut World, writers: Writers) {
    let key = world.rng.random_range(0..KEYS);
    match world.rng.random_range(0..1000) {
        0..450 => {
            let origin = (key > 0 && world.rng.random_ratio(19, 20)).then(|| world.origin.clone());
            let (client, lease) = (world.rng.random_range(0..5), world.rng.random_range(1..300));
            let (lifetime, may_wait) = (lifetime(world), world.rng.random_ratio(4, 5));
            world.read(
                key,
                Caller {
                    client,
                    lifetime,
                    lease,
                    origin,
                },
                may_wait,
            );
        }
        450..550 => end_a_load(world, writers),
        550..680 => write(world, key, writers),
        // An eviction or a flush also loses a version or an AGAIN, as the manual says.
        680..700 if writers == Writers::Delete => world.keys[key].state = State::default(),
        700..730 => {
            let waiter = world
                .waiting
                .iter()
                .find(|(_, read)| read.key == key)
                .map(|(id, _)| *id);
            if let Some(id) = waiter {
                world.waiting.remove(&id);
                world.leases.leave(place(key), id, world.now);
            }
        }
        730..732 => world.fail_over(),
        732..734 => {
            world
                .origin
                .borrow_mut()
                .shed(world.rng.random_range(0..2) * 200, world.now);
            world.leases.stir(&world.origin, world.now);
        }
        // The timer is late, as during a write pause.
        734..750 => world.now += world.rng.random_range(0..50),
        _ => {
            let end = world.now + world.rng.random_range(0..30);
            world.run_until(end);
        }
    }
}

/// Gives how often each status came up.
fn run(seed: u64, writers: Writers, lag: Millis) -> [u32; 7] {
    let limit = |bit: u64, limit| (seed & bit != 0).then_some(limit);
    let limits = Limits {
        max_loads: limit(1, 2),
        max_rate: limit(2, 12),
        trip: limit(4, 3),
    };
    let mut world = World::new(seed, lag, limits);
    for _ in 0..3000 {
        step(&mut world, writers);
    }
    // From here on every loader is dead, and no more traffic comes.
    world.run_until(world.now + 3_600_000);
    assert!(world.waiting.is_empty(), "seed {seed}: a waiter starved");
    let Leases { books, .. } = &world.leases;
    assert!(
        world.leases.has_no_waiters()
            && world.leases.next_wake().is_none()
            && !(0..=5).any(|client| books.out.is_held_by(client))
            && books.out.len() == 0
    );
    assert!(
        world
            .keys
            .iter()
            .all(|key| key.state.expires_at() < world.now)
    );
    world.statuses
}

fn run_many(writers: Writers, lag: Millis) {
    let statuses: Vec<_> = (0..120).map(|seed| run(seed, writers, lag)).collect();
    let seen = |status: usize| statuses.iter().any(|counts| counts[status] > 0);
    // Versioned loads store no nulls.
    assert_eq!(
        (0..7).filter(|&status| seen(status)).count(),
        if writers == Writers::Version { 6 } else { 7 }
    );
}

#[test]
fn no_read_after_a_delete_sees_an_older_value_and_nobody_starves() {
    run_many(Writers::Delete, 0);
}

#[test]
fn again_drops_what_a_lagging_replica_gave() {
    run_many(Writers::Again, LAG);
}

#[test]
fn versions_hold_against_lag_and_disordered_events() {
    run_many(Writers::Version, LAG);
}

#[test]
#[should_panic(expected = "was announced")]
fn the_model_catches_a_plain_delete_behind_a_lagging_replica() {
    run_many(Writers::Delete, LAG);
}

#[test]
fn keys_leave_an_origins_queue_in_the_order_of_their_callers() {
    let mut world = World::new(
        0,
        0,
        Limits {
            max_loads: Some(1),
            ..Limits::default()
        },
    );
    let order = [3, 1, 5, 0, 4, 2];
    for key in order.into_iter().chain(order.into_iter().rev()) {
        let (lifetime, origin) = (lifetime(&mut world), Some(world.origin.clone()));
        world.read(
            key,
            Caller {
                client: 1,
                lifetime,
                lease: 1000,
                origin,
            },
            true,
        );
    }
    for key in order {
        let load = world.loads.pop().unwrap();
        assert_eq!((load.key, world.loads.len()), (key, 0));
        world.finish(
            load,
            Ending::Loaded {
                null: false,
                ttl: None,
                version: None,
                room: true,
            },
        );
        world.run_until(world.now);
    }
    assert!(world.waiting.is_empty());
}
