//! The table of leases, against a list.

use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::cache::out::{Lease, Out};
use crate::cache::turn::KeyHash;
use crate::host::Millis;

/// Grants so many leases a millisecond, and ends half of them. Gives how late the latest sweep was.
fn worst_delay(rate: usize) -> Millis {
    let (mut rng, mut out) = (SmallRng::seed_from_u64(1), Out::default());
    let (mut list, mut worst) = (Vec::<Lease>::new(), 0);
    for now in 0..600 {
        for _ in 0..if now < 300 { rate } else { 0 } {
            list.push(Lease {
                key: KeyHash(rng.random()),
                generation: 0,
                number: 1,
                deadline: now + rng.random_range(1..200),
                client: rng.random_range(1..50),
                slot: None,
            });
            out.insert(list[list.len() - 1]);
            if rng.random() {
                let ended = list.swap_remove(rng.random_range(0..list.len()));
                assert!(out.take(ended.key, |_| true).is_some());
            }
        }
        let (before, mut swept) = (list.len(), 0);
        while out.sweep_at() <= now {
            swept += out.sweep(now);
        }
        list.retain(|lease| {
            let stays = out.of(lease.key).next().is_some();
            assert!(stays || lease.deadline <= now, "swept too soon");
            worst = worst.max(now - lease.deadline);
            stays
        });
        assert_eq!((out.len(), before - swept), (list.len(), list.len()));
        let client = rng.random_range(1..50);
        let holds = list.iter().any(|lease| lease.client == client);
        assert_eq!(out.is_held_by(client), holds);
    }
    assert_eq!((out.len(), out.sweep_at()), (0, Millis::MAX));
    worst
}

#[test]
fn a_few_leases_are_swept_on_time() {
    assert_eq!(worst_delay(4), 0);
}

#[test]
fn many_leases_are_swept_less_often_and_none_is_missed() {
    assert!((1..30).contains(&worst_delay(200)));
}
