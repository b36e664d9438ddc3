//! The entry: the module type that stands at a key that needs more than a plain string.
//!
//! Format 1 is two strings: the [`State`] in bincode, then the value's bytes. CACHE.APPLY carries the
//! format's number, the state, and whether the key has a TTL.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;

use super::names::Name;
use super::state::{Held, Marks, State};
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

/// A [`State`] and a value, packed: a value with a stale window is the common case, by the million.
pub struct Entry {
    pub value: Box<[u8]>,
    fresh_until: Millis,
    until: Millis,
    marks: Option<Box<Marks>>,
    name: Name,
}

/// The number of cached nulls on this node.
pub fn nulls() -> u64 {
    NULLS.load(Relaxed)
}

impl Entry {
    pub fn new(name: &[u8], state: State, value: Box<[u8]>) -> Self {
        let mut entry = Self {
            value,
            fresh_until: NOTHING,
            until: 0,
            marks: None,
            name: Name::index(name),
        };
        entry.set_state(state);
        entry
    }

    #[inline]
    fn held(&self) -> Held {
        match (self.fresh_until, self.until) {
            (NOTHING, _) => Held::Nothing,
            (NULL, until) => Held::Null { until },
            (fresh_until, until) => Held::Value { fresh_until, until },
        }
    }

    /// What a reader finds now.
    #[inline]
    pub fn held_at(&self, now: Millis) -> Held {
        self.held().at(self.marks.as_deref(), now)
    }

    pub fn state(&self) -> State {
        State {
            held: self.held(),
            marks: self.marks.as_deref().cloned().unwrap_or_default(),
        }
    }

    pub fn set_state(&mut self, State { held, marks }: State) {
        self.uncount_null();
        self.until = held.until();
        self.fresh_until = match held {
            Held::Nothing => NOTHING,
            Held::Null { .. } => {
                NULLS.fetch_add(1, Relaxed);
                NULL
            }
            Held::Value { fresh_until, .. } => fresh_until,
        };
        if !held.is_value() {
            self.value = Box::default();
        }
        self.marks = (!marks.is_empty()).then(|| Box::new(marks));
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

/// The `change` argument of CACHE.APPLY.
#[inline]
pub fn encode_change(state: &State, set_ttl: bool) -> SmallVec<[u8; 256]> {
    let mut bytes = [0; _];
    let len = codec::encode_in(&(Entry::VERSION, set_ttl, state), &mut bytes);
    SmallVec::from_buf_and_len(bytes, len)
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
        out.bytes(&self.value);
    }

    fn load(input: &mut Loader, _version: i32) -> Result<Self, Corrupt> {
        let (state, value) = (decode_state(&input.bytes()?)?, input.bytes()?);
        Ok(Self::new(b"", state, (*value).into()))
    }

    fn rewrite(&self, key: Str<'_>, aof: &mut Aof) {
        let change = encode_change(&self.state(), false);
        aof.emit(
            APPLY,
            &[
                Word::Str(key),
                Word::Bytes(&change),
                Word::Bytes(&self.value),
            ],
        );
    }

    fn digest(&self, add: &mut dyn FnMut(&[u8])) {
        add(&codec::encode(&self.state()));
        add(&self.value);
    }

    fn memory(&self) -> usize {
        let marks = self
            .marks
            .as_ref()
            .map(|marks| size_of::<Marks>() + size_of_val(&*marks.again));
        size_of::<Self>() + self.value.len() + marks.unwrap_or(0)
    }

    /// A copy takes no lease along: its token is bound to the source, and nobody would end it.
    fn copy(&self) -> Option<Self> {
        let mut state = self.state();
        state.marks.loads = None;
        Some(Self::new(b"", state, self.value.clone()))
    }

    fn arriving(&mut self, _: &Ctx, place: PlaceRef<'_>) {
        self.set_name(place.name);
    }
}
