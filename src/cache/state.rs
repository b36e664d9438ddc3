//! All that is stored about a key, apart from its value's bytes. Every time is absolute.
//!
//! The serde form of [`State`] is the stored and replicated format: a change needs a new
//! `Entry::VERSION`.

use serde::{Deserialize, Serialize};

use super::token::Token;
use crate::host::Millis;

/// How long after its lease ran out a fill is still stored.
pub const LATE_FILL: Millis = 60_000;
/// How long a version is remembered at the least.
const VERSION_MEMORY: Millis = 60_000;
/// How long a null lasts that may have been read before the row of a recent version was there.
const DOUBTFUL_NULL: Millis = 1000;
/// Past this many pending AGAIN times, the latest one stands in for the one before it.
const MAX_AGAIN: usize = 8;
/// Later than any deadline, and small enough to add a few together.
pub const NEVER: Millis = 1 << 60;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub held: Held,
    pub marks: Marks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Held {
    #[default]
    Nothing,
    /// The origin has no such row.
    Null { until: Millis },
    /// Stale from `fresh_until`, which is 0 for a value that was invalidated with GRACE.
    Value { fresh_until: Millis, until: Millis },
}

/// What loads and invalidations leave at a key. A settled value has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub loads: Option<Loads>,
    /// No lease is granted until then.
    pub backoff_until: Option<Millis>,
    pub version: Option<Version>,
    /// In rising order: when the value and every token are dropped once more.
    pub again: Vec<Millis>,
}

/// The leases that may store a value. They stand at the key itself, so whatever deletes or
/// overwrites the key takes their right away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loads {
    /// Drawn when the first of them is granted. No invalidation falls within a generation.
    pub generation: u64,
    /// The number of the latest lease.
    pub latest: u32,
    /// Its deadline, until it ends or runs out.
    pub live_until: Option<Millis>,
    /// The number of the latest lease that ran out, and until when such a one may still store.
    pub lapsed: Option<(u32, Millis)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub number: i64,
    keep_until: Millis,
}

/// How long a value or a null is to be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    pub ttl: Millis,
    pub jitter_percent: u8,
    pub stale: Millis,
}

impl Lifetime {
    #[inline]
    pub fn fresh_until(self, now: Millis, random: u64) -> Millis {
        let spread = self.ttl * Millis::from(self.jitter_percent) / 100;
        now + self.ttl + (((spread as u128 + 1) * u128::from(random)) >> 64) as Millis
    }

    #[inline]
    pub fn value(self, now: Millis, random: u64) -> Held {
        let fresh_until = self.fresh_until(now, random);
        Held::Value {
            fresh_until,
            until: fresh_until + self.stale,
        }
    }
}

/// The options of CACHE.INVALIDATE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Invalidation {
    pub grace: Option<Millis>,
    pub again: Option<Millis>,
    pub version: Option<i64>,
}

impl Held {
    pub fn until(self) -> Millis {
        match self {
            Self::Nothing => 0,
            Self::Null { until } | Self::Value { until, .. } => until,
        }
    }

    pub fn is_value(self) -> bool {
        matches!(self, Self::Value { .. })
    }

    /// The same, gone by `end` at the latest.
    #[inline]
    pub fn ending_by(self, end: Millis) -> Self {
        match self {
            Self::Nothing => self,
            Self::Null { until } => Self::Null {
                until: until.min(end),
            },
            Self::Value { fresh_until, until } => Self::Value {
                fresh_until: fresh_until.min(end),
                until: until.min(end),
            },
        }
    }

    /// What a reader finds now, given the key's marks.
    #[inline]
    pub fn at(self, marks: Option<&Marks>, now: Millis) -> Self {
        let dropped_at = marks.and_then(|marks| marks.again.first());
        let held = dropped_at.map_or(self, |&end| self.ending_by(end));
        if now < held.until() {
            held
        } else {
            Self::Nothing
        }
    }
}

impl Marks {
    #[inline]
    pub fn is_empty(&self) -> bool {
        let Self {
            loads,
            backoff_until,
            version,
            again,
        } = self;
        loads.is_none() && backoff_until.is_none() && version.is_none() && again.is_empty()
    }
}

impl Loads {
    fn until(self) -> Millis {
        let live = self.live_until.map(|deadline| deadline + LATE_FILL);
        live.max(self.lapsed.map(|(_, until)| until)).unwrap_or(0)
    }
}

impl State {
    /// When nothing will be left, which is the key's TTL.
    #[inline]
    pub fn expires_at(&self) -> Millis {
        let Marks {
            loads,
            backoff_until,
            version,
            again,
        } = &self.marks;
        let rest = || {
            let marked = loads.map(Loads::until).max(*backoff_until).unwrap_or(0);
            self.held.until().max(marked)
        };
        let until = again.last().copied().unwrap_or_else(rest);
        until.max(version.map_or(0, |version| version.keep_until))
    }

    /// Applies all that has fallen due. Every other method expects this to have been done.
    #[inline(always)]
    pub fn advance(&mut self, now: Millis) {
        if self.expires_at() <= now {
            *self = Self::default();
            return;
        }
        if self.marks.again.first().is_some_and(|&due| due <= now) {
            self.marks.again.retain(|&due| due > now);
            self.replace(Held::Nothing);
        }
        self.held = self.held.at(None, now);
        self.marks.backoff_until.take_if(|until| *until <= now);
        if let Some(loads) = &mut self.marks.loads {
            let until = loads.until();
            if loads
                .live_until
                .take_if(|deadline| *deadline <= now)
                .is_some()
            {
                loads.lapsed = Some((loads.latest, until));
            }
        }
        self.marks.loads.take_if(|loads| loads.until() <= now);
    }

