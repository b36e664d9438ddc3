//! Who loads, who waits, and what the end of a load does. No server and no clock: each decision
//! takes a [`Turn`], changes its state, and leaves answers and wake-ups in the [`Books`].

use hashbrown::HashTable;

use super::books::{Answer, Books, Caller, Status, Turn};
use super::flight::{Flight, Way};
use super::origin::{SharedOrigin, Verdict};
use super::state::{Held, Lifetime};
use super::token::Token;
use crate::host::waiters::WaiterId;
use crate::host::{Millis, PlaceRef};

/// How many idle flights are kept for other keys, so that a steady load allocates none.
const SPARE_FLIGHTS: usize = 1024;

/// The sizes past which a miss is refused.
#[derive(Clone, Copy)]
pub struct Room {
    pub keys: usize,
    pub origin_queue: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Reply(Status, Option<Token>),
    /// Block the caller, and pass it to [`Leases::enlist`].
    Wait,
    TooManyKeys,
    QueueFull,
}

/// How a loader ends its lease.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// FILL, or with `null` ABSENT. Without `room` it is only passed on to the waiters.
    Loaded {
        null: bool,
        ttl: Option<Millis>,
        version: Option<i64>,
        room: bool,
    },
    Failed {
        backoff: Millis,
    },
    Cancelled,
}

#[derive(Default)]
pub struct Leases {
    /// Each with the hash of its place, so that the table grows without visiting them.
    flights: HashTable<(u64, Box<Flight>)>,
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    spare: Vec<Box<Flight>>,
    hasher: ahash::RandomState,
    pub books: Books,
}

impl Leases {
    /// Runs `decide` on the key's flight, which exists only while it has a lease or a waiter.
    #[inline(always)]
    fn with_flight<R>(
        &mut self,
        place: PlaceRef<'_>,
        now: Millis,
        decide: impl FnOnce(&mut Flight, &mut Books) -> R,
    ) -> R {
        let hash = self.hash(place);
        let mut entry = self
            .flights
            .entry(
                hash,
                |(other, flight)| *other == hash && flight.place() == place,
                |(hash, _)| *hash,
            )
            .or_insert_with(|| {
                let mut flight = self.spare.pop().unwrap_or_default();
                flight.begin(place, hash);
                (hash, flight)
            });
        let (_, flight) = entry.get_mut();
        let outcome = decide(flight, &mut self.books);
        if flight.is_idle() {
            let ((_, flight), _) = entry.remove();
            self.retire(flight);
        }
        while let Some(origin) = self.books.stirred.pop() {
            self.stir(&origin, now);
        }
        outcome
    }

    #[inline]
    fn hash(&self, place: PlaceRef<'_>) -> u64 {
        self.hasher.hash_one(place)
    }

    fn retire(&mut self, mut flight: Box<Flight>) {
        flight.retire(&mut self.books);
        if self.spare.len() < SPARE_FLIGHTS {
            self.spare.push(flight);
        }
        if self.flights.is_empty() && self.flights.capacity() > 4 * SPARE_FLIGHTS {
            (self.flights, self.books.wakes) = Default::default();
        }
    }

