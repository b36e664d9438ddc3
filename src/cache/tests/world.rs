//! A node with a few keys, a database behind it and a controlled clock. Each step checks the
//! guarantees against records kept apart from the code under test.

use std::collections::{BTreeMap, VecDeque};

use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::cache::format::{decode_change, encode_change};
use crate::cache::leases::{Decision, Ending, Leases, Room, Wake};
use crate::cache::origin::{Limits, SharedOrigin};
use crate::cache::state::{Held, State};
use crate::cache::token::Token;
use crate::cache::turn::{Answer, Caller, Status, Turn};
use crate::host::waiters::WaiterId;
use crate::host::{Millis, PlaceRef};

pub const KEYS: usize = 6;
const NAMES: [u8; KEYS] = [0, 1, 2, 3, 4, 5];
const ROOM: Room = Room {
    leases: usize::MAX,
    origin_queue: usize::MAX,
};

/// A value, or a null, is the version of the row that it was read from.
pub type Row = i64;

#[derive(Default)]
pub struct Key {
    pub state: State,
    pub value: Row,
    /// Each version of the row after the first, by when it was written.
    pub written_at: Vec<Millis>,
    /// From when on no read may see a version below this one.
    pub floors: Vec<(Millis, Row)>,
    /// Until when versions from this one up may still be served as stale.
    pub grace: Option<(Millis, Row)>,
}

/// The oldest versions that a read may see, as of its start.
#[derive(Clone, Copy)]
pub struct Read {
    pub key: usize,
    fresh: Row,
    stale: Row,
    at_origin: bool,
}

pub struct Load {
    pub key: usize,
    pub token: Token,
    /// The database is read at the grant: the earliest, and so the worst, moment.
    pub row: Row,
    at_origin: bool,
    /// The last waiter that came before the grant.
    after_waiter: WaiterId,
    /// This node granted it and knows that it has not ended.
    counted: bool,
}

pub struct World {
    pub rng: SmallRng,
    pub now: Millis,
    /// How far the database replica that loads read from is behind.
    pub lag: Millis,
    pub leases: Leases,
    pub origin: SharedOrigin,
    pub limits: Limits,
    pub keys: [Key; KEYS],
    pub loads: Vec<Load>,
    pub waiting: BTreeMap<WaiterId, Read>,
    last_waiter: WaiterId,
    origin_grants: VecDeque<Millis>,
    /// How often each status was given.
    pub statuses: [u32; 7],
}

pub fn place(key: usize) -> PlaceRef<'static> {
    PlaceRef {
        db: 0,
        name: &NAMES[key..=key],
    }
}

impl World {
    pub fn new(seed: u64, lag: Millis, limits: Limits) -> Self {
        let (leases, origin, keys, loads, waiting, origin_grants, statuses) = Default::default();
        let (rng, now) = (SmallRng::seed_from_u64(seed), 1_000_000);
        Self {
            rng,
            now,
            lag,
            leases,
            origin,
            limits,
            keys,
            loads,
            waiting,
            last_waiter: 0,
            origin_grants,
            statuses,
        }
    }

