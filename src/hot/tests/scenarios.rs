use rand::Rng;

use super::world::{BLOCKS, LEASE, NODES, Network, World};
use crate::host::Place;
use crate::hot::names::copy_name;

fn key(number: usize) -> Place {
    Place {
        db: 0,
        name: format!("key:{number}").as_bytes().into(),
    }
}

/// Promotes a key that has a value, and returns the names of its copies.
fn fan_out(world: &mut World, key: &Place, leases: i64) -> Vec<Vec<u8>> {
    world.write(key, None, false, true);
    let slots = world.promote(key, None, leases * LEASE).into_iter();
    slots.map(|slot| copy_name(&key.name, slot)).collect()
}

fn random_event(world: &mut World) {
    let rng = &mut world.rng;
    let (key, node) = (key(rng.random_range(0..3)), rng.random_range(0..NODES));
    let (duration, block) = (rng.random_range(1..3 * LEASE), rng.random_range(0..BLOCKS));
    let (coin, hinted) = (rng.random_bool(0.3), rng.random_bool(0.9));
    match rng.random_range(0..100) {
        0..45 => world.write(&key, coin.then_some(duration), false, hinted),
        45..50 => world.write(&key, None, true, hinted),
        50..70 => world.sync(&key),
        70..86 => drop(world.promote(&key, coin.then_some(node + 1), duration * 2)),
        86..89 => world.demote(&key),
        89..91 => world.stall(node, duration),
        91..93 => world.restart(node),
        93..95 => world.evict_copies(node),
        _ => world.move_block(block, node),
    }
}

#[test]
fn the_guarantees_hold_through_faults_and_copies_recover_afterwards() {
    let (mut syncs, mut copies) = (0, 0);
    for seed in 0..150 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        let [loss, doubling, lateness] =
            [0.2, 0.3, 0.3].map(|most| world.rng.random_range(0.0..most));
        world.network = Network {
            loss,
            doubling,
            lateness,
        };
        for _ in 0..500 {
            random_event(&mut world);
            let pause = world.rng.random_range(0..20);
            world.run(pause);
        }

        world.network = Network::default();
        world.run(4 * LEASE);
        let names = fan_out(&mut world, &key(0), 10);
        world.run(8 * LEASE);
        assert!(names.iter().all(|name| world.is_current(name)));
        world.run(4 * LEASE);
        assert!(world.is_quiet());
        syncs += world.syncs_passed;
        copies += world.copies_checked;
    }
    assert!(syncs > 5_000 && copies > 1_000_000, "{syncs} {copies}");
}

#[test]
fn on_a_sound_network_copies_never_lapse_and_follow_within_two_round_trips() {
    let mut world = World::new(1);
    let names: Vec<_> = (0..20)
        .flat_map(|number| fan_out(&mut world, &key(number), 100))
        .collect();
    world.run(2 * LEASE);
    for round in 1..=10 {
        world.write(&key(round), None, false, true);
        world.sync(&key(round));
        world.run(13);
        assert_eq!(world.syncs_passed, round);
        for _ in 0..LEASE {
            assert!(names.iter().all(|name| world.is_current(name)));
            world.run(1);
        }
    }
}

#[test]
fn a_stalled_holder_is_sent_next_to_nothing_and_holds_up_sync_for_one_lease() {
    let mut world = World::new(1);
    fan_out(&mut world, &key(0), 1000);
    world.run(2 * LEASE);
    let holder = (world.owner(&key(0).name) + 1) % NODES;
    world.stall(holder, 100 * LEASE);
    let before = world.sent_bytes[holder];
    world.write(&key(0), None, false, true);
    world.sync(&key(0));
    for ms in 0..50 * LEASE {
        assert!(ms > LEASE / 2 || world.syncs_passed == 0);
        assert!(ms < LEASE || world.syncs_passed == 1);
        world.write(&key(0), None, false, true);
        world.run(1);
    }
    assert!(world.sent_bytes[holder] - before < 300);
}
