//! One primary's part in the protocol. Time and messages go in; writes and messages come out.
//!
//! **Why a copy is never stale for long.** Each reply carries the holder's clock. The source's node
//! notes when that arrived, and so knows a lower bound on how far the holder's clock is ahead of
//! its own. It reads the value, and sends a deadline of one lease after the reading, put on the
//! holder's clock with that bound. However long any message is held up, the deadline can only come
//! early. The clocks need not agree; they need only run at about the same rate.

use std::collections::{BTreeMap, VecDeque};

use super::Steady;
use super::holder::Holder;
use super::keyspace::Keyspace;
use super::promotion::Version;
use super::slots::{NodeId, SlotMap};
use super::source::Source;
use super::wire::{Message, Request};
use crate::host::slot::{SLOTS, Slot, slot_of};
use crate::host::{Millis, Place};

/// The oldest slot map that a node may act on.
pub const MAP_MAX_AGE: Steady = 100;

/// The inputs of one step.
#[derive(Clone, Copy)]
pub struct Turn {
    pub steady: Steady,
    /// Read after `steady`.
    pub wall: Millis,
    pub lease: Millis,
}

/// Updates that a holder did not apply.
#[derive(Default)]
pub struct Counts {
    pub wrong_type: u64,
    pub refused: u64,
    pub no_memory: u64,
}

/// What a SYNC waits for.
#[derive(Clone, Copy)]
pub struct Barrier {
    version: Version,
    /// Until then there may be copies that this node knows nothing of.
    not_before: Steady,
    /// By then, the older copies that it does know of have lapsed.
    lapse_at: Steady,
}

impl Barrier {
    /// When it may next pass with no help from a reply.
    pub fn check_at(&self, now: Steady) -> Steady {
        if now < self.not_before {
            self.not_before
        } else {
            self.lapse_at
        }
    }
}

pub enum Step {
    Idle,
    Worked,
    /// The receiver may be this node itself.
    Send(NodeId, Message),
}

pub struct Node {
    pub source: Source,
    pub counts: Counts,
    holder: Holder,
    map: SlotMap,
    /// The latest request of each sender.
    inbox: VecDeque<(NodeId, Request)>,
    /// When the copies made before this node took over have lapsed: for all slots, and for single ones.
    inherited_until: Steady,
    gained_until: BTreeMap<Slot, Steady>,
    phase: u8,
}

impl Node {
    pub fn new(map: SlotMap, turn: Turn, seed: u64) -> Self {
        Self {
            source: Source::new(seed),
            counts: Counts::default(),
            holder: Holder::new(seed),
            map,
            inbox: VecDeque::new(),
            inherited_until: unknown_copies_end(turn),
            gained_until: BTreeMap::new(),
            phase: 0,
        }
    }

    pub fn map(&self) -> &SlotMap {
        &self.map
    }

    pub fn set_map(&mut self, map: SlotMap, turn: Turn) {
        self.gained_until.retain(|_, until| *until > turn.steady);
        if map == self.map {
            return;
        }
        let gained =
            (0..SLOTS as Slot).filter(|&slot| map.is_mine(slot) && !self.map.is_mine(slot));
        self.gained_until
            .extend(gained.map(|slot| (slot, unknown_copies_end(turn))));
        self.holder.revoke_tickets();
        self.source.remap(&self.map, &map);
        self.map = map;
    }

    /// For when copies may have turned up that this node did not make.
    pub fn inherit(&mut self, turn: Turn) {
        self.inherited_until = unknown_copies_end(turn);
    }

    /// Promotes a key or renews its promotion, and returns the slots of its copies.
    pub fn promote(&mut self, key: &Place, count: Option<usize>, ends_at: Steady) -> &[Slot] {
        self.source.promote(key, count, ends_at, &self.map)
    }

    /// Takes in a message that arrived by `now`, and touches no key. Returns the keys whose barriers
    /// may have passed.
    pub fn receive(&mut self, sender: NodeId, message: Message, now: Steady) -> Vec<Place> {
        match message {
            Message::Reply(reply) => return self.source.receive(&sender, reply, now),
            Message::Request(request) => {
                match self.inbox.iter_mut().find(|(other, _)| *other == sender) {
                    Some((_, earlier)) => *earlier = request,
                    None => self.inbox.push_back((sender, request)),
                }
            }
        }
        Vec::new()
    }

    /// Does a bounded piece of work. Reading, sending and serving take turns.
    pub fn step(&mut self, turn: Turn, keyspace: &mut impl Keyspace) -> Step {
        for _ in 0..3 {
            self.phase = (self.phase + 1) % 3;
            let step = match self.phase {
                0 => self
                    .source
                    .read_some(turn, &self.map, keyspace)
                    .then_some(Step::Worked),
                1 => self
                    .source
                    .next_request(turn)
                    .map(|(node, request)| Step::Send(node, Message::Request(request))),
                _ => self.inbox.pop_front().map(|(sender, request)| {
                    let reply = self.holder.serve(
                        sender,
                        &request,
                        &self.map,
                        turn,
                        keyspace,
                        &mut self.counts,
                    );
                    Step::Send(sender, Message::Reply(reply))
                }),
            };
            if let Some(step) = step {
                return step;
            }
        }
        Step::Idle
    }

    /// When `step` next has work, if ever.
    pub fn wake_at(&self) -> Option<Steady> {
        if self.inbox.is_empty() {
            self.source.wake_at()
        } else {
            Some(0)
        }
    }

    /// A barrier that passes once no copy of `key` can be older than the key is now.
    pub fn barrier(&mut self, key: &Place, turn: Turn, keyspace: &mut impl Keyspace) -> Barrier {
        let slot = slot_of(&key.name);
        let not_before = if self.map.is_mine(slot) {
            self.gained_until
                .get(&slot)
                .copied()
                .unwrap_or(0)
                .max(self.inherited_until)
        } else {
            // The key has come ahead of its slot.
            unknown_copies_end(turn)
        };
        let version = self.source.read(key, turn, keyspace);
        Barrier {
            version,
            not_before,
            lapse_at: self.source.older_lapse_at(key, version),
        }
    }

    pub fn has_passed(&self, key: &Place, barrier: &Barrier, now: Steady) -> bool {
        let lapse_at = self
            .source
            .older_lapse_at(key, barrier.version)
            .min(barrier.lapse_at);
        now >= lapse_at.max(barrier.not_before)
    }
}

/// Holders go on obeying a slot's last owner until they next read the slot map.
fn unknown_copies_end(turn: Turn) -> Steady {
    turn.steady + MAP_MAX_AGE + turn.lease
}
