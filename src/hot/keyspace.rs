//! The keys as the protocol sees them: those of the server, or of the simulation.

use super::MAX_VALUE_BYTES;
use super::wire;
use crate::cache;
use crate::host::call::{Mode, Word};
use crate::host::{Ctx, Millis, OwnedStr, Place};

/// A value, and until when it is fresh on the wall clock.
pub type Fresh<'a> = (&'a [u8], Option<Millis>);

/// What stands at the name of a copy.
pub enum Standing {
    /// This node does not answer for the name just now.
    Elsewhere,
    Nothing,
    String,
    OtherType,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Write<'a> {
    Set(&'a [u8], Millis),
    ExpireAt(Millis),
    Delete,
}

pub trait Keyspace {
    /// Shows `look` the value that may be copied: a fresh one, of a key that this node serves.
    fn read_source(&mut self, key: &Place, look: impl FnMut(Option<Fresh>));
    fn standing(&mut self, db: i32, copy: &[u8]) -> Standing;
    fn digest(&mut self, db: i32, copy: &[u8]) -> Option<u128>;
    /// Whether a client's SET of this name would be refused for lack of memory.
    fn is_full(&mut self, db: i32, name: &[u8]) -> bool;
    /// Returns whether the write was made.
    fn write(&mut self, db: i32, copy: &[u8], write: Write) -> bool;
}

/// The server's keys. A command may use this on its own key; all else is for the gated timer.
pub struct ServerKeys<'a>(pub &'a Ctx);

impl ServerKeys<'_> {
    fn visit(&self, db: i32, name: &[u8]) -> OwnedStr {
        self.0.select(db);
        OwnedStr::new(self.0, name)
    }
}

impl Keyspace for ServerKeys<'_> {
    fn read_source(&mut self, key: &Place, mut look: impl FnMut(Option<Fresh>)) {
        let (ctx, name) = (self.0, key.visit(self.0));
        // TOUCH checks the slot. It also counts as a use: the source's readers have gone to its
        // copies, so it would soon be the first key to be evicted.
        let served = ctx
            .call(Mode::Local, c"TOUCH", &[Word::Str(name.as_str())])
            .is_ok();
        let shown = served
            && cache::with_fresh(ctx, name.as_str(), |value, fresh_until| {
                look((value.len() as i64 <= MAX_VALUE_BYTES.get()).then_some((value, fresh_until)));
            })
            .is_some();
        if !shown {
            look(None);
        }
    }

    fn standing(&mut self, db: i32, copy: &[u8]) -> Standing {
        let (ctx, name) = (self.0, OwnedStr::new(self.0, copy));
        if !ctx.try_select(db) || !ctx.serves(name.as_str()) {
            return Standing::Elsewhere;
        }
        let key = ctx.peek(name.as_str());
        match (key.exists(), key.string()) {
            (false, _) => Standing::Nothing,
            (true, Some(_)) => Standing::String,
            (true, None) => Standing::OtherType,
        }
    }

    fn digest(&mut self, db: i32, copy: &[u8]) -> Option<u128> {
        let name = self.visit(db, copy);
        self.0.peek(name.as_str()).string().map(wire::digest)
    }

    fn is_full(&mut self, db: i32, name: &[u8]) -> bool {
        self.0.memory_is_full(self.visit(db, name).as_str())
    }

    /// Calls a command, which unlike a direct write respects a slot that is being moved.
    fn write(&mut self, db: i32, copy: &[u8], write: Write) -> bool {
        let name = self.visit(db, copy);
        let name = Word::Str(name.as_str());
        let call = |command, words: &[Word]| self.0.call(Mode::Replicated, command, words);
        match write {
            Write::Set(value, until) => call(
                c"SET",
                &[
                    name,
                    Word::Bytes(value),
                    Word::Bytes(b"PXAT"),
                    Word::Int(until),
                ],
            ),
            Write::ExpireAt(until) => call(c"PEXPIREAT", &[name, Word::Int(until)]),
            Write::Delete => call(c"DEL", &[name]),
        }
        .is_ok_and(|reply| !reply.is_error())
    }
}
