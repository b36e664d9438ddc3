//! The queue of one lock, and the hand-over that serves it.
//!
//! Only the head of the queue is ever considered, which is all that fairness takes: a waiting writer
//! holds back the readers behind it. Joining, leaving and serving take logarithmic time.

use std::collections::{BTreeMap, BTreeSet};

use super::owner::Owner;
use super::state::{Grant, Hold, Lock, Moment, Refusal, Request};
use crate::host::waiters::WaiterId;
use crate::host::{ClientId, Millis};

/// One hand-over serves about this many, so that a crowd of readers does not stall the server.
pub const BATCH: usize = 24;

#[derive(Default)]
pub struct Line {
    waiters: BTreeMap<WaiterId, Request>,
    by_owner: BTreeSet<(Owner, WaiterId)>,
    forfeits: Vec<(Owner, Forfeit)>,
}

/// A reason to end a hold, learned at a moment when the server may not allow writes.
#[derive(Clone, Copy, Debug)]
pub enum Forfeit {
    /// A reply that carried this fence never reached its client.
    Undelivered { fence: i64 },
    /// This connection has closed.
    Closed { connection: ClientId },
}

/// What [`Line::advance`] did, in order.
#[derive(Debug)]
pub enum Step {
    /// A hold was cut down to this. It is gone if the count is 0.
    Forfeited(Owner, Grant),
    /// A waiter has left the queue with this answer.
    Answered(WaiterId, Request, Result<Grant, Refusal>),
}

impl Forfeit {
    /// False if the hold is not the one meant.
    fn apply(self, hold: &mut Hold) -> bool {
        match self {
            // Another reply, to a retry, may have told the owner of the same hold.
            Self::Undelivered { fence } if hold.fence == fence => {
                hold.replies = hold.replies.saturating_sub(1);
                let too_high = hold.count > hold.replies;
                hold.count = hold.count.min(hold.replies);
                too_high
            }
            Self::Closed { connection } if hold.tied_to == Some(connection) => {
                hold.count = 0;
                true
            }
            _ => false,
        }
    }
}

impl Line {
    pub fn waiting(&self) -> usize {
        self.waiters.len()
    }

    /// Whether there is nothing to remember.
    pub fn is_idle(&self) -> bool {
        self.waiters.is_empty() && self.forfeits.is_empty()
    }

    pub fn join(&mut self, id: WaiterId, request: Request) {
        self.by_owner.insert((request.owner.clone(), id));
        self.waiters.insert(id, request);
    }

    pub fn leave(&mut self, id: WaiterId) -> Option<Request> {
        let request = self.waiters.remove(&id)?;
        self.by_owner.remove(&(request.owner.clone(), id));
        Some(request)
    }

    pub fn head(&self) -> Option<WaiterId> {
        self.waiters.first_key_value().map(|(&id, _)| id)
    }

    pub fn forfeit(&mut self, owner: Owner, why: Forfeit) {
        self.forfeits.push((owner, why));
    }

    pub fn take_forfeits(&mut self) -> Vec<(Owner, Forfeit)> {
        std::mem::take(&mut self.forfeits)
    }

    /// Ends the holds that were forfeited, then hands the lock to those whose turn it is.
    pub fn advance(&mut self, lock: &mut Lock, at: Moment) -> Vec<Step> {
        let mut steps = Vec::new();
        for (owner, why) in self.forfeits.drain(..) {
            let cut = lock
                .holders
                .update(&owner, |hold| why.apply(hold).then(|| hold.grant()));
            if let Some(grant) = cut.flatten() {
                steps.push(Step::Forfeited(owner, grant));
            }
        }
        let enough = steps.len() + BATCH;
        while steps.len() < enough
            && let Some(head) = self.servable(lock, at)
        {
            let owner = self.waiters[&head].owner.clone();
            while let Some(id) = self.next_of(&owner, head)
                && let Some(request) = self.leave(id)
            {
                let outcome = lock.acquire(&request, false, at);
                steps.push(Step::Answered(id, request, outcome));
            }
        }
        steps
    }

    /// When to advance again if no command comes first.
    pub fn next_turn(&self, lock: &Lock, at: Moment) -> Option<Millis> {
        if self.servable(lock, at).is_some() {
            return Some(at.now());
        }
        let (earliest, _) = lock.holders.deadlines()?;
        self.head().map(|_| earliest + 1)
    }

    /// The head of the queue, if it can be answered.
    fn servable(&self, lock: &Lock, at: Moment) -> Option<WaiterId> {
        let (&id, request) = self.waiters.first_key_value()?;
        let room = lock.admits(request.mode) && lock.holders.len() < at.max_holders;
        (room || lock.holders.get(&request.owner).is_some()).then_some(id)
    }

    /// The first request of `owner` from `start` on.
    fn next_of(&self, owner: &Owner, start: WaiterId) -> Option<WaiterId> {
        let (found, id) = self.by_owner.range((owner.clone(), start)..).next()?;
        (found == owner).then_some(*id)
    }
}
