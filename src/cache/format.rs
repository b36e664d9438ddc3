//! The entry as a module type, and as CACHE.APPLY carries it.
//!
//! Format 1 is two strings: the [`State`] in bincode, then the value's bytes. CACHE.APPLY carries the
//! format's number, the state, and whether the key has a TTL.

use std::ffi::CStr;

use super::again;
use super::entry::Entry;
use super::state::State;
use crate::host::call::Word;
use crate::host::codec::{self, Corrupt};
use crate::host::types::{Aof, Kind, Loader, Saver, Stored};
use crate::host::{Ctx, PlaceRef, Str};

pub const APPLY: &CStr = c"CACHE.APPLY";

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
        static KIND: Kind<Entry> = Kind::unregistered();
        &KIND
    }

    fn save(&self, out: &mut Saver) {
        out.bytes(&codec::encode(&self.state()));
        out.bytes(self.value());
    }

    fn load(input: &mut Loader, _version: i32) -> Result<Box<Self>, Corrupt> {
        let (state, value) = (decode_state(&input.bytes()?)?, input.bytes()?);
        Ok(Self::of(&state, &value))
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
        self.bytes_in_use()
    }

    /// A copy takes no lease along: its token is bound to the source, and nobody would end it.
    fn copy(&self) -> Option<Box<Self>> {
        let mut state = self.state();
        state.marks.loads = None;
        Some(Self::of(&state, self.value()))
    }

    fn arriving(&mut self, ctx: &Ctx, place: PlaceRef<'_>) {
        again::watch(ctx, &self.state(), || place);
        self.set_name(place.name);
    }
}
