//! A stored lock, followed by the records of LOCK.APPLY. Whatever they leave must be a valid lock,
//! which is then acquired, extended and released.

#![no_main]

use cacheguard::lock::fence::Fences;
use cacheguard::lock::format::{Change, decode, encode};
use cacheguard::lock::state::{Grant, Lock, Mode, Moment, Request};
use cacheguard_fuzz::{START, join, records};

cacheguard_fuzz::target!(run, seeds);

fn check(lock: &Lock) {
    let deadlines = || lock.holders.iter().map(|(_, hold)| hold.deadline);
    assert_eq!(
        lock.holders.deadlines(),
        deadlines().min().zip(deadlines().max())
    );
    assert_eq!(lock.holders.len(), deadlines().count());
    assert!(lock.holders.len() <= lock.mode.capacity());
    if lock.holders.is_empty() {
        return;
    }
    let stored = encode(lock);
    let mut rewritten = Lock::default();
    for change in Change::all_of(lock) {
        Change::decode(&change.encode())
            .unwrap()
            .apply(&mut rewritten);
    }
    assert_eq!(encode(&rewritten), stored);
    assert_eq!(encode(&decode(&stored).unwrap()), stored);
}

fn exercise(mut lock: Lock) {
    let fences = Fences::new();
    lock.holders
        .iter()
        .for_each(|(_, hold)| fences.observe(hold.fence));
    let moment = Moment {
        now_us: START * 1000,
        fences: &fences,
        max_holders: 4,
    };
    lock.holders.lapse(START);
    assert!(lock.holders.iter().all(|(_, hold)| hold.deadline >= START));

    let holders = lock.holders.iter().take(2).map(|(owner, _)| owner.to_vec());
    let owners: Vec<_> = holders.chain([b"newcomer".to_vec()]).collect();
    for owner in owners {
        for mode in [Mode::Exclusive, lock.mode] {
            let request = Request {
                owner: owner[..].into(),
                mode,
                ttl: 1000,
                reentrant: true,
                ephemeral: false,
                connection: 1,
            };
            if let Ok(grant) = lock.acquire(&request, false, moment) {
                assert!(lock.mode == mode && grant.deadline >= START + 1000);
            }
        }
        let holds = lock.holders.get(&owner).is_some();
        assert_eq!(lock.extend(&owner, START + 5).is_some(), holds);
        check(&lock);
        assert_eq!(lock.release(&owner), holds);
    }
    check(&lock);
}

fn run(input: &[u8]) -> bool {
    let mut records = records(input);
    let stored = decode(records.next().unwrap());
    let mut accepted = stored.is_ok();
    let mut lock = stored.unwrap_or_default();
    check(&lock);
    for bytes in records.take(12) {
        let change = Change::decode(bytes);
        accepted &= change.is_ok();
        if let Ok(change) = change {
            assert_eq!(*change.encode(), *bytes);
            if let Change::Aside(stored @ [_, ..]) = change {
                check(&decode(stored).unwrap());
            }
            change.apply(&mut lock);
            check(&lock);
        }
    }
    exercise(lock);
    accepted
}

fn seeds() -> Vec<Vec<u8>> {
    let owners: [&[u8]; 3] = [b"a", b"0b1f6a52-5c1e-4f0b-9d57-3e0c2a7d8b14", &[b'c'; 50]];
    let seed = |mode| {
        let hold = |owner, after, count| {
            let (fence, deadline) = (START * 1000 + after, START + after);
            Change::Hold(
                owner,
                mode,
                Grant {
                    fence,
                    deadline,
                    count,
                },
            )
        };
        let mut lock = Lock::default();
        for (after, owner) in (1..).zip(owners) {
            hold(owner, after * 100, 1).apply(&mut lock);
        }
        let stored = encode(&lock);
        let changes = [
            Change::Aside(&stored),
            Change::Pin,
            hold(owners[1], 400, u32::MAX),
            Change::Lapse(START + 150),
            hold(owners[2], 300, 0),
            hold(owners[0], 500, 2),
        ];
        let changes = changes.map(|change| change.encode().to_vec());
        join(&[&[stored], &changes[..]].concat())
    };
    [Mode::Exclusive, Mode::Shared, Mode::Permits(3)]
        .map(seed)
        .into()
}
