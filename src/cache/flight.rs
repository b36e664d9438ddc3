//! One key's leases and waiters. Unlike its [`State`], they outlive a delete, and only the primary
//! has them.
//!
//! No invalidation falls within a generation of leases. So any of its loads may answer each waiter
//! that had arrived while it still stood, even after it is gone: that read began before the
//! invalidation did. Such a waiter is *covered*, and needs no other load while that one is out.

use std::collections::BTreeMap;
use std::rc::Rc;

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::agenda;
use super::books::{Answer, Books, Caller, Status, Turn};
use super::origin::{SharedOrigin, Slot, Verdict};
use super::state::{Held, State};
use super::token::Token;
use crate::host::waiters::WaiterId;
use crate::host::{ClientId, Millis, PlaceRef};

/// With this many leases out, cancelled or not, callers wait: a storm of invalidations is no stampede.
const MAX_OUT: usize = 2;

/// Past this many, a generation with no lease out no longer covers anyone. Its late fill is wasted.
const MAX_COVERS: usize = 8;

struct Lease {
    generation: u64,
    number: u32,
    deadline: Millis,
    /// None for a lease granted before a restart, a failover or a slot move.
    client: Option<ClientId>,
    slot: Option<Slot>,
}

/// The last waiter that a generation covers, and the lowest version that it may load.
#[derive(Clone, Copy)]
pub struct Cover {
    generation: u64,
    pub last: WaiterId,
    pub version: Option<i64>,
}

/// Whether a caller that finds nothing fresh may load.
#[derive(PartialEq, Eq)]
pub enum Way {
    Clear,
    Unavailable,
    BehindLoad,
    BehindOrigin,
}

#[derive(Default)]
pub struct Flight {
    db: i32,
    name: SmallVec<[u8; 64]>,
    /// Of the two above.
    hash: u64,
    out: SmallVec<[Lease; 1]>,
    pub waiters: BTreeMap<WaiterId, Caller>,
    covers: Vec<Cover>,
    /// Where the key stands in an origin's queue.
    queued: Option<(SharedOrigin, WaiterId)>,
    wake: Option<(Millis, agenda::Slot)>,
}

impl Flight {
    /// Puts an idle flight to use for this key.
    #[inline]
    pub fn begin(&mut self, place: PlaceRef<'_>, hash: u64) {
        (self.db, self.hash) = (place.db, hash);
        self.name.insert_from_slice(0, place.name);
    }

    /// Lets an idle flight keep nothing of its key, so that it can serve another.
    #[inline]
    pub fn retire(&mut self, books: &mut Books) {
        self.leave_queue(books);
        self.set_wake(None, books);
        (self.name, self.covers) = Default::default();
    }

