//! A lock as the value of a key.

use std::ffi::CStr;

use super::format::{self, Change};
use super::state::Lock;
use super::{FENCES, eviction, queues, stats};
use crate::host::call::Word;
use crate::host::codec::Corrupt;
use crate::host::key::Found;
use crate::host::types::{Aof, Kind, Loader, Saver, Stored};
use crate::host::{Ctx, Error, Key, OwnedStr, PlaceRef, Result, Str};

pub const APPLY: &CStr = c"lock.apply";

/// What a lock command can find at its key.
pub enum Standing<'k> {
    Free,
    Held(&'k Lock),
    /// A string with a TTL, which is taken for a lock held through `SET NX PX`.
    External,
}

#[inline]
pub fn standing<'k>(key: &'k Key<'_>) -> Result<Standing<'k>> {
    match key.find() {
        Found::Nothing => Ok(Standing::Free),
        Found::Own(lock) => Ok(Standing::Held(lock)),
        Found::String if key.expires_at().is_some() => Ok(Standing::External),
        Found::String | Found::Other => Err(Error::wrong_type()),
    }
}

#[inline]
pub fn replicate(ctx: &Ctx, name: Str<'_>, change: Change<'_>) {
    let change = OwnedStr::new(ctx, &change.encode());
    ctx.replicate(APPLY, &[name, change.as_str()]);
}

impl Stored for Lock {
    const NAME: &'static CStr = c"cg-locked";
    const VERSION: i32 = format::VERSION as i32;
    const UNLINKED: Option<fn(&Self, &Ctx, PlaceRef<'_>)> = Some(unlinked);

    fn kind() -> &'static Kind<Self> {
        static KIND: Kind<Lock> = Kind::unregistered();
        &KIND
    }

    fn save(&self, out: &mut Saver) {
        out.bytes(&format::encode(self));
    }

    fn load(input: &mut Loader, _version: i32) -> std::result::Result<Box<Self>, Corrupt> {
        let lock = format::decode(&input.bytes()?)?;
        for (_, hold) in lock.holders.iter() {
            FENCES.observe(hold.fence);
        }
        Ok(lock.into())
    }

    fn rewrite(&self, key: Str<'_>, aof: &mut Aof) {
        for change in Change::all_of(self) {
            aof.emit(APPLY, &[Word::Str(key), Word::Bytes(&change.encode())]);
        }
    }

    fn digest(&self, add: &mut dyn FnMut(&[u8])) {
        add(&format::encode(self));
    }

    fn memory(&self) -> usize {
        size_of::<Self>() + self.holders.heap_bytes()
    }

    /// The copy has the same holders, but no connection has acquired it.
    fn copy(&self) -> Option<Box<Self>> {
        let mut copy = Self::default();
        Change::all_of(self).for_each(|change| change.apply(&mut copy));
        Some(copy.into())
    }

    fn arriving(&mut self, ctx: &Ctx, place: PlaceRef<'_>) {
        eviction::sweep_if_pinned(ctx, place, self);
    }

    fn free_effort(&self) -> usize {
        self.holders.len().max(1)
    }
}

fn unlinked(lock: &Lock, ctx: &Ctx, place: PlaceRef<'_>) {
    // Only a transaction empties a lock, and it serves the queue itself.
    let Some((_, latest)) = lock.holders.deadlines() else {
        return;
    };
    let held = latest >= ctx.now();
    if !held {
        stats::EXPIRED.add(lock.holders.len() as u64);
    }
    eviction::note_unlinked(ctx, place, held.then_some(lock));
    queues::wake(ctx, place);
}
