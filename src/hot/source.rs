//! The sending side: the keys promoted on this node, and the links to their holders.
//!
//! Reading and sending are separate. A key is read when a write is hinted at and at each round of
//! renewals; its copies then become due on their links, and each link sends the latest reading
//! when its holder is ready.

use std::collections::{BTreeMap, VecDeque};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::Steady;
use super::keyspace::Keyspace;
use super::link::Link;
use super::names::copy_name;
use super::node::Turn;
use super::promotion::{Promotion, Version};
use super::slots::{NodeId, SlotMap};
use super::watch::Watch;
use super::wire::{MAX_UPDATES, Outcome, Reply, Request, Update};
use crate::host::Place;
use crate::host::slot::{Slot, slot_of};

const RENEWALS_PER_LEASE: Steady = 4;

/// One step reads or sends no more keys once their values come to this. Renewals count too, since
/// the holder hashes what it renews.
const STEP_BYTES: usize = 256 * 1024;

/// A command inside MULTI is seen when it is queued, so a key that was named is read again after
/// this many EXECs. If its own comes later still, the next renewal finds the change.
const ECHOES: u8 = 4;

pub struct Source {
    promotions: BTreeMap<Place, Promotion>,
    /// The keys of `promotions`, by name.
    watch: Watch,
    /// Whether any promotion has echoes left.
    echoing: bool,
    links: BTreeMap<NodeId, Link>,
    to_read: VecDeque<Place>,
    renew_at: Steady,
    versions: Version,
    rng: SmallRng,
}

impl Source {
    pub fn new(seed: u64) -> Self {
        Self {
            promotions: BTreeMap::new(),
            watch: Watch::default(),
            echoing: false,
            links: BTreeMap::new(),
            to_read: VecDeque::new(),
            renew_at: 0,
            versions: 0,
            rng: SmallRng::seed_from_u64(seed),
        }
    }

    /// Promotes a key or renews its promotion, and returns the slots of its copies.
    pub fn promote(
        &mut self,
        key: &Place,
        count: Option<usize>,
        ends_at: Steady,
        map: &SlotMap,
    ) -> &[Slot] {
        let promotion = self.promotions.entry(key.clone()).or_insert_with(|| {
            self.watch.insert(key.clone());
            Promotion::default()
        });
        promotion.ends_at = ends_at;
        promotion.count = count.or(promotion.count);
        promotion.slots = map.choose(&key.name, promotion.count.unwrap_or(usize::MAX));
        promotion.place(map, &mut self.versions);
        promotion.renewal_due = true;
        queue_read(&mut self.to_read, key, promotion);
        &promotion.slots
    }

    /// Ends a promotion. Returns whether it was live.
    pub fn demote(&mut self, key: &Place, now: Steady) -> bool {
        let Some(promotion) = self.promotions.get_mut(key) else {
            return false;
        };
        let was_live = promotion.is_live(now);
        promotion.end(&mut self.versions);
        if promotion.tidy(now) {
            self.announce(key);
        } else {
            self.promotions.remove(key);
            self.forget(std::slice::from_ref(key));
        }
        was_live
    }

    /// Whether another key may be promoted. Keys whose copies are still being withdrawn have as
    /// much room again.
    pub fn has_room(&mut self, limit: usize, now: Steady) -> bool {
        if self.promotions.len() < limit {
            return true;
        }
        self.tidy(now);
        self.promotions.len() < 2 * limit && self.promoted(now).count() < limit
    }

    pub fn is_promoted(&self, key: &Place, now: Steady) -> bool {
        self.promotions
            .get(key)
            .is_some_and(|promotion| promotion.is_live(now))
    }

    /// The live promotions, each with the slots of its copies.
    pub fn promoted(&self, now: Steady) -> impl Iterator<Item = (&Place, &[Slot])> {
        let live = self
            .promotions
            .iter()
            .filter(move |(_, promotion)| promotion.is_live(now));
        live.map(|(key, promotion)| (key, &promotion.slots[..]))
    }