    /// Asks for a look at the first key in the origin's queue, for when it can move.
    pub fn stir(&mut self, origin: &SharedOrigin, now: Millis) {
        if let Some((place, due)) = origin.borrow().next_in_queue(now)
            && let Some((_, flight)) = self.flights.find_mut(self.hash(place.as_ref()), |(_, f)| {
                f.place() == place.as_ref()
            })
        {
            flight.wake_by(due, &mut self.books);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.flights.is_empty()
    }

    pub fn has_waiters(&self, place: PlaceRef<'_>) -> bool {
        let flight = self
            .flights
            .find(self.hash(place), |(_, f)| f.place() == place);
        flight.is_some_and(|(_, flight)| !flight.waiters.is_empty())
    }

    /// The key that must next be given to [`Leases::settle`], and when.
    pub fn next_wake(&self) -> Option<(Millis, PlaceRef<'_>)> {
        let (due, slot, hash) = self.books.wakes.first()?;
        let (_, flight) = self.flights.find(hash, |(_, f)| f.wakes_in(slot))?;
        Some((due, flight.place()))
    }

    /// Forgets every lease and waiter, and keeps the counts. Their origins must be reset too.
    pub fn clear(&mut self) {
        let books = &mut self.books;
        (self.flights, books.wakes, books.holders, books.out) = Default::default();
    }

    /// GETORLOAD.
    pub fn request(
        &mut self,
        turn: &mut Turn<'_>,
        caller: &Caller,
        may_wait: bool,
        room: Room,
    ) -> Decision {
        let stale = match turn.state.held {
            Held::Value { fresh_until, .. } if turn.now < fresh_until => {
                return Decision::Reply(Status::Hit, None);
            }
            Held::Null { .. } => return Decision::Reply(Status::Absent, None),
            held => held.is_value(),
        };
        let table_full = self.flights.len() >= room.keys;
        let queue_full = || {
            caller
                .origin
                .iter()
                .any(|origin| origin.borrow().queue.len() >= room.origin_queue)
        };
        self.with_flight(turn.place, turn.now, |flight, books| {
            if !flight.is_idle() {
                // Those who already wait come first.
                flight.settle(turn, books);
            }
            let no_room = table_full && flight.is_idle();
            match flight.way(turn, caller, None) {
                Way::Clear if !no_room => {
                    let token = flight.grant(turn, caller, books);
                    flight.settle(turn, books);
                    Decision::Reply(
                        if stale { Status::Refresh } else { Status::Load },
                        Some(token),
                    )
                }
                _ if stale => Decision::Reply(Status::Stale, None),
                Way::Unavailable => Decision::Reply(Status::Unavailable, None),
                Way::BehindLoad | Way::BehindOrigin if !may_wait => {
                    Decision::Reply(Status::Busy, None)
                }
                _ if no_room => Decision::TooManyKeys,
                Way::BehindOrigin if !flight.is_queued() && queue_full() => Decision::QueueFull,
                _ => Decision::Wait,
            }
        })
    }

    /// Follows [`Decision::Wait`] in the same turn. Ids must rise.
    pub fn enlist(&mut self, turn: &mut Turn<'_>, id: WaiterId, caller: Caller) {
        self.with_flight(turn.place, turn.now, |flight, books| {
            flight.waiters.insert(id, caller);
            flight.settle(turn, books);
        });
    }

    /// A waiter has gone without an answer.
    pub fn leave(&mut self, place: PlaceRef<'_>, id: WaiterId, now: Millis) {
        self.with_flight(place, now, |flight, books| {
            flight.remove_waiter(id, now, books)
        });
    }

    /// Looks at a key whose wake-up is due, or whose value has changed.
    pub fn settle(&mut self, turn: &mut Turn<'_>) {
        self.with_flight(turn.place, turn.now, |flight, books| {
            flight.settle(turn, books)
        });
    }

    /// This node no longer serves the key.
    pub fn abandon(&mut self, turn: &Turn<'_>) {
        self.with_flight(turn.place, turn.now, |flight, books| {
            flight.abandon(turn, books)
        });
    }

    /// FILL, ABSENT, FAIL or CANCEL. Gives their reply. `backoff` is for a fill of too low a version.
    pub fn finish(
        &mut self,
        turn: &mut Turn<'_>,
        token: &Token,
        ending: Ending,
        backoff: Millis,
    ) -> bool {
        self.with_flight(turn.place, turn.now, |flight, books| {
            flight.catch_up(turn, books);
            let lowest = match turn.state.loads_of(token) {
                Some(_) => turn.state.version(),
                None => flight
                    .cover(token.generation)
                    .and_then(|cover| cover.version),
            };
            let (effect, verdict) = match ending {
                Ending::Loaded {
                    version: version @ Some(_),
                    ..
                } if version < lowest => (Ending::Failed { backoff }, Verdict::Nothing),
                Ending::Loaded { .. } => (ending, Verdict::Answered),
                Ending::Failed { .. } => (ending, Verdict::Failed),
                Ending::Cancelled => (ending, Verdict::Nothing),
            };
            let (was_out, live) = (
                flight.end_lease(token, verdict, turn, books),
                turn.state.is_live(token),
            );
            let cancelled = matches!(ending, Ending::Cancelled);
            books.cancelled += u64::from(if live { cancelled } else { was_out });
            books.failed += u64::from(verdict == Verdict::Failed && (live || was_out));
            let accepted = match effect {
                Ending::Loaded {
                    null,
                    ttl,
                    version,
                    room,
                } => {
                    let lifetime = Lifetime {
                        ttl: ttl.unwrap_or(token.lifetime.ttl),
                        ..token.lifetime
                    };
                    let (held, answer) = if null {
                        let until = lifetime.fresh_until(turn.now, turn.random);
                        (
                            turn.state.null(until, turn.now),
                            Answer::Found(Status::Absent),
                        )
                    } else {
                        (lifetime.value(turn.now, turn.random), Answer::Loaded)
                    };
                    pass_on(flight, turn, token, answer, books)
                        && store(turn, token, held, version, room)
                }
                Ending::Failed { backoff } => {
                    fail(flight, turn, token, was_out, backoff, books);
                    live && verdict == Verdict::Failed
                }
                Ending::Cancelled => live,
            };
            if turn.state.is_live(token) {
                turn.state.end_live_lease();
                if turn.state.loads_of(token).is_none() {
                    flight.forget_cover(token.generation);
                }
            }
            flight.settle(turn, books);
            accepted
        })
    }
}

/// Gives what was loaded to the waiters that it covers. Returns whether it may also be stored.
fn pass_on(
    flight: &mut Flight,
    turn: &Turn<'_>,
    token: &Token,
    answer: Answer,
    books: &mut Books,
) -> bool {
    let may_store = turn.state.may_store(token, turn.now);
    let invalidated = turn.state.loads_of(token).is_none();
    if let Some(cover) = flight
        .cover(token.generation)
        .filter(|_| may_store || invalidated)
    {
        flight.answer(0, cover.last, answer, books);
    }
    may_store
}

fn store(turn: &mut Turn<'_>, token: &Token, held: Held, version: Option<i64>, room: bool) -> bool {
    if room {
        turn.state.accept_version(version, turn.now);
        turn.state.replace(held);
        turn.filled = held.is_value();
    } else if !held.is_value() && turn.state.is_live(token) {
        // The row is gone, so its stale value must go too.
        turn.state.held = Held::Nothing;
    }
    room
}

/// A live lease's failure reaches every waiter. A cancelled one's reaches those that no other covers.
fn fail(
    flight: &mut Flight,
    turn: &mut Turn<'_>,
    token: &Token,
    was_out: bool,
    backoff: Millis,
    books: &mut Books,
) {
    let unavailable = Answer::Found(Status::Unavailable);
    if turn.state.is_live(token) {
        turn.state.marks.backoff_until = (backoff > 0).then_some(turn.now + backoff);
        flight.answer(0, WaiterId::MAX, unavailable, books);
    } else if let Some(cover) = flight
        .cover(token.generation)
        .filter(|_| was_out && turn.state.held == Held::Nothing)
    {
        flight.answer(flight.first_uncovered(), cover.last, unavailable, books);
    }
}
