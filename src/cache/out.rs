//! The leases that are out. Unlike a key's state they outlive a delete, and only the primary has them.
//!
//! Each miss adds one and takes it out again, so a lease has no allocation, no name and no timer of
//! its own. Whoever depends on its deadline, a waiter or an origin, asks for a wake-up. The rest are
//! swept up a shard at a time: on time while they are few, and at a bounded cost when they are many.

use std::num::NonZeroU64;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::turn::KeyHash;
use crate::host::{ClientId, Millis};

/// Enough that neither the growth nor the sweep of one holds up the server.
const SHARDS: usize = 64;
/// A shard's sweep is put off by a millisecond for every so many leases in it.
const SWEPT_A_MILLI: usize = 16;
/// A table with room for no more than this is not worth shrinking.
const SMALL: usize = 64;

/// The holder of a lease that was granted before a restart, a failover or a slot move.
pub const NOBODY: ClientId = 0;

#[derive(Clone, Copy)]
pub struct Lease {
    pub key: KeyHash,
    pub generation: u64,
    pub number: u32,
    pub deadline: Millis,
    pub client: ClientId,
    /// Names its slot at an origin, whose wake-up ends it. Sweeps leave such a lease alone.
    pub slot: Option<NonZeroU64>,
}

struct Shard {
    leases: HashTable<Lease>,
    /// No lease here is to be swept before this.
    earliest: Millis,
}

impl Shard {
    #[inline]
    fn due(&self) -> Millis {
        (self.earliest).saturating_add((self.leases.len() / SWEPT_A_MILLI) as Millis)
    }
}

pub struct Out {
    shards: [Shard; SHARDS],
    /// The first of the shards' times, as they were when last looked at.
    due: Millis,
    len: usize,
    holders: Holders,
}

impl Default for Out {
    fn default() -> Self {
        let shard = |_| Shard {
            leases: HashTable::new(),
            earliest: Millis::MAX,
        };
        Self {
            shards: std::array::from_fn(shard),
            due: Millis::MAX,
            len: 0,
            holders: Holders::default(),
        }
    }
}

/// A table uses the lowest and the highest bits.
#[inline]
fn shard_of(key: KeyHash) -> usize {
    (key.0 >> 32) as usize % SHARDS
}

impl Out {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_held_by(&self, client: ClientId) -> bool {
        self.holders.has(client)
    }

    #[inline]
    pub fn of(&self, key: KeyHash) -> impl Iterator<Item = &Lease> {
        let leases = &self.shards[shard_of(key)].leases;
        (leases.iter_hash(key.0)).filter(move |lease| lease.key == key)
    }

    #[inline(always)]
    pub fn insert(&mut self, lease: Lease) {
        let shard = &mut self.shards[shard_of(lease.key)];
        (shard.leases).insert_unique(lease.key.0, lease, |lease| lease.key.0);
        if lease.deadline < shard.earliest && lease.slot.is_none() {
            shard.earliest = lease.deadline;
            self.due = self.due.min(shard.due());
        }
        self.holders.add(lease.client);
        self.len += 1;
    }

    /// Takes out one of the key's leases.
    #[inline(always)]
    pub fn take(&mut self, key: KeyHash, wanted: impl Fn(&Lease) -> bool) -> Option<Lease> {
        let leases = &mut self.shards[shard_of(key)].leases;
        let found = leases.find_entry(key.0, |lease| lease.key == key && wanted(lease));
        let (lease, _) = found.ok()?.remove();
        if leases.is_empty() && leases.capacity() > SMALL {
            *leases = HashTable::new();
        }
        self.holders.remove(lease.client);
        self.len -= 1;
        Some(lease)
    }

    /// When to call [`Out::sweep`]. `Millis::MAX` for never.
    #[inline]
    pub fn sweep_at(&self) -> Millis {
        self.due
    }

    /// Takes the leases that have run out from the shard that is due first, and gives their number.
    pub fn sweep(&mut self, now: Millis) -> usize {
        let shard = self.shards.iter_mut().min_by_key(|shard| shard.due());
        let shard = shard.expect("there are shards");
        let before = shard.leases.len();
        shard.earliest = Millis::MAX;
        shard.leases.retain(|lease| {
            if lease.slot.is_some() {
                return true;
            }
            if now < lease.deadline {
                shard.earliest = shard.earliest.min(lease.deadline);
            } else {
                self.holders.remove(lease.client);
            }
            now < lease.deadline
        });
        let left = shard.leases.len();
        if shard.leases.capacity() > SMALL.max(4 * left) {
            shard.leases.shrink_to(2 * left, |lease| lease.key.0);
        }
        self.due = (self.shards.iter().map(Shard::due)).fold(Millis::MAX, Millis::min);
        self.len -= before - left;
        before - left
    }
}

/// How many leases each connection has out.
#[derive(Default)]
struct Holders(HashTable<(ClientId, u32)>);

impl Holders {
    /// The server counts its connections up, so one multiplication spreads them.
    #[inline]
    fn hash(client: ClientId) -> u64 {
        client.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26)
    }

    fn has(&self, client: ClientId) -> bool {
        let same = |&(other, _): &_| other == client;
        self.0.find(Self::hash(client), same).is_some()
    }

    #[inline(always)]
    fn entry(&mut self, client: ClientId) -> Entry<'_, (ClientId, u32)> {
        let same = |&(other, _): &_| other == client;
        (self.0).entry(Self::hash(client), same, |&(other, _)| Self::hash(other))
    }

    #[inline(always)]
    fn add(&mut self, client: ClientId) {
        self.entry(client).or_insert((client, 0)).into_mut().1 += 1;
    }

    #[inline(always)]
    fn remove(&mut self, client: ClientId) {
        if let Entry::Occupied(mut held) = self.entry(client) {
            held.get_mut().1 -= 1;
            if held.get().1 == 0 {
                held.remove();
            }
        }
    }
}
