//! The command filter: a look at each command before the server looks it up.
//!
//! It runs for every command on the server, before authentication and without a database, and
//! inside MULTI when the command is queued. What it learns may only ever be a hint.

use std::ffi::c_int;

use redis_module::raw;

use super::command::conjure;
use super::{Ctx, OwnedStr, Str};

/// A command on its way in. The module's own calls are not shown.
pub struct Seen<'a> {
    raw: *mut raw::RedisModuleCommandFilterCtx,
    name: &'a [u8],
}

impl Seen<'_> {
    /// `name` is in lower case.
    #[inline(always)]
    pub fn is(&self, name: &str) -> bool {
        // With a constant name this is a few whole-word compares, and no branch for each letter.
        let differs =
            |(have, want): (&u8, u8)| (have | (u8::from(want.is_ascii_lowercase()) << 5)) ^ want;
        self.name.len() == name.len()
            && self
                .name
                .iter()
                .zip(name.bytes())
                .map(differs)
                .fold(0, |all, bits| all | bits)
                == 0
    }

    /// The word at this position, where the name is at 0.
    #[inline]
    pub fn word(&self, at: usize) -> Option<&[u8]> {
        // SAFETY: the filter is running; the server gives null past the end, and a word lives until
        // it is replaced, which takes `&mut self`.
        unsafe {
            let word = api!(RedisModule_CommandFilterArgGet(self.raw, at as c_int));
            (!word.is_null()).then(|| Str::from_raw(word).bytes())
        }
    }

    /// How many words the command has, its name included.
    #[inline]
    pub fn words(&self) -> usize {
        // SAFETY: the filter is running.
        unsafe { api!(RedisModule_CommandFilterArgsCount(self.raw)) as usize }
    }

    /// Adds a word at the end.
    pub fn append(&mut self, word: &str) {
        let word = std::mem::ManuallyDrop::new(OwnedStr::copy_of(word.as_bytes()));
        let (at, word) = (self.words() as c_int, word.as_str().raw());
        // SAFETY: the filter is running, and the server takes over the string.
        unsafe { api!(RedisModule_CommandFilterArgInsert(self.raw, at, word)) };
    }

    /// Has the server run another command with the same arguments.
    pub fn rename(&mut self, name: &'static str) {
        self.name = name.as_bytes();
        self.put(0, self.name);
    }

    /// Replaces an argument.
    pub fn replace(&mut self, at: usize, word: &[u8]) {
        assert!((1..self.words()).contains(&at));
        self.put(at, word);
    }

    fn put(&mut self, at: usize, word: &[u8]) {
        let word = std::mem::ManuallyDrop::new(OwnedStr::copy_of(word));
        // SAFETY: the filter is running, and the server takes over the string.
        unsafe {
            api!(RedisModule_CommandFilterArgReplace(
                self.raw,
                at as c_int,
                word.as_str().raw()
            ))
        };
    }
}

unsafe extern "C" fn on_command<F: Fn(&Ctx, &mut Seen<'_>) + Copy>(
    raw: *mut raw::RedisModuleCommandFilterCtx,
) {
    // SAFETY: the server holds its lock, every command has a name, and `register` was given an `F`.
    unsafe {
        let name = Str::from_raw(api!(RedisModule_CommandFilterArgGet(raw, 0))).bytes();
        Ctx::enter_detached(|ctx| conjure::<F>()(ctx, &mut Seen { raw, name }));
    }
}

pub(super) fn register<F: Fn(&Ctx, &mut Seen<'_>) + Copy>(ctx: &Ctx, _observe: F) {
    let flags = raw::REDISMODULE_CMDFILTER_NOSELF as c_int;
    // SAFETY: the module is loading.
    unsafe {
        api!(RedisModule_RegisterCommandFilter(
            ctx.raw,
            Some(on_command::<F>),
            flags
        ))
    };
}
