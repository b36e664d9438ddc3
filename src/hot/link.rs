//! The conversation with one holder.
//!
//! One request with updates is under way at a time. Until it or a later probe is answered, only
//! probes follow, ever more rarely. The bus is a stream, so such an answer shows that the request
//! has left the send buffer. What changes meanwhile is remembered by name, not queued by value.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::Steady;
use super::node::Turn;
use super::promotion::Version;
use super::wire::{Outcome, Reply, Request, Ticket, Update};
use crate::host::slot::Slot;
use crate::host::{Millis, Place};

/// Covers the clock readings that go into a deadline, each cut to a whole millisecond.
const ROUNDING_MS: Millis = 3;

const FIRST_PROBE_AFTER_MS: Steady = 100;
const LAST_PROBE_AFTER_MS: Steady = 1000;

/// A copy, by its source and its slot.
pub type CopyId = (Place, Slot);

/// What the holder's latest reply allows.
#[derive(Clone, Copy)]
struct Permit {
    ticket: Ticket,
    /// The holder's wall clock was at least this far ahead of the steady clock here.
    offset: Millis,
    received_at: Steady,
}

struct Flight {
    first_id: u64,
    sent: Vec<(CopyId, Version)>,
    probe_at: Steady,
    patience: Steady,
}

pub struct Link {
    /// The copies that the holder should hear about.
    pub due: BTreeSet<CopyId>,
    /// The last one taken from `due`. They go round in order, so that a busy key starves no other.
    cursor: Option<CopyId>,
    last_id: u64,
    permit: Option<Permit>,
    flight: Option<Flight>,
}

impl Link {
    /// `seed` must be random, so that no reply to an earlier link's request fits this one's.
    pub fn new(seed: u64) -> Self {
        Self {
            due: BTreeSet::new(),
            cursor: None,
            last_id: seed / 2,
            permit: None,
            flight: None,
        }
    }

    /// When there is something to send.
    pub fn wake_at(&self) -> Option<Steady> {
        (!self.due.is_empty()).then(|| self.flight.as_ref().map_or(0, |flight| flight.probe_at))
    }

    /// Whether a request has gone unanswered for so long that a probe has followed it.
    pub fn is_silent(&self) -> bool {
        self.flight
            .as_ref()
            .is_some_and(|flight| flight.first_id != self.last_id)
    }

    /// The offset to the holder's clock, if updates may be sent. If not, a probe is what is needed.
    pub fn offset(&self, turn: Turn) -> Option<Millis> {
        // Clocks may run at slightly different rates, so an old offset is not trusted.
        let permit = self
            .permit
            .filter(|permit| turn.steady - permit.received_at <= turn.lease);
        permit.map(|permit| permit.offset)
    }

    pub fn take_due(&mut self) -> Option<CopyId> {
        let after = self
            .cursor
            .as_ref()
            .map_or(Bound::Unbounded, Bound::Excluded);
        let next = self
            .due
            .range((after, Bound::Unbounded))
            .next()
            .or(self.due.first())?
            .clone();
        self.cursor = self.due.take(&next);
        Some(next)
    }

    /// Makes a request of `updates`, which are about the copies in `sent`.
    pub fn request(
        &mut self,
        updates: Vec<Update>,
        sent: Vec<(CopyId, Version)>,
        now: Steady,
    ) -> Request {
        self.last_id += 1;
        let id = self.last_id;
        let flight = self.flight.get_or_insert(Flight {
            first_id: id,
            sent,
            probe_at: 0,
            patience: FIRST_PROBE_AFTER_MS,
        });
        flight.probe_at = now + flight.patience;
        flight.patience = LAST_PROBE_AFTER_MS.min(2 * flight.patience);
        Request {
            id,
            ticket: self.permit.take().map_or(0, |permit| permit.ticket),
            updates,
        }
    }

    /// Takes in a reply that arrived by `now`, and returns what it says about each copy.
    pub fn receive(&mut self, reply: Reply, now: Steady) -> Vec<(CopyId, Version, Outcome)> {
        let last_id = self.last_id;
        let Some(flight) = self
            .flight
            .take_if(|flight| (flight.first_id..=last_id).contains(&reply.id))
        else {
            return Vec::new();
        };
        let offset = reply.clock.saturating_sub(now + ROUNDING_MS);
        self.permit = Some(Permit {
            ticket: reply.ticket,
            offset,
            received_at: now,
        });
        if reply.outcomes.len() != flight.sent.len() {
            self.due
                .extend(flight.sent.into_iter().map(|(copy, _)| copy));
            return Vec::new();
        }
        let answers = flight.sent.into_iter().zip(reply.outcomes);
        answers
            .map(|((copy, version), outcome)| (copy, version, outcome))
            .collect()
    }
}