    /// Whether a stored state is one that this code could have written.
    pub fn is_sound(&self) -> bool {
        let Marks {
            loads,
            backoff_until,
            version,
            again,
        } = &self.marks;
        let fresh_until = match self.held {
            Held::Value { fresh_until, .. } => fresh_until,
            _ => 0,
        };
        let optional = [
            *backoff_until,
            version.map(|version| version.keep_until),
            loads.and_then(|loads| loads.live_until),
            loads.and_then(|loads| Some(loads.lapsed?.1)),
        ];
        let times = optional.into_iter().flatten().chain(again.iter().copied());
        times
            .chain([self.held.until()])
            .all(|time| (0..=NEVER).contains(&time))
            && (0..=self.held.until()).contains(&fresh_until)
            && again.len() <= MAX_AGAIN
            && again.is_sorted()
    }

    /// Stores something new, which cancels every token.
    #[inline]
    pub fn replace(&mut self, held: Held) {
        self.held = held;
        self.marks.loads = None;
        self.marks.backoff_until = None;
    }

    pub fn version(&self) -> Option<i64> {
        self.marks.version.map(|version| version.number)
    }

    /// Remembers the version, unless it is lower than one seen before: then gives false.
    #[inline]
    pub fn accept_version(&mut self, version: Option<i64>, now: Millis) -> bool {
        let Some(number) = version else {
            return true;
        };
        let accepted = version >= self.version();
        if accepted {
            self.marks.version = Some(Version {
                number,
                keep_until: now + VERSION_MEMORY,
            });
        }
        accepted
    }

    /// A null that lasts until then. It has no version to show that it is not from a lagging replica,
    /// so soon after a version was announced it is kept only briefly.
    pub fn null(&self, until: Millis, now: Millis) -> Held {
        let doubtful = self
            .marks
            .version
            .is_some_and(|version| now < version.keep_until);
        Held::Null {
            until: until.min(if doubtful { now + DOUBTFUL_NULL } else { NEVER }),
        }
    }

    /// The AGAIN time at which the value is dropped while its key stays, which no expiry announces.
    pub fn dropped_unannounced_at(&self) -> Option<Millis> {
        let due = *self.marks.again.first()?;
        (self.held.is_value() && due < self.expires_at()).then_some(due)
    }

    /// CACHE.INVALIDATE with options. False if its version is refused.
    pub fn invalidate(&mut self, how: Invalidation, now: Millis) -> bool {
        if !self.accept_version(how.version, now) {
            return false;
        }
        self.replace(match (self.held, how.grace) {
            (Held::Value { until, .. }, Some(grace @ 1..)) => Held::Value {
                fresh_until: 0,
                until: until.min(now + grace),
            },
            _ => Held::Nothing,
        });
        let again = &mut self.marks.again;
        if let Some(delay @ 1..) = how.again
            && let Err(at) = again.binary_search(&(now + delay))
        {
            again.insert(at, now + delay);
            if again.len() > MAX_AGAIN {
                again.remove(MAX_AGAIN - 1);
            }
        }
        true
    }

    /// CACHE.EXPIRE. The stale window keeps its length. An invalidated value is never fresh again.
    pub fn keep_fresh_until(&mut self, time: Millis) -> bool {
        let Held::Value {
            fresh_until: fresh_until @ 1..,
            until,
        } = self.held
        else {
            return false;
        };
        self.held = Held::Value {
            fresh_until: time,
            until: (time + until - fresh_until).min(NEVER),
        };
        true
    }

    pub fn has_live_lease(&self) -> bool {
        self.marks
            .loads
            .is_some_and(|loads| loads.live_until.is_some())
    }

    /// Grants the next lease. `random` names the generation if this starts one.
    pub fn grant(&mut self, deadline: Millis, lifetime: Lifetime, random: u64) -> Token {
        let first = Loads {
            generation: random,
            latest: 0,
            live_until: None,
            lapsed: None,
        };
        let loads = self.marks.loads.get_or_insert(first);
        loads.latest = loads.latest.wrapping_add(1);
        loads.live_until = Some(deadline);
        Token {
            generation: loads.generation,
            number: loads.latest,
            deadline,
            lifetime,
        }
    }

    /// The loads of the token's generation, if it still stands.
    pub fn loads_of(&self, token: &Token) -> Option<Loads> {
        self.marks
            .loads
            .filter(|loads| loads.generation == token.generation)
    }

    /// Whether the token's lease has neither ended, run out nor been cancelled.
    pub fn is_live(&self, token: &Token) -> bool {
        self.has_live_lease()
            && self
                .loads_of(token)
                .is_some_and(|loads| loads.latest == token.number)
    }

    pub fn may_store(&self, token: &Token, now: Millis) -> bool {
        let lapsed = self.loads_of(token).and_then(|loads| loads.lapsed);
        let late = lapsed.is_some_and(|(number, _)| token.number <= number);
        self.is_live(token) || (late && now - LATE_FILL < token.deadline)
    }

    /// Ends the live lease without a value.
    pub fn end_live_lease(&mut self) {
        self.marks.loads = self.marks.loads.take().and_then(|loads| {
            loads.lapsed?;
            Some(Loads {
                live_until: None,
                ..loads
            })
        });
    }
}
