//! The holders of one lock, by owner and by deadline.
//!
//! A single holder is kept inline. More are kept in two trees, so that no step but listing them
//! takes more than logarithmic time for each holder that it touches. The trees are copied on
//! write, because every deletion of a held lock clones it in case it is an eviction.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use super::owner::Owner;
use super::state::Hold;
use crate::host::Millis;

#[derive(Clone, Default)]
pub enum Holders {
    #[default]
    None,
    One(Owner, Hold),
    Many(Arc<Crowd>),
}

#[derive(Clone, Default)]
pub struct Crowd {
    by_owner: BTreeMap<Owner, Hold>,
    by_deadline: BTreeSet<(Millis, Owner)>,
    owner_bytes: usize,
}

impl Crowd {
    fn insert(&mut self, owner: Owner, hold: Hold) {
        self.owner_bytes += spilled_bytes(&owner);
        self.by_deadline.insert((hold.deadline, owner.clone()));
        self.by_owner.insert(owner, hold);
    }

    fn remove(&mut self, owner: &[u8]) -> Option<Hold> {
        let (owner, hold) = self.by_owner.remove_entry(owner)?;
        self.owner_bytes -= spilled_bytes(&owner);
        self.by_deadline.remove(&(hold.deadline, owner));
        Some(hold)
    }
}

fn spilled_bytes(owner: &Owner) -> usize {
    if owner.spilled() { owner.len() } else { 0 }
}

impl Holders {
    pub fn len(&self) -> usize {
        match self {
            Self::None => 0,
            Self::One(..) => 1,
            Self::Many(crowd) => crowd.by_owner.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::None)
    }

    pub fn get(&self, owner: &[u8]) -> Option<&Hold> {
        match self {
            Self::None => None,
            Self::One(only, hold) => (only.as_slice() == owner).then_some(hold),
            Self::Many(crowd) => crowd.by_owner.get(owner),
        }
    }

    /// Changes the hold of `owner`, if it has one. A hold whose count falls to 0 is removed.
    #[inline]
    pub fn update<T>(&mut self, owner: &[u8], change: impl FnOnce(&mut Hold) -> T) -> Option<T> {
        match self {
            Self::One(only, hold) if only.as_slice() == owner => {
                let result = change(hold);
                if hold.count == 0 {
                    *self = Self::None;
                }
                Some(result)
            }
            Self::Many(crowd) => {
                let crowd = Arc::make_mut(crowd);
                let hold = crowd.by_owner.get_mut(owner)?;
                let before = hold.deadline;
                let result = change(hold);
                if hold.deadline != before {
                    let mut entry = (before, Owner::from_slice(owner));
                    crowd.by_deadline.remove(&entry);
                    entry.0 = hold.deadline;
                    crowd.by_deadline.insert(entry);
                }
                if hold.count == 0 {
                    crowd.remove(owner);
                    if crowd.by_owner.is_empty() {
                        *self = Self::None;
                    }
                }
                Some(result)
            }
            _ => None,
        }
    }

    /// Adds an owner that has no hold yet.
    pub fn insert(&mut self, owner: Owner, hold: Hold) {
        match self {
            Self::None => *self = Self::One(owner, hold),
            Self::Many(crowd) => Arc::make_mut(crowd).insert(owner, hold),
            Self::One(..) => {
                if let Self::One(first, its_hold) = mem::replace(self, Self::Many(Arc::default())) {
                    self.insert(first, its_hold);
                }
                self.insert(owner, hold);
            }
        }
    }

    /// The earliest and the latest deadline.
    #[inline]
    pub fn deadlines(&self) -> Option<(Millis, Millis)> {
        match self {
            Self::None => None,
            Self::One(_, hold) => Some((hold.deadline, hold.deadline)),
            Self::Many(crowd) => Some((crowd.by_deadline.first()?.0, crowd.by_deadline.last()?.0)),
        }
    }

    /// Removes the holds whose deadline is before `now`, and counts them.
    pub fn lapse(&mut self, now: Millis) -> usize {
        let before = self.len();
        if self.deadlines().is_some_and(|(_, latest)| latest < now) {
            *self = Self::None;
        } else if let Self::Many(crowd) = self {
            let crowd = Arc::make_mut(crowd);
            while let Some((_, owner)) = crowd.by_deadline.first().filter(|first| first.0 < now) {
                crowd.remove(&owner.clone());
            }
        }
        before - self.len()
    }

    /// Every holder, in the order of the owners' bytes.
    pub fn iter(&self) -> impl Iterator<Item = (&Owner, &Hold)> {
        let (one, many) = match self {
            Self::None => (None, None),
            Self::One(owner, hold) => (Some((owner, hold)), None),
            Self::Many(crowd) => (None, Some(&crowd.by_owner)),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    /// An estimate of the memory held outside `self`, for trees that are two thirds full.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::None => 0,
            Self::One(owner, _) => spilled_bytes(owner),
            Self::Many(crowd) => {
                let entry = size_of::<(Owner, Hold)>() + size_of::<(Millis, Owner)>();
                size_of::<Crowd>() + self.len() * entry * 3 / 2 + 2 * crowd.owner_bytes
            }
        }
    }
}