    #[inline]
    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// Has the keys of this name, in any database, read again.
    pub fn hint(&mut self, name: &[u8]) {
        for key in self.watch.named(name) {
            if let Some(promotion) = self.promotions.get_mut(key) {
                (promotion.echoes, self.echoing) = (ECHOES, true);
                queue_read(&mut self.to_read, key, promotion);
            }
        }
    }

    /// Has the keys that a transaction may have written read again. Returns whether there are any.
    pub fn hint_exec(&mut self) -> bool {
        if std::mem::take(&mut self.echoing) {
            for (key, promotion) in self
                .promotions
                .iter_mut()
                .filter(|(_, promotion)| promotion.echoes > 0)
            {
                promotion.echoes -= 1;
                self.echoing = true;
                queue_read(&mut self.to_read, key, promotion);
            }
        }
        self.echoing
    }

    /// Brings the next round of renewals forward to now.
    pub fn hint_all(&mut self) {
        self.renew_at = 0;
    }

    /// Follows a change of the slot map.
    pub fn remap(&mut self, old: &SlotMap, new: &SlotMap) {
        for (key, promotion) in &mut self.promotions {
            let slot = slot_of(&key.name);
            if old.is_mine(slot) && !new.is_mine(slot) {
                promotion.end(&mut self.versions);
            }
            promotion.place(new, &mut self.versions);
        }
        self.hint_all();
    }

    /// Reads a promoted key now. Returns its version, which is 0 for any other key.
    pub fn read(&mut self, key: &Place, turn: Turn, keyspace: &mut impl Keyspace) -> Version {
        let Some(promotion) = self.promotions.get_mut(key) else {
            return 0;
        };
        let before = promotion.version;
        if promotion.is_live(turn.steady) {
            keyspace.read_source(key, |fresh| {
                promotion.observe(fresh, turn, &mut self.versions)
            });
        } else if promotion.is_overdue(turn.steady) {
            promotion.end(&mut self.versions);
        }
        let version = promotion.version;
        if std::mem::take(&mut promotion.renewal_due) || version != before {
            self.announce(key);
        }
        version
    }

    /// Whether a promoted key differs from its last reading. If so, it will be read again.
    pub fn has_changed(&mut self, key: &Place, now: Steady, keyspace: &mut impl Keyspace) -> bool {
        let mut changed = false;
        if let Some(promotion) = self.promotions.get_mut(key).filter(|p| p.is_live(now)) {
            keyspace.read_source(key, |fresh| changed = !promotion.has_read(fresh));
            if changed {
                queue_read(&mut self.to_read, key, promotion);
            }
        }
        changed
    }

    /// By when every copy that may be older than `version` has lapsed, if no holder answers.
    pub fn older_lapse_at(&self, key: &Place, version: Version) -> Steady {
        self.promotions
            .get(key)
            .map_or(0, |promotion| promotion.older_lapse_at(version))
    }

    /// Reads some of the keys that are due. Returns false if there are none.
    pub fn read_some(&mut self, turn: Turn, map: &SlotMap, keyspace: &mut impl Keyspace) -> bool {
        // The lease may have been shortened since the last round.
        let next_round = turn.steady + turn.lease / RENEWALS_PER_LEASE;
        self.renew_at = self.renew_at.min(next_round);
        if turn.steady >= self.renew_at {
            self.renew_at = next_round;
            self.start_renewals(turn, map);
        }
        let (mut count, mut bytes) = (0, 0);
        while count < MAX_UPDATES
            && bytes < STEP_BYTES
            && let Some(key) = self.to_read.pop_front()
        {
            self.read(&key, turn, keyspace);
            count += 1;
            if let Some(promotion) = self.promotions.get_mut(&key) {
                promotion.read_due = false;
                bytes += promotion.value_bytes();
            }
        }
        count > 0
    }

