//! Reads a key as a [`State`], and writes one back as a plain string, an entry or nothing.

use std::ffi::CStr;

use super::again;
use super::entry::Entry;
use super::format::{APPLY, with_change};
use super::state::{Held, NEVER, State};
use crate::host::key::{Class, Found};
use crate::host::{Ctx, Global, Key, KeyMut, Millis, OwnedStr, PlaceRef, Str};

pub type Events = &'static [(Class, &'static CStr)];

/// As SET with a TTL reports it, whichever form the value takes.
pub const VALUE_SET: Events = &[(Class::String, c"set"), (Class::Generic, c"expire")];
pub const EXPIRE: Events = &[(Class::Generic, c"expire")];
pub const DELETED: Events = &[(Class::Generic, c"del")];
pub const INVALIDATED: Events = &[(Class::Generic, c"cache.invalidate")];
/// A lease, a null or a back-off.
pub const ENTRY_CHANGED: Events = &[(Class::Module, c"cache.entry")];

/// The state now, which for a key of another type is empty.
#[inline(always)]
pub fn read(ctx: &Ctx, key: &Key<'_>) -> State {
    let mut state = State::default();
    read_into(ctx, key, &mut state);
    state
}

/// Fills in an empty state. False for a key of another type. A plain string is fresh for as long as
/// it is there; its TTL is not read.
#[inline(always)]
pub fn read_into(ctx: &Ctx, key: &Key<'_>, state: &mut State) -> bool {
    match key.find::<Entry>() {
        Found::Other => return false,
        Found::Nothing => {}
        Found::String => {
            state.held = Held::Value {
                fresh_until: NEVER,
                until: NEVER,
            }
        }
        Found::Own(entry) => {
            *state = entry.state();
            if state.held != Held::Nothing {
                obey_ttl(key, state);
            }
            state.advance(ctx.now());
        }
    }
    true
}

/// Keeps a later write from undoing an EXPIRE that has shortened the key's life.
pub fn obey_ttl(key: &Key<'_>, state: &mut State) {
    state.held = state
        .held
        .ending_by(key.expires_at().unwrap_or(NEVER).min(NEVER));
}

/// The bytes of a string or of an entry, fresh or not.
pub fn value<'k>(key: &'k Key<'_>) -> &'k [u8] {
    match key.find::<Entry>() {
        Found::Own(entry) => entry.value(),
        _ => key.string().unwrap_or_default(),
    }
}

/// Stores and replicates the state. Without `value`, a state that holds one keeps the key's bytes.
#[inline]
pub fn write(
    ctx: &Ctx,
    mut key: KeyMut<'_>,
    state: &State,
    value: Option<Str<'_>>,
    events: Events,
) {
    let (name, expires_at) = (key.name(), state.expires_at());
    if expires_at <= ctx.now() {
        return delete(ctx, key);
    }
    let plain = state.held
        == Held::Value {
            fresh_until: expires_at,
            until: expires_at,
        }
        && state.marks.is_empty();
    match value {
        Some(value) if plain => {
            static PXAT: Global<Option<OwnedStr>> = Global::new(|| None);
            let mut pxat = PXAT.get(ctx);
            let pxat = pxat.get_or_insert_with(|| OwnedStr::new(ctx, b"PXAT"));
            key.set_string(value, expires_at);
            let deadline = OwnedStr::integer(ctx, expires_at);
            ctx.replicate(c"SET", &[name, value, pxat.as_str(), deadline.as_str()]);
        }
        _ => {
            let change = with_change(state, true, |change| OwnedStr::new(ctx, change));
            put(ctx, &mut key, state, value, Some(expires_at));
            match value {
                Some(value) => ctx.replicate(APPLY, &[name, change.as_str(), value]),
                None => ctx.replicate(APPLY, &[name, change.as_str()]),
            }
        }
    }
    key.commit(events);
}

pub fn delete(ctx: &Ctx, mut key: KeyMut<'_>) {
    if key.exists() {
        key.delete();
        ctx.replicate(c"DEL", &[key.name()]);
        key.commit(DELETED);
    }
}

/// Makes the key an entry, on the primary and on its replicas alike.
#[inline(always)]
pub fn put(
    ctx: &Ctx,
    key: &mut KeyMut<'_>,
    state: &State,
    value: Option<Str<'_>>,
    expires_at: Option<Millis>,
) {
    again::watch(ctx, state, || PlaceRef::new(ctx, key.name()));
    let (name, value) = (key.name().bytes(), value.map(Str::bytes));
    if let Some(entry) = key.value_mut::<Entry>() {
        let mut successor = entry.set(state, value);
        successor.as_deref_mut().unwrap_or(entry).set_name(name);
        if let Some(successor) = successor {
            key.swap_value(successor);
        }
    } else {
        let value = value.or_else(|| key.string());
        let mut entry = Entry::of(state, value.unwrap_or_default());
        entry.set_name(name);
        key.set_value(entry);
    }
    key.expire_at(expires_at);
}
