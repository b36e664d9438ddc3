//! One lock, and the rules by which it is granted, extended and released.
//!
//! Times are Unix milliseconds. As with a key's expiry, a hold lasts through the millisecond of its
//! deadline. The rules take holds at face value: [`Holders::lapse`] removes those that ran out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::connections::Receipt;
use super::fence::Fences;
use super::holders::Holders;
use super::owner::Owner;
use crate::host::{ClientId, Millis};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Exclusive,
    Shared,
    Permits(u32),
}

impl Mode {
    /// How many may hold a lock in this mode.
    pub fn capacity(self) -> usize {
        match self {
            Self::Exclusive => 1,
            Self::Shared => usize::MAX,
            Self::Permits(n) => n as usize,
        }
    }
}

/// What one owner has of a lock. Only the first three fields are stored and replicated.
#[derive(Clone)]
pub struct Hold {
    pub fence: i64,
    pub deadline: Millis,
    /// The releases that it takes to end the hold.
    pub count: u32,
    /// The replies that have told of this hold, less those known to be lost.
    pub replies: u32,
    /// The connection whose closing ends the hold.
    pub tied_to: Option<ClientId>,
    /// Tells the acquiring connection, by being dropped, that the hold has ended in any way.
    pub receipt: Option<Arc<Receipt>>,
}

/// The arguments of one ACQUIRE.
#[derive(Clone, Debug)]
pub struct Request {
    pub owner: Owner,
    pub mode: Mode,
    pub ttl: Millis,
    pub reentrant: bool,
    pub ephemeral: bool,
    pub connection: ClientId,
}

/// A hold as it stands after a successful ACQUIRE.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub fence: i64,
    pub deadline: Millis,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// Others hold the lock, or are ahead in the queue.
    Busy,
    /// The mode would admit the caller, but the limit on holders does not.
    Crowded,
    /// The caller holds the lock in this other mode.
    HeldAs(Mode),
    /// The caller's count cannot go higher.
    TooDeep,
}

/// What a decision needs to know of the world.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub now_us: i64,
    pub fences: &'a Fences,
    pub max_holders: usize,
}

impl Moment<'_> {
    pub fn now(self) -> Millis {
        self.now_us / 1000
    }
}

/// With no holders it is free, and its mode means nothing.
#[derive(Clone, Default)]
pub struct Lock {
    pub mode: Mode,
    pub holders: Holders,
    /// Set once the lock has been evicted: see `eviction`. Its sweeper holds a weak reference.
    pub pinned: Option<Arc<()>>,
}

impl Hold {
    /// A hold granted elsewhere, or before a restart. No lost reply can undo it.
    pub fn stored(grant: Grant) -> Self {
        Self {
            fence: grant.fence,
            deadline: grant.deadline,
            count: grant.count,
            replies: u32::MAX,
            tied_to: None,
            receipt: None,
        }
    }

    pub fn grant(&self) -> Grant {
        Grant {
            fence: self.fence,
            deadline: self.deadline,
            count: self.count,
        }
    }

    fn acquire_again(&mut self, request: &Request, deadline: Millis) -> Result<Grant, Refusal> {
        let count = self.count.checked_add(request.reentrant.into());
        self.count = count.ok_or(Refusal::TooDeep)?;
        self.deadline = self.deadline.max(deadline);
        self.replies = self.replies.saturating_add(1);
        if request.ephemeral || self.tied_to.is_some() {
            self.tied_to = Some(request.connection);
        }
        Ok(self.grant())
    }
}

impl Lock {
    /// Decides a request. One that has others `ahead` of it succeeds only if it comes from a holder.
    #[inline]
    pub fn acquire(
        &mut self,
        request: &Request,
        ahead: bool,
        at: Moment,
    ) -> Result<Grant, Refusal> {
        let deadline = at.now() + request.ttl;
        let mode = self.mode;
        let again = self.holders.update(&request.owner, |hold| {
            if request.mode != mode {
                return Err(Refusal::HeldAs(mode));
            }
            hold.acquire_again(request, deadline)
        });
        if let Some(outcome) = again {
            return outcome;
        }
        if ahead || !self.admits(request.mode) {
            return Err(Refusal::Busy);
        }
        if self.holders.len() >= at.max_holders {
            return Err(Refusal::Crowded);
        }
        let hold = Hold {
            fence: at.fences.draw(at.now_us),
            deadline,
            count: 1,
            replies: 1,
            tied_to: request.ephemeral.then_some(request.connection),
            receipt: None,
        };
        let grant = hold.grant();
        self.mode = request.mode;
        self.holders.insert(Owner::from_slice(&request.owner), hold);
        Ok(grant)
    }

    /// Whether there is room for one more holder in `mode`.
    pub fn admits(&self, mode: Mode) -> bool {
        self.holders.is_empty() || (mode == self.mode && self.holders.len() < mode.capacity())
    }

    /// Whether one release frees it, and nobody can join before that.
    #[inline]
    pub fn is_held_once(&self) -> bool {
        self.mode == Mode::Exclusive
            && matches!(&self.holders, Holders::One(_, hold) if hold.count == 1)
    }

    /// Takes one off the count of `owner`. False if it is no holder.
    pub fn release(&mut self, owner: &[u8]) -> bool {
        self.holders.update(owner, |hold| hold.count -= 1).is_some()
    }

    /// Moves the deadline of `owner`, if it is a holder.
    pub fn extend(&mut self, owner: &[u8], deadline: Millis) -> Option<Grant> {
        self.holders.update(owner, |hold| {
            hold.deadline = deadline;
            hold.replies = hold.replies.saturating_add(1);
            hold.grant()
        })
    }
}
