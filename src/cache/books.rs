//! The records that all keys share, and the granting and ending of a lease in them.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use super::origin::{SharedOrigin, Slot, Verdict};
use super::out::{Lease, Out};
use super::token::Token;
use super::turn::{Answer, Caller, Turn};
use crate::host::waiters::WaiterId;
use crate::host::{Millis, Place};

/// With this many leases out, cancelled or not, callers wait: a storm of invalidations is no stampede.
const MAX_OUT: usize = 2;

/// Whether a caller that finds nothing fresh may load.
#[derive(PartialEq, Eq)]
pub enum Way {
    Clear,
    Unavailable,
    BehindLoad,
    BehindOrigin,
}

impl Way {
    /// The key has `out` leases out. `waiter` is `None` for a new caller.
    #[inline(always)]
    pub fn of(turn: &Turn<'_>, out: usize, caller: &Caller, waiter: Option<WaiterId>) -> Self {
        let origin = caller.origin.as_ref().map(|origin| origin.borrow());
        let shut = origin
            .as_ref()
            .is_some_and(|origin| origin.is_shut(Some(turn.key), turn.now));
        if shut || turn.state.marks.backoff_until.is_some() {
            Self::Unavailable
        } else if turn.state.has_live_lease() || out >= MAX_OUT {
            Self::BehindLoad
        } else if origin.is_some_and(|origin| !origin.has_slot_for(waiter, turn.now)) {
            Self::BehindOrigin
        } else {
            Self::Clear
        }
    }
}

#[derive(Default)]
pub struct Books {
    /// Waits that have ended alike, for the caller to take. No list is empty.
    pub answers: Vec<(Vec<WaiterId>, Answer)>,
    /// Origins whose queues may be able to move.
    pub stirred: Vec<SharedOrigin>,
    pub out: Out,
    /// The slots of the leases at origins, by deadline and then as they were granted.
    slots: BTreeMap<(Millis, NonZeroU64), (Place, Slot)>,
    /// When each key that has waiters next needs a look.
    pub wakes: BTreeSet<(Millis, Place)>,
    pub granted: u64,
    pub timed_out: u64,
    /// Ended by CANCEL, or after they lost their right to store.
    pub cancelled: u64,
    pub failed: u64,
}

impl Books {
    /// The key that next needs a look, and when.
    #[inline]
    pub fn next_wake(&self) -> Option<(Millis, &Place)> {
        let slot = self.slots.first_key_value();
        let slot = slot.map(|(&(deadline, _), (place, _))| (deadline, place));
        match self.wakes.first() {
            Some((due, place)) if slot.is_none_or(|(deadline, _)| *due < deadline) => {
                Some((*due, place))
            }
            _ => slot,
        }
    }

    /// Forgets every lease and wake-up, and keeps the counts.
    pub fn clear(&mut self) {
        (self.out, self.slots, self.wakes) = Default::default();
    }

    /// The way must be clear.
    #[inline(always)]
    pub fn grant(&mut self, turn: &mut Turn<'_>, caller: &Caller) -> Token {
        let (deadline, random) = (turn.now + caller.lease, turn.random);
        let token = turn.change().grant(deadline, caller.lifetime, random);
        let slot = (caller.origin.as_ref()).map(|origin| self.take_slot(origin, deadline, turn));
        self.out.insert(Lease {
            key: turn.key,
            generation: token.generation,
            number: token.number,
            deadline,
            client: caller.client,
            slot,
        });
        self.granted += 1;
        token
    }

    #[inline(never)]
    fn take_slot(
        &mut self,
        origin: &SharedOrigin,
        deadline: Millis,
        turn: &Turn<'_>,
    ) -> NonZeroU64 {
        let serial = NonZeroU64::MIN.saturating_add(self.granted);
        let slot = Slot::take(origin, turn.key, turn.now);
        self.slots
            .insert((deadline, serial), (turn.place.to_place(), slot));
        // A trial load shuts the origin for those in its queue.
        self.stirred.push(origin.clone());
        serial
    }

    #[inline(never)]
    fn give_slot_back(&mut self, id: (Millis, NonZeroU64), verdict: Verdict, turn: &Turn<'_>) {
        if let Some((_, slot)) = self.slots.remove(&id) {
            slot.give_back(verdict, turn.breaker_pause, turn.now);
            self.stirred.push(slot.origin);
        }
    }

    /// Ends one of the key's leases, and gives its deadline.
    #[inline(always)]
    fn end(
        &mut self,
        wanted: impl Fn(&Lease) -> bool,
        verdict: impl Fn(&Lease) -> Verdict,
        turn: &Turn<'_>,
    ) -> Option<Millis> {
        let lease = self.out.take(turn.key, wanted)?;
        if let Some(serial) = lease.slot {
            self.give_slot_back((lease.deadline, serial), verdict(&lease), turn);
        }
        Some(lease.deadline)
    }

    /// Ends the token's lease. False if it was not out, or has run out.
    #[inline(always)]
    pub fn end_lease(&mut self, token: &Token, verdict: Verdict, turn: &Turn<'_>) -> bool {
        let same = |l: &Lease| (l.generation, l.number) == (token.generation, token.number);
        let verdict = |lease: &Lease| match turn.now < lease.deadline {
            true => verdict,
            false => Verdict::Failed,
        };
        let Some(deadline) = self.end(same, verdict, turn) else {
            return false;
        };
        self.timed_out += u64::from(deadline <= turn.now);
        turn.now < deadline
    }

    /// Ends the key's leases that have run out, and gives the number of the others.
    #[inline(always)]
    pub fn catch_up(&mut self, turn: &Turn<'_>) -> usize {
        if self.out.of(turn.key).next().is_none() {
            return 0;
        }
        self.end_lapsed(turn)
    }

    #[cold]
    fn end_lapsed(&mut self, turn: &Turn<'_>) -> usize {
        let ran_out = |lease: &Lease| lease.deadline <= turn.now;
        while self.end(ran_out, |_| Verdict::Failed, turn).is_some() {
            self.timed_out += 1;
        }
        self.out.of(turn.key).count()
    }

    /// Ends the leases of a key that this node no longer serves. Their loads will end elsewhere.
    pub fn abandon(&mut self, turn: &Turn<'_>) {
        while self.end(|_| true, |_| Verdict::Nothing, turn).is_some() {}
    }

    /// Ends a share of the leases that ran out with nothing depending on them.
    pub fn sweep(&mut self, now: Millis) {
        self.timed_out += self.out.sweep(now) as u64;
    }
}
