//! Origins: the cap, the rate and the breaker that protect the database behind many keys.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use ahash::{AHashMap, AHashSet};

use super::turn::KeyHash;
use crate::host::waiters::WaiterId;
use crate::host::{Millis, Place};

/// A second, and the millisecond that the clock rounds away.
const RATE_WINDOW: Millis = 1001;

/// Leases and waiters share their origin, and so keep it from being forgotten.
pub type SharedOrigin = Rc<RefCell<Origin>>;

/// The last value that any caller gave for each limit applies to all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_loads: Option<u32>,
    pub max_rate: Option<u32>,
    pub trip: Option<u32>,
}

/// What the end of a lease says about its origin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Answered,
    Failed,
    Nothing,
}

/// A lease's place at its origin.
pub struct Slot {
    pub origin: SharedOrigin,
    key: KeyHash,
    granted_at: Millis,
    serial: u64,
}

enum Breaker {
    /// With the keys that have failed since the origin last answered.
    Closed(AHashSet<KeyHash>),
    /// The key that failed the last trial may take the next one only a little later than others,
    /// so that one broken key cannot keep a healthy origin shut.
    Open {
        until: Millis,
        suspect: Option<(KeyHash, Millis)>,
    },
    /// With the serial of the one lease that decides.
    Trial(u64),
}

impl Default for Breaker {
    fn default() -> Self {
        Self::Closed(AHashSet::new())
    }
}

#[derive(Default)]
pub struct Origin {
    limits: Limits,
    breaker: Breaker,
    /// The grants of the last second: each millisecond, and how many came before it.
    recent: VecDeque<(Millis, u64)>,
    granted: u64,
    used: bool,
    /// The keys that wait for a slot, each under its longest waiter.
    pub queue: BTreeMap<WaiterId, Place>,
    pub loads_out: u32,
    pub reads: u64,
    /// The reads that the cache had nothing for.
    pub misses: u64,
    pub failures: u64,
    /// A moving average over answered loads, in milliseconds.
    pub load_time: Option<f64>,
}

impl Origin {
    /// Counts a read, and takes over the limits that it gives. True if they are new.
    #[inline]
    pub fn note_read(&mut self, given: Limits) -> bool {
        let limits = Limits {
            max_loads: given.max_loads.or(self.limits.max_loads),
            max_rate: given.max_rate.or(self.limits.max_rate),
            trip: given.trip.or(self.limits.trip),
        };
        self.reads += 1;
        self.used = true;
        std::mem::replace(&mut self.limits, limits) != limits
    }

    pub fn state(&self, now: Millis) -> &'static str {
        match self.breaker {
            Breaker::Closed(_) => "closed",
            Breaker::Open { until, .. } if now < until => "open",
            _ => "trial",
        }
    }

    /// Whether the breaker turns the key away; for `None`, whether it turns every key away.
    pub fn is_shut(&self, key: Option<KeyHash>, now: Millis) -> bool {
        match self.breaker {
            Breaker::Closed(_) => false,
            Breaker::Open {
                suspect: Some((suspect, until)),
                ..
            } if key == Some(suspect) => now < until,
            Breaker::Open { until, .. } => now < until,
            Breaker::Trial(_) => true,
        }
    }

    /// When the caps next allow a lease. `None` if one must end first.
    fn next_slot(&self, now: Millis) -> Option<Millis> {
        if self
            .limits
            .max_loads
            .is_some_and(|most| self.loads_out >= most)
        {
            return None;
        }
        // The grant that must leave the window before there is room for one more.
        let oldest = self
            .limits
            .max_rate
            .and_then(|most| self.granted.checked_sub(most.into()));
        let granted_at = oldest.and_then(|oldest| {
            let after = self.recent.partition_point(|&(_, before)| before <= oldest);
            Some(self.recent[after.checked_sub(1)?].0)
        });
        Some(granted_at.map_or(now, |at| now.max(at + RATE_WINDOW)))
    }

    /// Whether a lease may go now to this waiter, or for `None` to a new caller.
    pub fn has_slot_for(&self, waiter: Option<WaiterId>, now: Millis) -> bool {
        let first = self.queue.keys().next();
        let in_turn = first.is_none_or(|first| waiter.is_some_and(|waiter| waiter <= *first));
        in_turn && self.next_slot(now) == Some(now)
    }

    /// The first key in the queue, and when it can be granted or refused.
    pub fn next_in_queue(&self, now: Millis) -> Option<(&Place, Millis)> {
        let place = self.queue.values().next()?;
        let due = if self.is_shut(None, now) {
            now
        } else {
            self.next_slot(now)?
        };
        Some((place, due))
    }

    /// CACHE.SHED.
    pub fn shed(&mut self, duration: Millis, now: Millis) {
        self.used = true;
        self.breaker = match duration {
            0 => Breaker::default(),
            _ => Breaker::Open {
                until: now + duration,
                suspect: None,
            },
        };
    }
}

