//! The entry: what stands at a key that needs more than a plain string, as it lies in memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::names::Name;
use super::state::{Held, Loads, Marks, State};
use crate::host::Millis;
use crate::host::tailed::{Tail, Tailed};

static NULLS: AtomicU64 = AtomicU64::new(0);

/// In `fresh_until`, for what is no value.
const NULL: Millis = -1;
const NOTHING: Millis = -2;
/// Less a deadline, for a miss's first lease and nothing else. Its generation is then in `until`.
const LEASED: Millis = -3;

/// A value up to this long is the entry's tail. Past 256 bytes in all, the allocator's sizes lie so
/// far apart that one allocation can take much more than two.
const SHORT: usize = 256 - Entry::FIXED;

/// A [`State`] and a value, packed. The common cases need no [`Marks`]: a value with a stale window
/// and a null, which come by the million, and a miss that is being loaded.
pub type Entry = Tailed<Head, Body>;

#[repr(C, packed)]
pub struct Head {
    fresh_until: Millis,
    until: Millis,
    name: Name,
}

pub enum Body {
    Long(Box<[u8]>),
    Marked(Box<(Box<[u8]>, Marks)>),
}

// One of the allocator's sizes. The next would pass the 80 bytes that an entry may add to a string.
const _: () = assert!(Entry::FIXED + size_of::<Body>() <= 40);

/// The number of cached nulls on this node.
pub fn nulls() -> u64 {
    NULLS.load(Relaxed)
}

impl Head {
    /// Without a name. Also gives the marks, unless the head says all that there is to say.
    #[inline(always)]
    fn of(State { held, marks }: &State) -> (Self, Option<&Marks>) {
        let mut packed = marks.is_empty();
        let (fresh_until, until) = match (*held, marks) {
            (Held::Value { fresh_until, until }, _) => (fresh_until, until),
            (Held::Null { until }, _) => {
                NULLS.fetch_add(1, Relaxed);
                (NULL, until)
            }
            (
                Held::Nothing,
                &Marks {
                    loads:
                        Some(Loads {
                            generation,
                            latest: 1,
                            live_until: Some(deadline),
                            lapsed: None,
                        }),
                    backoff_until: None,
                    version: None,
                    ref again,
                },
            ) if again.is_empty() => {
                packed = true;
                (LEASED - deadline, generation as Millis)
            }
            (Held::Nothing, _) => (NOTHING, 0),
        };
        let head = Self {
            fresh_until,
            until,
            name: Name::NONE,
        };
        (head, (!packed).then_some(marks))
    }
}

impl Drop for Head {
    #[inline]
    fn drop(&mut self) {
        if self.fresh_until == NULL {
            NULLS.fetch_sub(1, Relaxed);
        }
    }
}

impl Body {
    #[inline(never)]
    fn of(value: Box<[u8]>, marks: Option<&Marks>) -> Self {
        match marks {
            None => Self::Long(value),
            Some(marks) => Self::Marked(Box::new((value, marks.clone()))),
        }
    }

    /// Without `new`, the value's bytes stay where they are.
    #[inline(never)]
    fn set(&mut self, new: Option<&[u8]>, marks: Option<&Marks>) {
        let value = match self {
            Self::Long(value) => value,
            Self::Marked(marked) => &mut marked.0,
        };
        match new {
            Some(new) if new.len() == value.len() => value.copy_from_slice(new),
            Some(new) => *value = new.into(),
            None => {}
        }
        let value = std::mem::take(value);
        match (self, marks) {
            (Self::Marked(marked), Some(marks)) => **marked = (value, marks.clone()),
            (body, _) => *body = Self::of(value, marks),
        }
    }
}

impl Entry {
    /// Plain GET does not find it until [`Entry::set_name`].
    #[inline(always)]
    pub fn of(state: &State, value: &[u8]) -> Box<Self> {
        let (head, marks) = Head::of(state);
        Self::with(head, marks, if state.held.is_value() { value } else { &[] })
    }

    #[inline(always)]
    fn with(head: Head, marks: Option<&Marks>, value: &[u8]) -> Box<Self> {
        match marks {
            None if value.len() <= SHORT => Self::new(head, Tail::Bytes(value)),
            _ => Self::new(head, Tail::StandIn(Body::of(value.into(), marks))),
        }
    }

    /// Changes the entry, or gives the one that must take its place. Without `new`, a state that
    /// holds a value keeps the bytes that are here.
    #[must_use]
    pub fn set(&mut self, state: &State, new: Option<&[u8]>) -> Option<Box<Self>> {
        let (mut head, marks) = Head::of(state);
        std::mem::swap(&mut head.name, &mut self.head.name);
        let new = if state.held.is_value() {
            new
        } else {
            Some(&[][..])
        };
        let len = new.unwrap_or(self.value()).len();
        let short = marks.is_none() && len <= SHORT;
        match (self.tail_mut(), new) {
            (Tail::Bytes(_), None) if short => {}
            (Tail::Bytes(old), Some(new)) if short && old.len() == len => old.copy_from_slice(new),
            (Tail::StandIn(body), _) if !short => body.set(new, marks),
            _ => return Some(Self::with(head, marks, new.unwrap_or(self.value()))),
        }
        self.head = head;
        None
    }

    /// Lets plain GET find the entry under this name.
    #[inline]
    pub fn set_name(&mut self, name: &[u8]) {
        let brief = self.head.fresh_until < NULL;
        self.head.name.set(name, brief);
    }

    /// Empty unless the state holds a value.
    #[inline]
    pub fn value(&self) -> &[u8] {
        match self.tail() {
            Tail::Bytes(value) => value,
            Tail::StandIn(Body::Long(value)) => value,
            Tail::StandIn(Body::Marked(marked)) => &marked.0,
        }
    }

    #[inline]
    fn marks(&self) -> Option<&Marks> {
        match self.tail() {
            Tail::StandIn(Body::Marked(marked)) => Some(&marked.1),
            _ => None,
        }
    }

    #[inline]
    fn held(&self) -> Held {
        match (self.head.fresh_until, self.head.until) {
            (..NULL, _) => Held::Nothing,
            (NULL, until) => Held::Null { until },
            (fresh_until, until) => Held::Value { fresh_until, until },
        }
    }

    /// What a reader finds now.
    #[inline]
    pub fn held_at(&self, now: Millis) -> Held {
        self.held().at(self.marks(), now)
    }

    #[inline(always)]
    pub fn state(&self) -> State {
        let Head {
            fresh_until, until, ..
        } = self.head;
        let first_lease = || Loads {
            generation: until as u64,
            latest: 1,
            live_until: Some(LEASED - fresh_until),
            lapsed: None,
        };
        let marks = self.marks().cloned().unwrap_or_else(|| Marks {
            loads: (fresh_until <= LEASED).then(first_lease),
            ..Marks::default()
        });
        let held = self.held();
        State { held, marks }
    }

    pub fn bytes_in_use(&self) -> usize {
        let apart = match self.tail() {
            Tail::Bytes(_) => 0,
            Tail::StandIn(Body::Long(value)) => value.len(),
            Tail::StandIn(Body::Marked(marked)) => {
                size_of_val(&**marked) + marked.0.len() + size_of_val(&*marked.1.again)
            }
        };
        size_of_val(self) + apart
    }
}
