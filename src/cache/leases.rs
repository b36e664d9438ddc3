//! Who loads, who waits, and what the end of a load does. No server and no clock: each decision
//! takes a [`Turn`], changes its state, and leaves answers and wake-ups in the [`Books`].

use hashbrown::HashTable;

use super::books::{Books, Way};
use super::crowd::Crowd;
use super::origin::{SharedOrigin, Verdict};
use super::state::{Held, Lifetime};
use super::token::Token;
use super::turn::{Answer, Caller, KeyHash, Status, Turn};
use crate::host::waiters::WaiterId;
use crate::host::{Millis, Place, PlaceRef};

/// An empty table of crowds keeps room for this many.
const FEW_CROWDS: usize = 1024;

/// The sizes past which a miss is refused.
#[derive(Clone, Copy)]
pub struct Room {
    pub leases: usize,
    pub origin_queue: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    Reply(Status, Option<Token>),
    /// Block the caller, and pass it to [`Leases::enlist`].
    Wait,
    TooManyLeases,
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

/// What is due next.
pub enum Wake<'a> {
    /// Give the key to [`Leases::settle`].
    Key(&'a Place),
    /// Call [`Books::sweep`].
    Sweep,
}

#[derive(Default)]
pub struct Leases {
    /// The keys that have waiters. Each has its hash here, so that the table grows without visiting it.
    crowds: HashTable<(KeyHash, Box<Crowd>)>,
    pub books: Books,
}

#[inline]
fn is_at(place: PlaceRef<'_>) -> impl Fn(&(KeyHash, Box<Crowd>)) -> bool {
    move |(_, crowd)| crowd.place.as_ref() == place
}

impl Leases {
    /// Runs `decide` with the key's crowd, which exists only while it has a waiter.
    #[inline(always)]
    fn with_crowd<R>(
        &mut self,
        (key, place): (KeyHash, PlaceRef<'_>),
        now: Millis,
        decide: impl FnOnce(Option<&mut Crowd>, &mut Books) -> R,
    ) -> R {
        let mut crowd = match self.crowds.is_empty() {
            true => None,
            false => self.take_crowd(key, place),
        };
        let outcome = decide(crowd.as_deref_mut(), &mut self.books);
        if let Some(crowd) = crowd {
            self.keep_crowd(key, crowd);
        }
        while let Some(origin) = self.books.stirred.pop() {
            self.stir(&origin, now);
        }
        outcome
    }

    #[cold]
    fn take_crowd(&mut self, key: KeyHash, place: PlaceRef<'_>) -> Option<Box<Crowd>> {
        let ((_, crowd), _) = self.crowds.find_entry(key.0, is_at(place)).ok()?.remove();
        Some(crowd)
    }

    #[cold]
    fn keep_crowd(&mut self, key: KeyHash, crowd: Box<Crowd>) {
        if !crowd.waiters.is_empty() {
            (self.crowds).insert_unique(key.0, (key, crowd), |(key, _)| key.0);
            return;
        }
        crowd.disperse(&mut self.books);
        if self.crowds.is_empty() {
            self.crowds.shrink_to(FEW_CROWDS, |(key, _)| key.0);
        }
    }

    /// Asks for a look at the first key in the origin's queue, for when it can move.
    #[inline(never)]
    pub fn stir(&mut self, origin: &SharedOrigin, now: Millis) {
        if let Some((place, due)) = origin.borrow().next_in_queue(now)
            && let place = place.as_ref()
            && let Some((_, crowd)) = self.crowds.find_mut(KeyHash::of(place).0, is_at(place))
        {
            crowd.wake_by(due, &mut self.books);
        }
    }

    #[inline]
    pub fn has_no_waiters(&self) -> bool {
        self.crowds.is_empty()
    }

    pub fn has_waiters(&self, place: PlaceRef<'_>) -> bool {
        (self.crowds.find(KeyHash::of(place).0, is_at(place))).is_some()
    }

    #[inline]
    pub fn next_wake(&self) -> Option<(Millis, Wake<'_>)> {
        let sweep_at = self.books.out.sweep_at();
        match self.books.next_wake() {
            Some((due, place)) if due <= sweep_at => Some((due, Wake::Key(place))),
            _ => (sweep_at < Millis::MAX).then_some((sweep_at, Wake::Sweep)),
        }
    }

    /// Forgets every lease and waiter, and keeps the counts. Their origins must be reset too.
    pub fn clear(&mut self) {
        self.crowds = HashTable::new();
        self.books.clear();
    }

    /// GETORLOAD.
    #[inline]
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
        let queue_full = || {
            caller
                .origin
                .iter()
                .any(|origin| origin.borrow().queue.len() >= room.origin_queue)
        };
        self.with_crowd((turn.key, turn.place), turn.now, |mut crowd, books| {
            if let Some(crowd) = &mut crowd {
                // Those who already wait come first.
                crowd.settle(turn, books);
            }
            let out = books.catch_up(turn);
            let no_room = books.out.len() >= room.leases && out == 0 && crowd.is_none();
            match Way::of(turn, out, caller, None) {
                Way::Clear if !no_room => {
                    let token = books.grant(turn, caller);
                    if let Some(crowd) = crowd {
                        crowd.settle(turn, books);
                    }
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
                _ if no_room => Decision::TooManyLeases,
                Way::BehindOrigin if !crowd.is_some_and(|c| c.is_queued()) && queue_full() => {
                    Decision::QueueFull
                }
                _ => Decision::Wait,
            }
        })
    }

    /// Follows [`Decision::Wait`] in the same turn. Ids must rise.
    pub fn enlist(&mut self, turn: &mut Turn<'_>, id: WaiterId, caller: Caller) {
        let crowd = self.take_crowd(turn.key, turn.place);
        let mut crowd = crowd.unwrap_or_else(|| Box::new(Crowd::new(turn.place.to_place())));
        crowd.waiters.insert(id, caller);
        self.keep_crowd(turn.key, crowd);
        self.settle(turn);
    }

    /// A waiter has gone without an answer.
    pub fn leave(&mut self, place: PlaceRef<'_>, id: WaiterId, now: Millis) {
        self.with_crowd((KeyHash::of(place), place), now, |crowd, books| {
            if let Some(crowd) = crowd {
                crowd.remove_waiter(id, now, books);
            }
        });
    }

    /// Looks at a key whose wake-up is due, or whose value has changed.
    pub fn settle(&mut self, turn: &mut Turn<'_>) {
        self.with_crowd(
            (turn.key, turn.place),
            turn.now,
            |crowd, books| match crowd {
                Some(crowd) => crowd.settle(turn, books),
                None => _ = books.catch_up(turn),
            },
        );
    }

    /// This node no longer serves the key.
    pub fn abandon(&mut self, turn: &Turn<'_>) {
        self.with_crowd((turn.key, turn.place), turn.now, |crowd, books| {
            if let Some(crowd) = crowd {
                crowd.answer(0, WaiterId::MAX, Answer::Redirect, books);
            }
            books.abandon(turn);
        });
    }

    /// FILL, ABSENT, FAIL or CANCEL. Gives their reply. `backoff` is for a fill of too low a version.
    #[inline]
    pub fn finish(
        &mut self,
        turn: &mut Turn<'_>,
        token: &Token,
        ending: Ending,
        backoff: Millis,
    ) -> bool {
        self.with_crowd(
            (turn.key, turn.place),
            turn.now,
            #[inline(always)]
            |mut crowd, books| {
                let cover = crowd.as_mut().and_then(|crowd| {
                    crowd.catch_up(turn, books);
                    crowd.cover(token.generation)
                });
                let (stands, live) = (
                    turn.state.loads_of(token).is_some(),
                    turn.state.is_live(token),
                );
                let lowest = match stands {
                    true => turn.state.version(),
                    false => cover.and_then(|cover| cover.version),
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
                let was_out = books.end_lease(token, verdict, turn);
                let cancelled = matches!(ending, Ending::Cancelled);
                books.cancelled += u64::from(if live { cancelled } else { was_out });
                books.failed += u64::from(verdict == Verdict::Failed && (live || was_out));
                let unavailable = Answer::Found(Status::Unavailable);
                let accepted = match effect {
                    Ending::Loaded {
                        null,
                        ttl,
                        version,
                        room,
                    } => {
                        let may_store = turn.state.may_store(token, turn.now);
                        let (held, answer) = loaded(turn, token, null, ttl);
                        if let (Some(crowd), Some(cover)) = (&mut crowd, cover)
                            && (may_store || !stands)
                        {
                            crowd.answer(0, cover.last, answer, books);
                        }
                        may_store && store(turn, live, held, version, room)
                    }
                    // A live lease's failure reaches every waiter.
                    Ending::Failed { backoff } if live => {
                        turn.change().marks.backoff_until =
                            (backoff > 0).then_some(turn.now + backoff);
                        if let Some(crowd) = &mut crowd {
                            crowd.answer(0, WaiterId::MAX, unavailable, books);
                        }
                        verdict == Verdict::Failed
                    }
                    // A cancelled one's reaches those that no other covers.
                    Ending::Failed { .. } => {
                        if let (Some(crowd), Some(cover)) = (&mut crowd, cover)
                            && was_out
                            && turn.state.held == Held::Nothing
                        {
                            let first = crowd.first_uncovered(turn, books);
                            crowd.answer(first, cover.last, unavailable, books);
                        }
                        false
                    }
                    Ending::Cancelled => live,
                };
                let ends_here = turn.state.is_live(token);
                if ends_here {
                    turn.change().end_live_lease();
                }
                if let Some(crowd) = crowd {
                    if ends_here && turn.state.loads_of(token).is_none() {
                        crowd.forget_cover(token.generation);
                    }
                    crowd.settle(turn, books);
                }
                accepted
            },
        )
    }
}

/// What a load's key is to hold, and its waiters to hear.
#[inline]
fn loaded(turn: &Turn<'_>, token: &Token, null: bool, ttl: Option<Millis>) -> (Held, Answer) {
    let lifetime = Lifetime {
        ttl: ttl.unwrap_or(token.lifetime.ttl),
        ..token.lifetime
    };
    if null {
        let until = lifetime.fresh_until(turn.now, turn.random);
        let held = turn.state.null(until, turn.now);
        (held, Answer::Found(Status::Absent))
    } else {
        (lifetime.value(turn.now, turn.random), Answer::Loaded)
    }
}

#[inline]
fn store(turn: &mut Turn<'_>, live: bool, held: Held, version: Option<i64>, room: bool) -> bool {
    if room {
        turn.state.accept_version(version, turn.now);
        turn.change().replace(held);
        turn.filled = held.is_value();
    } else if !held.is_value() && live {
        // The row is gone, so its stale value must go too.
        turn.change().held = Held::Nothing;
    }
    room
}