    /// One decision. The state goes through its stored form, as it does on the way to a replica.
    pub fn decide<R>(
        &mut self,
        key: usize,
        loaded: Row,
        decision: impl FnOnce(&mut Leases, &mut Turn<'_>) -> R,
    ) -> R {
        let (mut state, _) = decode_change(&encode_change(&self.keys[key].state, true)).unwrap();
        state.advance(self.now);
        let mut turn = Turn::new(place(key), self.now, self.rng.random(), 300);
        turn.state = state.clone();
        let outcome = decision(&mut self.leases, &mut turn);
        assert!(
            turn.changed || turn.state == state,
            "a change is not stored"
        );
        let held = state.held;
        if turn.filled || (turn.state.held != held && matches!(turn.state.held, Held::Null { .. }))
        {
            self.keys[key].value = loaded;
        }
        self.keys[key].state = turn.state;
        let answers = std::mem::take(&mut self.leases.books.answers);
        let each = |(ids, answer): (Vec<_>, _)| ids.into_iter().map(move |id| (id, answer));
        for (id, answer) in answers.into_iter().flat_map(each) {
            let read = self.waiting.remove(&id).expect("answered twice");
            match answer {
                Answer::Lease(token) => {
                    assert!(
                        self.waiting.range(..id).all(|(_, other)| other.key != key),
                        "not the longest waiter"
                    );
                    self.granted(read, Status::Load, token);
                }
                Answer::Loaded => self.replied(read, Status::Hit, loaded),
                Answer::Found(Status::Absent) => self.replied(read, Status::Absent, loaded),
                Answer::Found(status) => self.replied(read, status, self.keys[key].value),
                Answer::WrongType | Answer::Redirect => panic!("{answer:?}"),
            }
        }
        outcome
    }

    fn replied(&mut self, read: Read, status: Status, row: Row) {
        self.statuses[status as usize] += 1;
        let oldest = match status {
            Status::Hit | Status::Absent => read.fresh,
            Status::Stale | Status::Refresh => read.stale,
            _ => return,
        };
        assert!(
            row >= oldest,
            "{status:?} with version {row} after {oldest} was announced"
        );
    }

    fn out(&self) -> impl Iterator<Item = &Load> {
        self.loads
            .iter()
            .filter(|load| load.counted && self.now < load.token.deadline)
    }

    fn granted(&mut self, read: Read, status: Status, token: Token) {
        let Read { key, at_origin, .. } = read;
        self.replied(read, status, self.keys[key].value);
        assert!(
            self.loads.iter().all(|load| load.token != token),
            "token reused"
        );
        let row = self.keys[key]
            .written_at
            .partition_point(|at| at + self.lag <= self.now) as Row;
        self.loads.push(Load {
            key,
            token,
            row,
            at_origin,
            after_waiter: self.last_waiter,
            counted: true,
        });
        assert!(
            self.out().filter(|load| load.key == key).count() <= 2,
            "a stampede"
        );
        if at_origin {
            self.origin_grants.retain(|at| at + 1000 >= self.now);
            self.origin_grants.push_back(self.now);
            assert!(self.origin_grants.len() as u32 <= self.limits.max_rate.unwrap_or(u32::MAX));
            assert!(self.origin_loads() <= self.limits.max_loads.unwrap_or(u32::MAX));
        }
    }

    fn origin_loads(&self) -> u32 {
        self.out().filter(|load| load.at_origin).count() as u32
    }

    pub fn read(&mut self, key: usize, caller: Caller, may_wait: bool) {
        let Key { floors, grace, .. } = &self.keys[key];
        let announced = floors.iter().filter(|(from, _)| *from <= self.now);
        let fresh = announced.map(|(_, row)| *row).max().unwrap_or(0);
        let stale = grace
            .filter(|(until, _)| self.now < *until)
            .map_or(fresh, |(_, row)| row);
        let read = Read {
            key,
            fresh,
            stale,
            at_origin: caller.origin.is_some(),
        };
        self.origin.borrow_mut().note_read(self.limits);
        match self.decide(key, 0, |leases, turn| {
            leases.request(turn, &caller, may_wait, ROOM)
        }) {
            Decision::Reply(status, Some(token)) => {
                assert!(
                    !read.at_origin || self.origin.borrow().queue.is_empty(),
                    "barged"
                );
                self.granted(read, status, token);
            }
            Decision::Reply(status, None) => self.replied(read, status, self.keys[key].value),
            Decision::Wait => {
                self.last_waiter += 1;
                let id = self.last_waiter;
                self.waiting.insert(id, read);
                self.decide(key, 0, |leases, turn| leases.enlist(turn, id, caller));
            }
            refusal => panic!("{refusal:?}"),
        }
    }

    pub fn finish(&mut self, load: Load, ending: Ending) {
        let Load {
            key, token, row, ..
        } = load;
        let mut state = self.keys[key].state.clone();
        state.advance(self.now);
        let late_or_cancelled = !state.is_live(&token);
        let accepted = self.decide(key, row, |leases, turn| {
            leases.finish(turn, &token, ending, 50)
        });
        match ending {
            Ending::Loaded { version: None, .. } if load.counted && self.now < token.deadline => {
                let mut earlier = self.waiting.range(..=load.after_waiter);
                assert!(
                    earlier.all(|(_, read)| read.key != key),
                    "a load passed over its waiter"
                );
            }
            Ending::Failed { .. } | Ending::Cancelled => assert_eq!(accepted, !late_or_cancelled),
            Ending::Loaded { .. } => {}
        }
    }

    /// Runs the timer up to that time, and checks that whoever still waits has reason to.
    pub fn run_until(&mut self, end: Millis) {
        for turns in 0.. {
            assert!(turns < 100_000, "the timer spins");
            let Some((due, wake)) = self.leases.next_wake().filter(|(due, _)| *due <= end) else {
                break;
            };
            self.now = self.now.max(due);
            match wake {
                Wake::Key(place) => self.decide(usize::from(place.name[0]), 0, Leases::settle),
                Wake::Sweep => self.leases.books.sweep(self.now),
            }
        }
        self.now = end;
        assert_eq!(
            self.origin.borrow().loads_out,
            self.origin_loads(),
            "a slot leaked"
        );
        let recent = self
            .origin_grants
            .iter()
            .filter(|&at| at + 1000 >= self.now)
            .count() as u32;
        let capped = Some(self.origin_loads()) == self.limits.max_loads
            || Some(recent) == self.limits.max_rate;
        assert!(
            capped || self.origin.borrow().queue.is_empty(),
            "callers queue below the cap"
        );
        for read in self.waiting.values() {
            let loading = self
                .loads
                .iter()
                .any(|load| load.key == read.key && self.now < load.token.deadline);
            let queued = self
                .origin
                .borrow()
                .queue
                .values()
                .any(|queued| queued.as_ref() == place(read.key));
            assert!(
                loading || queued || self.keys[read.key].state.has_live_lease(),
                "a waiter waits for nothing"
            );
        }
    }

    /// A replica takes over: it has the keys, and nothing else.
    pub fn fail_over(&mut self) {
        (self.leases, self.origin, self.waiting, self.origin_grants) = Default::default();
        self.loads.iter_mut().for_each(|load| load.counted = false);
    }
}