    /// The next request to send, if a link has one.
    pub fn next_request(&mut self, turn: Turn) -> Option<(NodeId, Request)> {
        let now = turn.steady;
        let mut ready = self
            .links
            .iter_mut()
            .filter(|(_, link)| link.wake_at().is_some_and(|at| at <= now));
        ready.find_map(|(node, link)| {
            let (mut updates, mut sent, mut bytes) = (Vec::new(), Vec::new(), 0);
            if let Some(offset) = link.offset(turn) {
                while updates.len() < MAX_UPDATES
                    && bytes < STEP_BYTES
                    && let Some((key, slot)) = link.take_due()
                {
                    if let Some(promotion) = self.promotions.get_mut(&key)
                        && let Some(change) = promotion.change_for(slot, node, offset, now)
                    {
                        bytes += promotion.value_bytes();
                        updates.push(Update {
                            db: key.db,
                            copy: copy_name(&key.name, slot).into(),
                            change,
                        });
                        sent.push(((key, slot), promotion.version));
                    }
                }
                if updates.is_empty() {
                    return None;
                }
            }
            Some((*node, link.request(updates, sent, now)))
        })
    }

    /// Takes in a reply that arrived by `now`, and returns the keys that it was about.
    pub fn receive(&mut self, node: &NodeId, reply: Reply, now: Steady) -> Vec<Place> {
        let Some(link) = self.links.get_mut(node) else {
            return Vec::new();
        };
        let answers = link.receive(reply, now).into_iter();
        answers
            .filter_map(|((key, slot), version, outcome)| {
                self.promotions
                    .get_mut(&key)?
                    .confirm(slot, node, version, outcome);
                if outcome == Outcome::NeedsValue {
                    link.due.insert((key.clone(), slot));
                }
                Some(key)
            })
            .collect()
    }

    /// How many holders are needed and have left a request unanswered for a while.
    pub fn silent_holders(&self) -> usize {
        self.links
            .values()
            .filter(|link| link.is_silent() && !self.promotions.is_empty())
            .count()
    }

    /// When there is work to do next. `None` means that nothing is promoted or being withdrawn.
    pub fn wake_at(&self) -> Option<Steady> {
        let read_at = if self.to_read.is_empty() {
            self.renew_at
        } else {
            0
        };
        let send_at = self.links.values().filter_map(Link::wake_at);
        (!self.promotions.is_empty()).then(|| send_at.fold(read_at, Steady::min))
    }

    /// Renews all keys together, so that each holder gets them in few messages.
    fn start_renewals(&mut self, turn: Turn, map: &SlotMap) {
        self.tidy(turn.steady);
        self.links.retain(|node, _| map.has_primary(node));
        for (key, promotion) in &mut self.promotions {
            promotion.renewal_due = true;
            queue_read(&mut self.to_read, key, promotion);
        }
    }

    /// Forgets the keys that are no longer promoted and have no copy left.
    fn tidy(&mut self, now: Steady) {
        let mut forgotten = Vec::new();
        self.promotions.retain(|key, promotion| {
            if promotion.is_overdue(now) {
                promotion.end(&mut self.versions);
            }
            let keep = promotion.tidy(now);
            if !keep {
                forgotten.push(key.clone());
            }
            keep
        });
        if !forgotten.is_empty() {
            self.forget(&forgotten);
        }
    }

    /// Clears up after keys, in order, that have left `promotions`.
    fn forget(&mut self, keys: &[Place]) {
        keys.iter().for_each(|key| self.watch.remove(key));
        let stays = |key: &Place| keys.binary_search(key).is_err();
        self.to_read.retain(stays);
        for link in self.links.values_mut() {
            link.due.retain(|(key, _)| stays(key));
        }
    }

    /// Makes every copy of a key due on its link.
    fn announce(&mut self, key: &Place) {
        for &(slot, node) in self.promotions[key].copies() {
            let link = self
                .links
                .entry(node)
                .or_insert_with(|| Link::new(self.rng.random()));
            link.due.insert((key.clone(), slot));
        }
    }
}

fn queue_read(to_read: &mut VecDeque<Place>, key: &Place, promotion: &mut Promotion) {
    if !std::mem::replace(&mut promotion.read_due, true) {
        to_read.push_back(key.clone());
    }
}
