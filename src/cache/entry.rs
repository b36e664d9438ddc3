//! The entry: the module type that stands at a key that needs more than a plain string.
//!
//! Format 1 is two strings: the [`State`] in bincode, then the value's bytes. CACHE.APPLY carries the
//! format's number, the state, and whether the key has a TTL.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::names::Name;
use super::state::{Held, Loads, Marks, State};
use crate::host::call::Word;
use crate::host::codec::{self, Corrupt};
use crate::host::types::{Aof, Kind, Loader, Saver, Stored};
use crate::host::{Ctx, Millis, PlaceRef, Str};

pub const APPLY: &CStr = c"CACHE.APPLY";

static KIND: Kind<Entry> = Kind::unregistered();
static NULLS: AtomicU64 = AtomicU64::new(0);

/// In `fresh_until`, for what is no value.
const NULL: Millis = -1;
const NOTHING: Millis = -2;
/// Less a deadline, for a miss's first lease and nothing else. Its generation is then in `until`.
const LEASED: Millis = -3;

/// A [`State`] and a value, packed. The common cases need no [`Marks`]: a value with a stale window
/// and a null, which come by the million, and a miss that is being loaded.
pub struct Entry {
    body: Body,
    fresh_until: Millis,
    until: Millis,
    name: Name,
}

enum Body {
    Value(Box<[u8]>),
    Marked(Box<(Box<[u8]>, Marks)>),
}

// One of the allocator's sizes. The next would pass the 80 bytes that an entry may add to a string.
const _: () = assert!(size_of::<Entry>() <= 40);

#[inline]
fn first_lease(generation: u64, deadline: Millis) -> Marks {
    let loads = Loads {
        generation,
        latest: 1,
        live_until: Some(deadline),
        lapsed: None,
    };
    Marks {
        loads: Some(loads),
        ..Marks::default()
    }
}

/// The number of cached nulls on this node.
pub fn nulls() -> u64 {
    NULLS.load(Relaxed)
}

impl Entry {
    #[inline]
    pub fn new(name: &[u8], state: &State, value: &[u8]) -> Self {
        let mut entry = Self {
            body: Body::Value(Box::default()),
            fresh_until: NOTHING,
            until: 0,
            name: Name::index(name),
        };
        entry.set(state, Some(value));
        entry
    }

    /// Empty unless the state holds a value.
    #[inline]
    pub fn value(&self) -> &[u8] {
        match &self.body {
            Body::Value(value) => value,
            Body::Marked(marked) => &marked.0,
        }
    }

    #[inline]
    fn marks(&self) -> Option<&Marks> {
        match &self.body {
            Body::Value(_) => None,
            Body::Marked(marked) => Some(&marked.1),
        }
    }

    #[inline]
    fn held(&self) -> Held {
        match (self.fresh_until, self.until) {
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
        let marks = match self.marks() {
            Some(marks) => marks.clone(),
            None if self.fresh_until <= LEASED => {
                first_lease(self.until as u64, LEASED - self.fresh_until)
            }
            None => Marks::default(),
        };
        let held = self.held();
        State { held, marks }
    }

    /// Without `new`, a state that holds a value keeps the bytes that are here.
    pub fn set(&mut self, State { held, marks }: &State, new: Option<&[u8]>) {
        self.uncount_null();
        let value = match &mut self.body {
            Body::Value(value) => value,
            Body::Marked(marked) => &mut marked.0,
        };
        match new {
            _ if !held.is_value() => *value = Box::default(),
            Some(new) if new.len() == value.len() => value.copy_from_slice(new),
            Some(new) => *value = new.into(),
            None => {}
        }
        let (value, mut packed) = (std::mem::take(value), marks.is_empty());
        (self.fresh_until, self.until) = match (*held, marks.loads) {
            (Held::Value { fresh_until, until }, _) => (fresh_until, until),
            (Held::Null { until }, _) => {
                NULLS.fetch_add(1, Relaxed);
                (NULL, until)
            }
            (
                Held::Nothing,
                Some(Loads {
                    generation,
                    live_until: Some(deadline),
                    ..
                }),
            ) if *marks == first_lease(generation, deadline) => {
                packed = true;
                (LEASED - deadline, generation as Millis)
            }
            (Held::Nothing, _) => (NOTHING, 0),
        };
        match &mut self.body {
            body if packed => *body = Body::Value(value),
            Body::Marked(marked) => **marked = (value, marks.clone()),
            body => *body = Body::Marked(Box::new((value, marks.clone()))),
        }
    }

    /// Lets plain GET find the entry under this name.
    pub fn set_name(&mut self, name: &[u8]) {
        if !self.name.is(name) {
            self.name = Name::index(name);
        }
    }

    fn uncount_null(&self) {
        if self.fresh_until == NULL {
            NULLS.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.uncount_null();
    }
}

/// Lends the `change` argument of CACHE.APPLY.
#[inline(always)]
pub fn with_change<R>(state: &State, set_ttl: bool, lend: impl FnOnce(&[u8]) -> R) -> R {
    let mut bytes = [0; 256];
    let len = codec::encode_in(&(Entry::VERSION, set_ttl, state), &mut bytes);
    lend(&bytes[..len])
}

pub fn encode_change(state: &State, set_ttl: bool) -> Vec<u8> {
    with_change(state, set_ttl, <[u8]>::to_vec)
}

pub fn decode_change(bytes: &[u8]) -> Result<(State, bool), Corrupt> {
    match codec::decode_prefix(bytes)? {
        ((Entry::VERSION, set_ttl), state) => Ok((decode_state(state)?, set_ttl)),
        _ => Err(Corrupt),
    }
}

pub fn decode_state(bytes: &[u8]) -> Result<State, Corrupt> {
    Some(codec::decode(bytes)?)
        .filter(State::is_sound)
        .ok_or(Corrupt)
}

impl Stored for Entry {
    const NAME: &'static CStr = c"cg-entry1";
    const VERSION: i32 = 1;

    fn kind() -> &'static Kind<Self> {
        &KIND
    }

    fn save(&self, out: &mut Saver) {
        out.bytes(&codec::encode(&self.state()));
        out.bytes(self.value());
    }

    fn load(input: &mut Loader, _version: i32) -> Result<Self, Corrupt> {
        let (state, value) = (decode_state(&input.bytes()?)?, input.bytes()?);
        Ok(Self::new(b"", &state, &value))
    }

    fn rewrite(&self, key: Str<'_>, aof: &mut Aof) {
        let change = encode_change(&self.state(), false);
        aof.emit(
            APPLY,
            &[
                Word::Str(key),
                Word::Bytes(&change),
                Word::Bytes(self.value()),
            ],
        );
    }

    fn digest(&self, add: &mut dyn FnMut(&[u8])) {
        add(&codec::encode(&self.state()));
        add(self.value());
    }

    fn memory(&self) -> usize {
        let marked = size_of::<(Box<[u8]>, Marks)>();
        let marks = self
            .marks()
            .map(|marks| marked + size_of_val(&*marks.again));
        size_of::<Self>() + self.value().len() + marks.unwrap_or(0)
    }

    /// A copy takes no lease along: its token is bound to the source, and nobody would end it.
    fn copy(&self) -> Option<Self> {
        let mut state = self.state();
        state.marks.loads = None;
        Some(Self::new(b"", &state, self.value()))
    }

    fn arriving(&mut self, _: &Ctx, place: PlaceRef<'_>) {
        self.set_name(place.name);
    }
}
