//! Random clients against one lock, checked against what they were told.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::moment;
use crate::lock::fence::{self, Fences};
use crate::lock::format::{self, Change};
use crate::lock::line::{Forfeit, Line, Step};
use crate::lock::owner::Owner;
use crate::lock::state::{Grant, Lock, Mode, Moment, Refusal, Request};

const MAX_HOLDERS: usize = 4;
const MODES: [Mode; 5] = [
    Mode::Exclusive,
    Mode::Shared,
    Mode::Permits(1),
    Mode::Permits(2),
    Mode::Permits(3),
];

/// What the replies so far entitle an owner to.
struct Claim {
    mode: Mode,
    grant: Grant,
    replies: u32,
    tied_to: Option<u64>,
}

struct World<'a> {
    rng: SmallRng,
    at: Moment<'a>,
    lock: Lock,
    replica: Lock,
    line: Line,
    timer: Option<i64>,

    claims: BTreeMap<Owner, Claim>,
    queue: Vec<(u64, Request)>,
    in_flight: Vec<(Owner, i64)>,
    last_fence: i64,
    last_id: u64,
    seen: BTreeMap<&'static str, u32>,
}

impl World<'_> {
    fn saw(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    fn owner(&mut self) -> Owner {
        let name = self.rng.random_range(b'a'..b'i');
        Owner::from_elem(name, if name < b'c' { 100 } else { 1 })
    }

    fn replicate(&mut self, change: Change) {
        let sent = change.encode();
        Change::decode(&sent).unwrap().apply(&mut self.replica);
    }

    fn replicate_hold(&mut self, owner: &[u8], grant: Grant, mode: Mode) {
        self.replicate(Change::Hold(owner, mode, grant));
    }

    fn has_room(&self, mode: Mode) -> bool {
        self.claims.len() < mode.capacity().min(MAX_HOLDERS)
            && self.claims.values().all(|claim| claim.mode == mode)
    }

    /// Checks an answer to `request`. `first` says that nobody was waiting before it.
    fn answered(&mut self, request: &Request, outcome: Result<Grant, Refusal>, first: bool) {
        let deadline = self.at.now() + request.ttl;
        let tie = request.ephemeral.then_some(request.connection);
        if let Some(claim) = self.claims.get_mut(&request.owner) {
            if claim.mode != request.mode {
                assert_eq!(outcome, Err(Refusal::HeldAs(claim.mode)));
                return self.saw("another mode");
            }
            claim.grant.deadline = claim.grant.deadline.max(deadline);
            claim.grant.count += u32::from(request.reentrant);
            claim.replies += 1;
            claim.tied_to = claim.tied_to.map(|_| request.connection).or(tie);
            assert_eq!(outcome, Ok(claim.grant));
            self.saw("a retry");
        } else if let Ok(grant) = outcome {
            assert!(first, "a waiter was overtaken");
            assert!(self.has_room(request.mode), "too many holders");
            assert!(self.last_fence < grant.fence && grant.fence < fence::LIMIT);
            assert_eq!((grant.deadline, grant.count), (deadline, 1));
            self.last_fence = grant.fence;
            let claim = Claim {
                mode: request.mode,
                grant,
                replies: 1,
                tied_to: tie,
            };
            self.claims.insert(request.owner.clone(), claim);
        } else {
            assert!(!(first && self.has_room(request.mode)), "refused with room");
        }
        match outcome {
            Ok(grant) => self.replicate_hold(&request.owner, grant, request.mode),
            Err(Refusal::Crowded) => self.saw("the limit on holders"),
            Err(_) => {}
        }
    }

    /// What the server does before each command, after it, and when the timer fires.
    fn settle(&mut self) {
        let now = self.at.now();
        self.claims.retain(|_, claim| claim.grant.deadline >= now);
        if self.lock.holders.lapse(now) > 0 {
            self.replicate(Change::Lapse(now));
            self.saw("an expiry");
        }
        let mode = self.lock.mode;
        let mut served = Vec::new();
        for step in self.line.advance(&mut self.lock, self.at) {
            match step {
                Step::Forfeited(owner, grant) => {
                    self.replicate_hold(&owner, grant, mode);
                    self.saw("a forfeit");
                }
                Step::Answered(id, request, outcome) => {
                    let place = self.queue.iter().position(|waiter| waiter.0 == id);
                    self.queue.remove(place.expect("it has left"));
                    assert_ne!(outcome, Err(Refusal::Busy));
                    self.answered(&request, outcome, place == Some(0));
                    if let Ok(grant) = outcome {
                        self.in_flight.push((request.owner.clone(), grant.fence));
                    }
                    served.push(request.owner);
                    self.saw(if place == Some(0) {
                        "a hand-over"
                    } else {
                        "a shared grant"
                    });
                }
            }
        }
        assert!(self.queue.iter().all(|(_, r)| !served.contains(&r.owner)));
        self.timer = self.line.next_turn(&self.lock, self.at);
        self.compare();
    }

    fn compare(&self) {
        let claimed = self.claims.iter().map(|(o, c)| (o, c.mode, c.grant));
        let claimed: Vec<_> = claimed.collect();
        let loaded = format::decode(&format::encode(&self.lock));
        assert_eq!(loaded.is_ok(), !claimed.is_empty());
        for lock in [&self.lock, &self.replica, &loaded.unwrap_or_default()] {
            let held = lock.holders.iter().map(|(o, h)| (o, lock.mode, h.grant()));
            assert_eq!(held.collect::<Vec<_>>(), claimed);
        }
        assert_eq!(self.line.waiting(), self.queue.len());
    }

    fn acquire(&mut self, modes: &[Mode]) {
        let request = Request {
            owner: self.owner(),
            mode: *modes.choose(&mut self.rng).unwrap(),
            ttl: self.rng.random_range(1..60),
            reentrant: self.rng.random_ratio(1, 4),
            ephemeral: self.rng.random_ratio(1, 4),
            connection: self.rng.random_range(0..4),
        };
        let outcome = self
            .lock
            .acquire(&request, self.line.waiting() > 0, self.at);
        self.answered(&request, outcome, self.queue.is_empty());
        if outcome == Err(Refusal::Busy) && self.rng.random() {
            self.last_id += 1;
            self.line.join(self.last_id, request.clone());
            self.queue.push((self.last_id, request));
        }
    }

    fn release(&mut self) {
        let owner = self.owner();
        let claim = self.claims.get_mut(&owner);
        assert_eq!(self.lock.release(&owner), claim.is_some());
        assert_eq!(self.replica.release(&owner), claim.is_some());
        if let Some(claim) = claim {
            claim.grant.count -= 1;
        }
    }

    fn extend(&mut self) {
        let (owner, mode) = (self.owner(), self.lock.mode);
        let deadline = self.at.now() + self.rng.random_range(1..60);
        let expected = self.claims.get_mut(&owner).map(|claim| {
            claim.grant.deadline = deadline;
            claim.replies += 1;
            claim.grant
        });
        assert_eq!(self.lock.extend(&owner, deadline), expected);
        if let Some(grant) = expected {
            self.replicate_hold(&owner, grant, mode);
        }
    }

    fn leave(&mut self, id: u64) {
        self.queue.retain(|waiter| waiter.0 != id);
        if self.line.head() == Some(id) {
            self.timer = Some(0);
        }
        assert!(self.line.leave(id).is_some());
    }

    fn lose_a_reply(&mut self) {
        let Some((owner, fence)) = self.in_flight.pop() else {
            return;
        };
        if let Some(claim) = self.claims.get_mut(&owner)
            && claim.grant.fence == fence
        {
            claim.replies -= 1;
            claim.grant.count = claim.grant.count.min(claim.replies);
            self.saw("a lost reply");
        }
        self.line.forfeit(owner, Forfeit::Undelivered { fence });
        self.timer = Some(0);
    }

    fn close_a_connection(&mut self) {
        let connection = self.rng.random_range(0..4);
        while let Some(waiter) = self.queue.iter().find(|w| w.1.connection == connection) {
            self.leave(waiter.0);
        }
        // The connection also knows of holds that have since moved to another.
        for (owner, claim) in &mut self.claims {
            if claim.tied_to == Some(connection) {
                claim.grant.count = 0;
            }
            self.line
                .forfeit(owner.clone(), Forfeit::Closed { connection });
            self.timer = Some(0);
        }
    }

    fn act(&mut self, modes: &[Mode]) {
        let choice = self.rng.random_range(0..100);
        if choice < 60 {
            self.settle();
        }
        match choice {
            0..35 => self.acquire(modes),
            35..55 => self.release(),
            55..60 => self.extend(),
            60..66 => {
                if let Some(&(id, _)) = self.queue.choose(&mut self.rng) {
                    self.leave(id);
                }
            }
            66..76 => self.lose_a_reply(),
            76..80 => self.in_flight.clear(),
            80..82 => self.close_a_connection(),
            82 => {
                (self.lock, self.replica, self.claims) = Default::default();
                self.timer = Some(0);
            }
            83 => {
                self.settle();
                self.at.now_us -= 5000;
            }
            _ => self.at.now_us += self.rng.random_range(0..20_000),
        }
        self.claims.retain(|_, claim| claim.grant.count > 0);
        // The timer can be late, so that a command or a departure comes first.
        let due = self.timer.is_some_and(|due| due <= self.at.now());
        if choice < 60 || (due && self.rng.random()) {
            self.settle();
        } else if due {
            return;
        }
        let now = self.at.now();
        if let Some((_, head)) = self.queue.first() {
            assert!(
                self.claims
                    .values()
                    .all(|claim| claim.grant.deadline >= now)
            );
            assert!(!self.has_room(head.mode), "a waiter waits for nothing");
        }
    }
}

#[test]
fn random_clients_get_what_the_rules_promise() {
    let mut seen = BTreeMap::new();
    for seed in 0..200 {
        let fences = Fences::new();
        let mut world = World {
            rng: SmallRng::seed_from_u64(seed),
            at: moment(&fences, MAX_HOLDERS),
            lock: Lock::default(),
            replica: Lock::default(),
            line: Line::default(),
            timer: None,
            claims: BTreeMap::new(),
            queue: Vec::new(),
            in_flight: Vec::new(),
            last_fence: 0,
            last_id: 0,
            seen,
        };
        let modes = world.rng.random_range(1..=MODES.len());
        let modes: Vec<_> = MODES
            .choose_multiple(&mut world.rng, modes)
            .copied()
            .collect();
        println!("seed {seed}: {modes:?}");
        for _ in 0..1000 {
            world.act(&modes);
        }
        seen = world.seen;
    }
    assert!(
        seen.len() == 8 && seen.values().all(|&n| n > 100),
        "{seen:?}"
    );
}
