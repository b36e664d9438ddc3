//! The receiving side: turns a request into writes to copies.
//!
//! A holder keeps nothing about single copies. It keeps one ticket for each sender, applies only a
//! request that bears it, and then draws another. So a request that is doubled or overtaken, or
//! that was made before a restart or a change of the slot map, changes nothing, and a copy never
//! goes back.

use std::collections::BTreeMap;

use super::keyspace::{Keyspace, Standing, Write};
use super::names::source_of;
use super::node::{Counts, Turn};
use super::slots::{NodeId, SlotMap};
use super::wire::{Change, Outcome, Reply, Request, Ticket, Update};
use crate::host::slot::slot_of;

pub struct Holder {
    tickets: BTreeMap<NodeId, Ticket>,
    last_ticket: Ticket,
}

impl Holder {
    /// `seed` must differ from one start of the server to the next.
    pub fn new(seed: u64) -> Self {
        Self {
            tickets: BTreeMap::new(),
            last_ticket: seed,
        }
    }

    /// Voids every request that is under way.
    pub fn revoke_tickets(&mut self) {
        self.tickets.clear();
    }

    pub fn serve(
        &mut self,
        sender: NodeId,
        request: &Request,
        map: &SlotMap,
        turn: Turn,
        keyspace: &mut impl Keyspace,
        counts: &mut Counts,
    ) -> Reply {
        let mut outcomes = Vec::new();
        if !request.updates.is_empty() && self.tickets.get(&sender) == Some(&request.ticket) {
            self.tickets.remove(&sender);
            outcomes.extend(request.updates.iter().map(|update| {
                let owner = source_of(&update.copy).and_then(|source| map.owner(slot_of(&source)));
                // Removing is always safe, and lets a node clear up after losing a slot.
                let entitled = owner == Some(&sender) || update.change == Change::Remove;
                let outcome = if entitled {
                    apply(update, turn, keyspace, counts)
                } else {
                    Outcome::Refused
                };
                counts.refused += u64::from(outcome == Outcome::Refused);
                outcome
            }));
        }
        let ticket = *self.tickets.entry(sender).or_insert_with(|| {
            self.last_ticket = self.last_ticket.wrapping_add(1);
            self.last_ticket
        });
        Reply {
            id: request.id,
            ticket,
            clock: turn.wall,
            outcomes,
        }
    }
}

fn apply(
    update: &Update,
    turn: Turn,
    keyspace: &mut impl Keyspace,
    counts: &mut Counts,
) -> Outcome {
    let Update { db, copy, change } = update;
    let exists = match keyspace.standing(*db, copy) {
        Standing::Elsewhere => return Outcome::Refused,
        Standing::OtherType => {
            counts.wrong_type += 1;
            return Outcome::Gone;
        }
        Standing::Nothing => false,
        Standing::String => true,
    };
    let longest = turn.wall + turn.lease;
    let (write, outcome) = match change {
        Change::Remove => (Write::Delete, Outcome::Gone),
        Change::Store { until, .. } | Change::Renew { until, .. } if *until <= turn.wall => {
            (Write::Delete, Outcome::Gone)
        }
        Change::Renew { digest, until }
            if exists && keyspace.digest(*db, copy) == Some(*digest) =>
        {
            (Write::ExpireAt(longest.min(*until)), Outcome::Held)
        }
        _ if keyspace.is_full(*db, copy) => {
            counts.no_memory += 1;
            (Write::Delete, Outcome::Gone)
        }
        Change::Renew { .. } => return Outcome::NeedsValue,
        Change::Store { value, until } => (Write::Set(value, longest.min(*until)), Outcome::Held),
    };
    let needless = !exists && write == Write::Delete;
    if needless || keyspace.write(*db, copy, write) {
        outcome
    } else {
        Outcome::Refused
    }
}
