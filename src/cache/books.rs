//! What decisions about loads take in, and what they leave for the server to do.

use ahash::AHashMap;

use super::agenda::Agenda;
use super::origin::SharedOrigin;
use super::state::{Lifetime, State};
use super::token::Token;
use crate::host::waiters::WaiterId;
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

/// One decision's view of a key. The state has been advanced to `now`.
pub struct Turn<'a> {
    pub place: PlaceRef<'a>,
    pub state: State,
    /// The key holds some other type, which no lease may replace.
    pub foreign: bool,
    pub now: Millis,
    pub random: u64,
    pub breaker_pause: Millis,
    /// Set when the state has come to hold the value that a FILL brought.
    pub filled: bool,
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

/// The records that all keys share.
#[derive(Default)]
pub struct Books {
    /// Waits that have ended alike, for the caller to take. No list is empty.
    pub answers: Vec<(Vec<WaiterId>, Answer)>,
    /// Origins whose queues may be able to move.
    pub stirred: Vec<SharedOrigin>,
    /// When each flight, known by its hash, next needs a look.
    pub wakes: Agenda,
    /// How many leases each connection has out.
    pub holders: AHashMap<ClientId, u32>,
    pub out: u64,
    pub granted: u64,
    pub timed_out: u64,
    /// Ended by CANCEL, or after they lost their right to store.
    pub cancelled: u64,
    pub failed: u64,
}
