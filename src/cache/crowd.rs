//! One key's waiters.
//!
//! No invalidation falls within a generation of leases. So any of its loads may answer each waiter
//! that had arrived while it still stood, even after it is gone: that read began before the
//! invalidation did. Such a waiter is *covered*, and needs no other load while that one is out.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::books::{Books, Way};
use super::origin::SharedOrigin;
use super::out::{Lease, NOBODY};
use super::state::Held;
use super::turn::{Answer, Caller, Status, Turn};
use crate::host::waiters::WaiterId;
use crate::host::{Millis, Place};

/// Past this many, a generation with no lease out no longer covers anyone. Its late fill is wasted.
const MAX_COVERS: usize = 8;

/// The last waiter that a generation covers, and the lowest version that it may load.
#[derive(Clone, Copy)]
pub struct Cover {
    generation: u64,
    pub last: WaiterId,
    pub version: Option<i64>,
}

pub struct Crowd {
    pub place: Place,
    pub waiters: BTreeMap<WaiterId, Caller>,
    covers: Vec<Cover>,
    /// Where the key stands in an origin's queue.
    queued: Option<(SharedOrigin, WaiterId)>,
    wake: Option<Millis>,
}

impl Crowd {
    pub fn new(place: Place) -> Self {
        Self {
            place,
            waiters: BTreeMap::new(),
            covers: Vec::new(),
            queued: None,
            wake: None,
        }
    }

    /// For when the last waiter has gone.
    pub fn disperse(mut self, books: &mut Books) {
        self.leave_queue(books);
        self.set_wake(None, books);
    }

    /// Ends the leases that have run out, and notes the generation that stands.
    #[cold]
    pub fn catch_up(&mut self, turn: &Turn<'_>, books: &mut Books) {
        books.catch_up(turn);
        let ends = self
            .waiters
            .keys()
            .next()
            .zip(self.waiters.keys().next_back());
        let (Some(loads), Some((&first, &last))) = (turn.state.marks.loads, ends) else {
            return;
        };
        let (generation, number) = (loads.generation, loads.latest);
        let out = || books.out.of(turn.key);
        self.covers
            .retain(|cover| cover.generation != generation && cover.last >= first);
        let has_lease_out = |cover: &Cover| out().any(|l| l.generation == cover.generation);
        if self.covers.len() >= MAX_COVERS
            && let Some(oldest) = self.covers.iter().position(|cover| !has_lease_out(cover))
        {
            self.covers.remove(oldest);
        }
        self.covers.push(Cover {
            generation,
            last,
            version: turn.state.version(),
        });
        let known = out().any(|lease| (lease.generation, lease.number) == (generation, number));
        if let (Some(deadline), false) = (loads.live_until, known) {
            books.out.insert(Lease {
                key: turn.key,
                generation,
                number,
                deadline,
                client: NOBODY,
                slot: None,
            });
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
    pub fn first_uncovered(&self, turn: &Turn<'_>, books: &Books) -> WaiterId {
        let covers = (books.out.of(turn.key)).filter_map(|lease| self.cover(lease.generation));
        covers.map(|cover| cover.last + 1).max().unwrap_or(0)
    }

    /// Answers the waiters from `first` to `last`.
    #[cold]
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

    /// Gives the waiters whatever they can have now, and asks for a look when a lease runs out.
    #[cold]
    pub fn settle(&mut self, turn: &mut Turn<'_>, books: &mut Books) {
        self.catch_up(turn, books);
        self.leave_queue(books);
        let found = match turn.state.held {
            Held::Value { fresh_until, .. } if turn.now < fresh_until => Some(Status::Hit),
            Held::Value { .. } => Some(Status::Stale),
            Held::Null { .. } => Some(Status::Absent),
            Held::Nothing => turn.state.marks.backoff_until.map(|_| Status::Unavailable),
        };
        if let Some(status) = found {
            self.answer(0, WaiterId::MAX, Answer::Found(status), books);
        }
        self.serve(turn, books);
        if let Some((origin, id)) = &self.queued {
            origin.borrow_mut().queue.insert(*id, self.place.clone());
            books.stirred.push(origin.clone());
        }
        let deadlines = books.out.of(turn.key).map(|lease| lease.deadline);
        self.set_wake(deadlines.min(), books);
    }

    /// Deals with the longest waiter, until all are covered or that one must go on waiting.
    fn serve(&mut self, turn: &mut Turn<'_>, books: &mut Books) {
        while (self.waiters.last_key_value())
            .is_some_and(|(&last, _)| last >= self.first_uncovered(turn, books))
            && let Some((&id, caller)) = self.waiters.first_key_value()
        {
            let (caller, out) = (caller.clone(), books.out.of(turn.key).count());
            let (last, answer) = match Way::of(turn, out, &caller, Some(id)) {
                _ if turn.foreign => (WaiterId::MAX, Answer::WrongType),
                Way::Clear => {
                    let token = books.grant(turn, &caller);
                    self.catch_up(turn, books);
                    (id, Answer::Lease(token))
                }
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
    }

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
        if self.queued.as_ref().is_some_and(|(_, first)| *first == id) {
            self.wake_by(now, books);
        }
    }

    pub fn wake_by(&mut self, due: Millis, books: &mut Books) {
        self.set_wake(Some(self.wake.map_or(due, |set| set.min(due))), books);
    }

    fn set_wake(&mut self, due: Option<Millis>, books: &mut Books) {
        if self.wake == due {
            return;
        }
        if let Some(old) = std::mem::replace(&mut self.wake, due) {
            books.wakes.remove(&(old, self.place.clone()));
        }
        books.wakes.extend(due.map(|due| (due, self.place.clone())));
    }
}