impl Slot {
    /// The origin must have a slot, and must not be shut.
    pub fn take(shared: &SharedOrigin, key: KeyHash, now: Millis) -> Self {
        let mut origin = shared.borrow_mut();
        let serial = origin.granted;
        while origin
            .recent
            .front()
            .is_some_and(|&(at, _)| at + RATE_WINDOW <= now)
        {
            origin.recent.pop_front();
        }
        if origin.recent.back().is_none_or(|&(at, _)| at < now) {
            origin.recent.push_back((now, serial));
        }
        origin.granted += 1;
        origin.loads_out += 1;
        if let Breaker::Open { .. } = origin.breaker {
            origin.breaker = Breaker::Trial(serial);
        }
        Self {
            origin: shared.clone(),
            key,
            granted_at: now,
            serial,
        }
    }

    /// `pause` is how long the breaker stays open if this opens it.
    pub fn give_back(&self, verdict: Verdict, pause: Millis, now: Millis) {
        let origin = &mut *self.origin.borrow_mut();
        origin.loads_out -= 1;
        origin.used = true;
        origin.failures += u64::from(verdict == Verdict::Failed);
        if verdict == Verdict::Answered {
            let took = (now - self.granted_at).max(0) as f64;
            origin.load_time = Some(
                origin
                    .load_time
                    .map_or(took, |mean| mean + (took - mean) / 8.0),
            );
        }
        let until = now + pause;
        match (&mut origin.breaker, verdict, origin.limits.trip) {
            (Breaker::Closed(failing), Verdict::Answered, _) => failing.clear(),
            (Breaker::Closed(failing), Verdict::Failed, Some(trip)) => {
                failing.insert(self.key);
                if failing.len() >= trip as usize {
                    origin.breaker = Breaker::Open {
                        until,
                        suspect: None,
                    };
                }
            }
            (Breaker::Trial(trial), ..) if *trial == self.serial => {
                origin.breaker = match verdict {
                    Verdict::Answered => Breaker::default(),
                    Verdict::Failed => Breaker::Open {
                        until,
                        suspect: Some((self.key, until + pause / 20)),
                    },
                    Verdict::Nothing => Breaker::Open {
                        until: now,
                        suspect: None,
                    },
                };
            }
            _ => {}
        }
    }
}

/// The origins of this node, by name.
#[derive(Default)]
pub struct Origins(pub AHashMap<Box<[u8]>, SharedOrigin>);

impl Origins {
    /// Forgets those that have not been used since the last call, and have nothing going on.
    pub fn forget_idle(&mut self, now: Millis) {
        self.0.retain(|_, shared| {
            let mut origin = shared.borrow_mut();
            std::mem::take(&mut origin.used)
                || Rc::strong_count(shared) > 1
                || origin.is_shut(None, now)
        });
    }
}
