//! What a decision about a key takes in, and the answers that it can give.

use lazy_static::lazy_static;

use super::origin::SharedOrigin;
use super::state::{Lifetime, State};
use super::token::Token;
use crate::host::{ClientId, Millis, PlaceRef};

/// The first element of GETORLOAD's reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Hit,
    Stale,
    Refresh,
    Load,
    Absent,
    Busy,
    Unavailable,
}

impl Status {
    pub fn has_value(self) -> bool {
        matches!(self, Self::Hit | Self::Stale | Self::Refresh)
    }
}

/// A key and its database, under a secret hash. Leases and breakers know a key by this alone: two
/// keys that shared one would only count each other's leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyHash(pub u64);

impl KeyHash {
    #[inline]
    pub fn of(place: PlaceRef<'_>) -> Self {
        lazy_static! {
            static ref HASHER: ahash::RandomState = ahash::RandomState::new();
        }
        Self(HASHER.hash_one(place))
    }
}

/// One decision's view of a key. The state has been advanced to `now`.
pub struct Turn<'a> {
    pub place: PlaceRef<'a>,
    pub key: KeyHash,
    pub state: State,
    /// The key holds some other type, which no lease may replace.
    pub foreign: bool,
    pub now: Millis,
    pub random: u64,
    pub breaker_pause: Millis,
    /// Set by whatever changes the state.
    pub changed: bool,
    /// Set when the state has come to hold the value that a FILL brought.
    pub filled: bool,
}

impl<'a> Turn<'a> {
    /// For a key that holds nothing.
    #[inline(always)]
    pub fn new(place: PlaceRef<'a>, now: Millis, random: u64, breaker_pause: Millis) -> Self {
        Self {
            place,
            key: KeyHash::of(place),
            state: State::default(),
            foreign: false,
            now,
            random,
            breaker_pause,
            changed: false,
            filled: false,
        }
    }

    /// The state, to be changed and then stored.
    #[inline]
    pub fn change(&mut self) -> &mut State {
        self.changed = true;
        &mut self.state
    }
}

/// A caller of GETORLOAD.
#[derive(Clone)]
pub struct Caller {
    pub client: ClientId,
    pub lifetime: Lifetime,
    pub lease: Millis,
    pub origin: Option<SharedOrigin>,
}

/// The end of a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// With the key's value, if the status has one.
    Found(Status),
    /// A hit with the value that a FILL brought, stored or not.
    Loaded,
    Lease(Token),
    WrongType,
    /// This node no longer serves the key.
    Redirect,
}
