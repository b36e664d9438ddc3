//! One promoted key: its value as last read, and what each holder may be serving.

use std::collections::BTreeMap;

use serde_bytes::ByteBuf;

use super::Steady;
use super::keyspace::Fresh;
use super::node::Turn;
use super::slots::{NodeId, SlotMap};
use super::wire::{self, Change, Outcome};
use crate::host::Millis;
use crate::host::slot::Slot;

/// Orders the states of a key. It is local to the source's node and is never sent.
pub type Version = u64;

/// The source's fresh value, as last read.
struct Reading {
    value: Vec<u8>,
    digest: u128,
    fresh_until: Option<Millis>,
    /// No copy of this reading may outlive this.
    good_until: Steady,
}

/// A copy on one node. It stays on the books until it is known to be gone.
#[derive(Default)]
struct Placement {
    /// False once the copy is being withdrawn.
    wanted: bool,
    /// The digest of the value that the holder was last sent.
    sent: Option<u128>,
    /// The holder has confirmed that it serves nothing older than this.
    oldest: Version,
    /// When the last lease that was sent ends.
    leased_until: Steady,
    /// When the last lease that was sent for an earlier version than the current one ends.
    older_until: Steady,
}

#[derive(Default)]
pub struct Promotion {
    pub ends_at: Steady,
    /// The COPIES that was asked for, if any.
    pub count: Option<usize>,
    /// The slots whose names clients were given.
    pub slots: Vec<Slot>,
    pub version: Version,
    /// Whether the key is in the queue of those to read.
    pub read_due: bool,
    /// Whether the copies hear of the next reading even if nothing has changed.
    pub renewal_due: bool,
    /// After how many more transactions the key is read again.
    pub echoes: u8,
    placements: BTreeMap<(Slot, NodeId), Placement>,
    reading: Option<Reading>,
}

impl Promotion {
    pub fn is_live(&self, now: Steady) -> bool {
        now < self.ends_at
    }

    /// Whether its time is up, and `end` has yet to be called.
    pub fn is_overdue(&self, now: Steady) -> bool {
        !self.is_live(now) && !self.slots.is_empty()
    }

    /// Wants a copy on the owner of each of `slots`, and withdraws any other.
    pub fn place(&mut self, map: &SlotMap, versions: &mut Version) {
        let mut withdrawn = false;
        for ((slot, node), placement) in &mut self.placements {
            let wanted = self.slots.contains(slot) && map.owner(*slot) == Some(node);
            withdrawn |= placement.wanted && !wanted;
            placement.wanted = wanted;
        }
        if withdrawn {
            self.advance(versions);
        }
        for &slot in &self.slots {
            if let Some(&node) = map.owner(slot) {
                let new = Placement {
                    wanted: true,
                    oldest: self.version,
                    ..Placement::default()
                };
                self.placements.entry((slot, node)).or_insert(new);
            }
        }
    }

    /// Withdraws every copy.
    pub fn end(&mut self, versions: &mut Version) {
        self.ends_at = 0;
        self.count = None;
        self.slots.clear();
        self.reading = None;
        self.placements
            .values_mut()
            .for_each(|placement| placement.wanted = false);
        self.advance(versions);
    }

    /// Whether this is what stood at the source when it was last read.
    pub fn has_read(&self, fresh: Option<Fresh>) -> bool {
        let reading = self.reading.as_ref();
        reading.map(|reading| (&reading.value[..], reading.fresh_until)) == fresh
    }

    /// Takes in what stands at the source, read after `turn` began.
    pub fn observe(&mut self, fresh: Option<Fresh>, turn: Turn, versions: &mut Version) {
        if !self.has_read(fresh) {
            self.reading = fresh.map(|(value, fresh_until)| Reading {
                value: value.to_vec(),
                digest: wire::digest(value),
                fresh_until,
                good_until: 0,
            });
            self.advance(versions);
        }
        if let Some(reading) = &mut self.reading {
            let life = reading
                .fresh_until
                .map_or(turn.lease, |until| (until - turn.wall).min(turn.lease));
            reading.good_until = self.ends_at.min(turn.steady + life);
        }
    }

    /// Where copies are or may be.
    pub fn copies(&self) -> impl Iterator<Item = &(Slot, NodeId)> {
        self.placements.keys()
    }

    pub fn value_bytes(&self) -> usize {
        self.reading
            .as_ref()
            .map_or(0, |reading| reading.value.len())
    }

    /// What to tell `node` about its copy, if anything. From here on it counts as delivered.
    /// `offset` turns a time on the steady clock into one on the holder's that comes no later.
    pub fn change_for(
        &mut self,
        slot: Slot,
        node: &NodeId,
        offset: Millis,
        now: Steady,
    ) -> Option<Change> {
        let placement = self.placements.get_mut(&(slot, *node))?;
        let Some(reading) = self
            .reading
            .as_ref()
            .filter(|reading| placement.wanted && reading.good_until > now)
        else {
            placement.sent = None;
            return (placement.leased_until > now).then_some(Change::Remove);
        };
        placement.leased_until = placement.leased_until.max(reading.good_until);
        let (digest, until) = (reading.digest, reading.good_until.saturating_add(offset));
        Some(if placement.sent.replace(digest) == Some(digest) {
            Change::Renew { digest, until }
        } else {
            Change::Store {
                value: ByteBuf::from(reading.value.clone()),
                until,
            }
        })
    }

    /// Takes in the answer to the latest change sent to `node`, which was made at `version`.
    pub fn confirm(&mut self, slot: Slot, node: &NodeId, version: Version, outcome: Outcome) {
        let Some(placement) = self.placements.get_mut(&(slot, *node)) else {
            return;
        };
        match outcome {
            Outcome::Held => placement.oldest = placement.oldest.max(version),
            Outcome::Gone => (placement.leased_until, placement.older_until) = (0, 0),
            Outcome::NeedsValue => placement.sent = None,
            Outcome::Refused => {}
        }
    }

    /// By when every copy that may be older than `version` has lapsed, if no holder answers.
    pub fn older_lapse_at(&self, version: Version) -> Steady {
        let behind = self
            .placements
            .values()
            .filter(|placement| placement.oldest < version);
        behind
            .map(|placement| placement.older_until)
            .max()
            .unwrap_or(0)
    }

    /// Forgets the withdrawn copies that are gone. Returns whether anything is left to do.
    pub fn tidy(&mut self, now: Steady) -> bool {
        self.placements
            .retain(|_, placement| placement.wanted || placement.leased_until > now);
        self.is_live(now) || !self.placements.is_empty()
    }

    fn advance(&mut self, versions: &mut Version) {
        *versions += 1;
        self.version = *versions;
        for placement in self.placements.values_mut() {
            placement.older_until = placement.leased_until;
        }
    }
}