    #[inline]
    pub fn place(&self) -> PlaceRef<'_> {
        let (db, name) = (self.db, &*self.name);
        PlaceRef { db, name }
    }

    pub fn wakes_in(&self, slot: agenda::Slot) -> bool {
        self.wake.is_some_and(|(_, own)| own == slot)
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.out.is_empty() && self.waiters.is_empty()
    }

    fn origin_key(&self) -> u64 {
        xxh3_64(&self.name).wrapping_add(self.db as u64)
    }

    /// `waiter` is `None` for a new caller.
    pub fn way(&self, turn: &Turn<'_>, caller: &Caller, waiter: Option<WaiterId>) -> Way {
        let origin = caller.origin.as_ref().map(|origin| origin.borrow());
        let shut = origin
            .as_ref()
            .is_some_and(|origin| origin.is_shut(Some(self.origin_key()), turn.now));
        if shut || turn.state.marks.backoff_until.is_some() {
            Way::Unavailable
        } else if turn.state.has_live_lease() || self.out.len() >= MAX_OUT {
            Way::BehindLoad
        } else if origin.is_some_and(|origin| !origin.has_slot_for(waiter, turn.now)) {
            Way::BehindOrigin
        } else {
            Way::Clear
        }
    }

    /// The way must be clear.
    pub fn grant(&mut self, turn: &mut Turn<'_>, caller: &Caller, books: &mut Books) -> Token {
        let token = turn
            .state
            .grant(turn.now + caller.lease, caller.lifetime, turn.random);
        let slot = caller
            .origin
            .as_ref()
            .map(|origin| Slot::take(origin, self.origin_key(), turn.now));
        // A trial load shuts the origin for those in its queue.
        books.stirred.extend(caller.origin.clone());
        let Token {
            generation,
            number,
            deadline,
            ..
        } = token;
        self.out.push(Lease {
            generation,
            number,
            deadline,
            client: Some(caller.client),
            slot,
        });
        *books.holders.entry(caller.client).or_default() += 1;
        books.granted += 1;
        books.out += 1;
        self.observe(&turn.state, books);
        token
    }

    /// Ends the token's lease. False if it was not out.
    pub fn end_lease(
        &mut self,
        token: &Token,
        verdict: Verdict,
        turn: &Turn<'_>,
        books: &mut Books,
    ) -> bool {
        let same =
            |lease: &Lease| (lease.generation, lease.number) == (token.generation, token.number);
        self.end_leases(same, verdict, turn, books) > 0
    }

    fn end_leases(
        &mut self,
        ends: impl Fn(&Lease) -> bool,
        verdict: Verdict,
        turn: &Turn<'_>,
        books: &mut Books,
    ) -> u64 {
        let mut ended = 0;
        while let Some(at) = self.out.iter().position(&ends) {
            let lease = self.out.swap_remove(at);
            if let Some(slot) = lease.slot {
                slot.give_back(verdict, turn.breaker_pause, turn.now);
                books.stirred.push(slot.origin);
            }
            if let Some(client) = lease.client
                && let std::collections::hash_map::Entry::Occupied(mut count) =
                    books.holders.entry(client)
            {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
            ended += 1;
        }
        books.out -= ended;
        ended
    }

    /// Ends the leases that have run out, and notes the generation that stands.
    #[inline(always)]
    pub fn catch_up(&mut self, turn: &Turn<'_>, books: &mut Books) {
        let ran_out = |lease: &Lease| lease.deadline <= turn.now;
        if self.out.iter().any(ran_out) {
            books.timed_out += self.end_leases(ran_out, Verdict::Failed, turn, books);
        }
        self.observe(&turn.state, books);
    }

    #[inline(always)]
    fn observe(&mut self, state: &State, books: &mut Books) {
        if !self.waiters.is_empty() {
            self.cover_waiters(state, books);
        }
    }

    fn cover_waiters(&mut self, state: &State, books: &mut Books) {
        let ends = self
            .waiters
            .keys()
            .next()
            .zip(self.waiters.keys().next_back());
        let (Some(loads), Some((&first, &last))) = (state.marks.loads, ends) else {
            return;
        };
        let (generation, number) = (loads.generation, loads.latest);
        self.covers
            .retain(|cover| cover.generation != generation && cover.last >= first);
        let has_lease_out = |cover: &Cover| {
            self.out
                .iter()
                .any(|lease| lease.generation == cover.generation)
        };
        if self.covers.len() >= MAX_COVERS
            && let Some(oldest) = self.covers.iter().position(|cover| !has_lease_out(cover))
        {
            self.covers.remove(oldest);
        }
        self.covers.push(Cover {
            generation,
            last,
            version: state.version(),
        });
        let known = self
            .out
            .iter()
            .any(|lease| (lease.generation, lease.number) == (generation, number));
        if let (Some(deadline), false) = (loads.live_until, known) {
            self.out.push(Lease {
                generation,
                number,
                deadline,
                client: None,
                slot: None,
            });
            books.out += 1;
        }
    }

    pub fn cover(&self, generation: u64) -> Option<Cover> {
        self.covers
            .iter()
            .copied()
            .find(|cover| cover.generation == generation)
    }

    /// For a generation whose tokens have all been ended.
    pub fn forget_cover(&mut self, generation: u64) {
        self.covers.retain(|cover| cover.generation != generation);
    }

    /// The first id that no lease now out covers.
    pub fn first_uncovered(&self) -> WaiterId {
        let covers = self
            .out
            .iter()
            .filter_map(|lease| self.cover(lease.generation));
        covers.map(|cover| cover.last + 1).max().unwrap_or(0)
    }

    /// Answers the waiters from `first` to `last`.
    pub fn answer(&mut self, first: WaiterId, last: WaiterId, answer: Answer, books: &mut Books) {
        let ids = self.waiters.range(first..).map(|(&id, _)| id);
        let ids: Vec<_> = ids.take_while(|&id| id <= last).collect();
        if ids.is_empty() {
            return;
        }
        if ids.len() == self.waiters.len() {
            self.waiters.clear();
        } else {
            ids.iter().for_each(|id| drop(self.waiters.remove(id)));
        }
        books.answers.push((ids, answer));
    }

    /// The last of the first waiters that all name the origin of this caller.
    fn last_of_origin(&self, caller: &Caller) -> WaiterId {
        let origin = |caller: &Caller| caller.origin.as_ref().map(Rc::as_ptr);
        let alike = (self.waiters.iter()).take_while(|(_, other)| origin(other) == origin(caller));
        alike.last().map_or(0, |(&id, _)| id)
    }

    /// Gives the waiters whatever they can have now, and notes when to look again.
    #[inline]
    pub fn settle(&mut self, turn: &mut Turn<'_>, books: &mut Books) {
        self.catch_up(turn, books);
        self.leave_queue(books);
        if !self.waiters.is_empty() {
            self.serve(turn, books);
        }
        self.watch_leases(books);
    }

    #[inline(never)]
    fn serve(&mut self, turn: &mut Turn<'_>, books: &mut Books) {
        let found = match turn.state.held {
            Held::Value { fresh_until, .. } if turn.now < fresh_until => Some(Status::Hit),
            Held::Value { .. } => Some(Status::Stale),
            Held::Null { .. } => Some(Status::Absent),
            Held::Nothing => turn.state.marks.backoff_until.map(|_| Status::Unavailable),
        };
        if let Some(status) = found {
            self.answer(0, WaiterId::MAX, Answer::Found(status), books);
        }
        while self
            .waiters
            .range(self.first_uncovered()..)
            .next()
            .is_some()
        {
            let Some((&id, caller)) = self.waiters.first_key_value() else {
                break;
            };
            let caller = caller.clone();
            let (last, answer) = match self.way(turn, &caller, Some(id)) {
                _ if turn.foreign => (WaiterId::MAX, Answer::WrongType),
                Way::Clear => (id, Answer::Lease(self.grant(turn, &caller, books))),
                Way::Unavailable => (
                    self.last_of_origin(&caller),
                    Answer::Found(Status::Unavailable),
                ),
                Way::BehindLoad => break,
                Way::BehindOrigin => {
                    self.queued = caller.origin.map(|origin| (origin, id));
                    break;
                }
            };
            self.answer(id, last, answer, books);
        }
        if let Some((origin, id)) = &self.queued {
            origin
                .borrow_mut()
                .queue
                .insert(*id, self.place().to_place());
            books.stirred.push(origin.clone());
        }
    }

    #[inline]
    fn leave_queue(&mut self, books: &mut Books) {
        if let Some((origin, id)) = self.queued.take() {
            origin.borrow_mut().queue.remove(&id);
            books.stirred.push(origin);
        }
    }

    pub fn is_queued(&self) -> bool {
        self.queued.is_some()
    }

    /// A waiter has gone without an answer.
    pub fn remove_waiter(&mut self, id: WaiterId, now: Millis, books: &mut Books) {
        self.waiters.remove(&id);
        if self.waiters.is_empty() {
            self.leave_queue(books);
            self.watch_leases(books);
        } else if self.queued.as_ref().is_some_and(|(_, first)| *first == id) {
            self.wake_by(now, books);
        }
    }

    /// Ends everything, for a key that this node no longer serves. Its loads will end elsewhere.
    pub fn abandon(&mut self, turn: &Turn<'_>, books: &mut Books) {
        self.answer(0, WaiterId::MAX, Answer::Redirect, books);
        self.end_leases(|_| true, Verdict::Nothing, turn, books);
        self.leave_queue(books);
        self.watch_leases(books);
    }

    /// Asks for a look when the first lease runs out.
    pub fn watch_leases(&mut self, books: &mut Books) {
        self.set_wake(self.out.iter().map(|lease| lease.deadline).min(), books);
    }

    pub fn wake_by(&mut self, due: Millis, books: &mut Books) {
        self.set_wake(Some(self.wake.map_or(due, |(set, _)| set.min(due))), books);
    }

    fn set_wake(&mut self, due: Option<Millis>, books: &mut Books) {
        if self.wake.map(|(set, _)| set) == due {
            return;
        }
        if let Some((_, old)) = self.wake {
            books.wakes.remove(old);
        }
        self.wake = due.map(|due| (due, books.wakes.insert(due, self.hash)));
    }
}
