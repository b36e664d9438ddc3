//! Open keys. Only one is open at a time, so nothing else can free the value that it lends.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use redis_module::raw;

use super::types::Stored;
use super::{Ctx, Millis, OK, Str};

const NO_VALUE: (*mut c_void, *mut raw::RedisModuleType) = (null_mut(), null_mut());

static OPEN: AtomicBool = AtomicBool::new(false);

#[inline]
pub(super) fn assert_none_open() {
    assert!(!OPEN.load(Relaxed), "a key is still open");
}

/// What stands at a key, for a family whose own type is `T`.
pub enum Found<'k, T: ?Sized> {
    Nothing,
    String,
    Own(&'k T),
    Other,
}

/// The class of a keyspace event: `g`, `$` or `d` in `notify-keyspace-events`.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Class {
    Generic = raw::REDISMODULE_NOTIFY_GENERIC,
    String = raw::REDISMODULE_NOTIFY_STRING,
    Module = raw::REDISMODULE_NOTIFY_MODULE,
}

/// A key open for reading.
pub struct Key<'c> {
    ctx: &'c Ctx,
    name: Str<'c>,
    /// Null for a missing key that is open for reading.
    raw: *mut raw::RedisModuleKey,
    /// What stands at the key. The writers keep this and `value` current.
    kind: isize,
    /// A module's value and its type. Otherwise null.
    value: (*mut c_void, *mut raw::RedisModuleType),
}

/// A key open for writing. WATCH, tracking and subscribers hear nothing until [`KeyMut::commit`].
pub struct KeyMut<'c>(Key<'c>);

impl Ctx {
    #[inline(always)]
    fn open<'c>(&'c self, name: Str<'c>, mode: u32) -> Key<'c> {
        assert_none_open();
        // SAFETY: the context and the name are live, and no value is borrowed. Each reader is given
        // a key that is open and of its kind.
        let (raw, kind, value) = unsafe {
            let raw = api!(RedisModule_OpenKey(self.raw, name.raw(), mode as c_int));
            let kind = if raw.is_null() {
                raw::REDISMODULE_KEYTYPE_EMPTY
            } else {
                api!(RedisModule_KeyType(raw)) as isize
            };
            let value = if kind == raw::REDISMODULE_KEYTYPE_MODULE {
                (
                    api!(RedisModule_ModuleTypeGetValue(raw)),
                    api!(RedisModule_ModuleTypeGetType(raw)),
                )
            } else {
                NO_VALUE
            };
            (raw, kind, value)
        };
        OPEN.store(true, Relaxed);
        Key {
            ctx: self,
            name,
            raw,
            kind,
            value,
        }
    }

    /// Opens a key as a client's read would: it counts as a use, and as a hit or a miss.
    #[inline]
    pub fn read<'c>(&'c self, name: Str<'c>) -> Key<'c> {
        self.open(name, raw::REDISMODULE_READ)
    }

    /// Opens a key without counting a use. Redis 7.0 still counts the hit or miss.
    pub fn peek<'c>(&'c self, name: Str<'c>) -> Key<'c> {
        let quiet = raw::REDISMODULE_OPEN_KEY_NOTOUCH
            | raw::REDISMODULE_OPEN_KEY_NONOTIFY
            | raw::REDISMODULE_OPEN_KEY_NOSTATS;
        self.open(name, raw::REDISMODULE_READ | quiet)
    }

    /// A command may write only the keys that it names; other keys are written from the timer.
    #[inline]
    pub fn write<'c>(&'c self, name: Str<'c>) -> KeyMut<'c> {
        KeyMut(self.open(name, raw::REDISMODULE_READ | raw::REDISMODULE_WRITE))
    }
}

impl<'c> Key<'c> {
    pub fn name(&self) -> Str<'c> {
        self.name
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.kind != raw::REDISMODULE_KEYTYPE_EMPTY
    }

    #[inline]
    fn pointer<T: Stored + ?Sized>(&self) -> Option<*mut T> {
        let (value, kind) = self.value;
        // SAFETY: a value of the type is a live `T`.
        (!value.is_null() && kind == T::kind().raw()).then(|| unsafe { T::widen(value) })
    }

    #[inline]
    pub fn find<T: Stored + ?Sized>(&self) -> Found<'_, T> {
        match self.kind {
            raw::REDISMODULE_KEYTYPE_EMPTY => Found::Nothing,
            raw::REDISMODULE_KEYTYPE_STRING => Found::String,
            // SAFETY: a value of the type is a `T`, and changing it takes `&mut self`.
            _ => (self.pointer::<T>()).map_or(Found::Other, |value| Found::Own(unsafe { &*value })),
        }
    }

    /// The bytes of a plain string.
    #[inline]
    pub fn string(&self) -> Option<&[u8]> {
        let mut len = 0;
        // SAFETY: the key is open and holds a string. The first call may re-encode it, later ones
        // return the same bytes, and changing them takes `&mut self`.
        (self.kind == raw::REDISMODULE_KEYTYPE_STRING).then(|| unsafe {
            let mode = raw::REDISMODULE_READ as c_int;
            let start = api!(RedisModule_StringDMA(self.raw, &mut len, mode));
            std::slice::from_raw_parts(start.cast(), len)
        })
    }

    /// When the key expires, if it exists and has a TTL.
    #[inline]
    pub fn expires_at(&self) -> Option<Millis> {
        // SAFETY: the key is open.
        let read = || unsafe { api!(RedisModule_GetAbsExpire(self.raw)) };
        self.exists().then(read).filter(|&at| at >= 0)
    }
}

impl Drop for Key<'_> {
    #[inline]
    fn drop(&mut self) {
        OPEN.store(false, Relaxed);
        if !self.raw.is_null() {
            // SAFETY: the key is open, and is closed only here.
            unsafe { api!(RedisModule_CloseKey(self.raw)) }
        }
    }
}

impl<'c> Deref for KeyMut<'c> {
    type Target = Key<'c>;

    fn deref(&self) -> &Key<'c> {
        &self.0
    }
}

impl KeyMut<'_> {
    #[inline]
    pub fn value_mut<T: Stored + ?Sized>(&mut self) -> Option<&mut T> {
        // SAFETY: a value of the type is a `T`, and `&mut self` is the only way to it.
        self.pointer::<T>().map(|value| unsafe { &mut *value })
    }

    /// Replaces whatever stands at the key.
    #[inline]
    pub fn set_string(&mut self, value: Str<'_>, expires_at: Millis) {
        let bytes = value.bytes();
        if let Some(room) = self.string_resized(bytes.len()) {
            room.copy_from_slice(bytes);
        } else {
            // SAFETY: the key is open for writing, and the server takes a reference of its own.
            self.replace(|key| unsafe { api!(RedisModule_StringSet(key, value.raw())) });
            self.0.kind = raw::REDISMODULE_KEYTYPE_STRING;
        }
        self.expire_at(Some(expires_at));
    }

    /// Gives the key's string this length, if writing over it costs less than the server's removing
    /// and adding the key.
    #[inline]
    fn string_resized(&mut self, len: usize) -> Option<&mut [u8]> {
        /// The longest for which that holds, if it can stay in its allocation.
        const COPIED: usize = 4096;
        /// The longest if it may have to move.
        const REFITTED: usize = 1024;
        if self.kind != raw::REDISMODULE_KEYTYPE_STRING || len > COPIED {
            return None;
        }
        // SAFETY: the key is open for writing and holds a string, and `&mut self` ends all borrows
        // of it. Writing access unshares it, so nothing else has these bytes.
        unsafe {
            let resize = |len| assert_eq!(api!(RedisModule_StringTruncate(self.raw, len)), OK);
            match api!(RedisModule_ValueLength(self.raw)) {
                old if old == len => {}
                old if (len..=len + len / 16).contains(&old) => resize(len),
                old if old.max(len) > REFITTED => return None,
                // The server doubles a string that outgrows its allocation, and refits one only if
                // it is cut to less than half of it. A step too far and one back leave it tight.
                old => {
                    resize(if old < len { len + 1 } else { 2 * len + 1 });
                    resize(len);
                }
            }
            let mode = raw::REDISMODULE_WRITE as c_int;
            let start = api!(RedisModule_StringDMA(self.raw, &mut 0, mode));
            Some(std::slice::from_raw_parts_mut(start.cast(), len))
        }
    }

    /// Replaces whatever stands at the key, and its TTL.
    #[inline]
    pub fn set_value<T: Stored + ?Sized>(&mut self, value: Box<T>) {
        let value = Box::into_raw(value).cast();
        // SAFETY: the key is open for writing; the server gives the box to the type's `free`.
        self.replace(|key| unsafe {
            api!(RedisModule_ModuleTypeSetValue(key, T::kind().raw(), value))
        });
        self.0.kind = raw::REDISMODULE_KEYTYPE_MODULE;
        self.0.value = (value, T::kind().raw());
    }

    /// Puts another `T` in the place of the key's own, and leaves the key as it is.
    #[inline]
    pub fn swap_value<T: Stored + ?Sized>(&mut self, value: Box<T>) {
        let (old, kind) = (
            self.pointer::<T>().expect("the key holds one"),
            self.value.1,
        );
        let value = Box::into_raw(value).cast();
        // SAFETY: the key is open for writing. The server takes the new box and forgets the old one,
        // of which `&mut self` ends all borrows.
        unsafe {
            let swap = api!(RedisModule_ModuleTypeReplaceValue(
                self.raw,
                kind,
                value,
                null_mut()
            ));
            assert_eq!(swap, OK);
            self.0.value.0 = value;
            drop(Box::from_raw(old));
        }
    }

    /// Keeps the LFU counter, as SET does. The API's setters reset it, which would make the hottest
    /// key the first to be evicted.
    #[inline]
    fn replace(&mut self, set: impl FnOnce(*mut raw::RedisModuleKey) -> c_int) {
        let mut frequency = -1;
        if self.exists() {
            // SAFETY: the key is open.
            unsafe { api!(RedisModule_GetLFU(self.raw, &mut frequency)) };
        }
        self.0.value = NO_VALUE;
        assert_eq!(set(self.raw), OK);
        if frequency >= 0 {
            // SAFETY: the key is open.
            unsafe { api!(RedisModule_SetLFU(self.raw, frequency)) };
        }
    }

    /// Sets or removes the TTL of a key that exists. A time in the past deletes nothing yet.
    #[inline]
    pub fn expire_at(&mut self, at: Option<Millis>) {
        // SAFETY: the key is open for writing.
        unsafe {
            api!(RedisModule_SetAbsExpire(
                self.raw,
                at.map_or(-1, |at| at.max(0))
            ))
        };
    }

    /// Deletes the key as DEL does, lazily if the server is set up so.
    #[inline]
    pub fn delete(&mut self) {
        // SAFETY: the key is open for writing, and `&mut self` ends all borrows of its value.
        unsafe { api!(RedisModule_DeleteKey(self.raw)) };
        (self.0.kind, self.0.value) = (raw::REDISMODULE_KEYTYPE_EMPTY, NO_VALUE);
    }

    /// Closes a key that has changed, and tells WATCH, client tracking and subscribers.
    #[inline]
    pub fn commit(self, events: &[(Class, &CStr)]) {
        let (ctx, name) = (self.ctx.raw, self.name.raw());
        drop(self);
        // SAFETY: the context and the name are live, and no value is borrowed if a subscriber writes.
        unsafe {
            api!(RedisModule_SignalModifiedKey(ctx, name));
            for &(class, event) in events {
                api!(RedisModule_NotifyKeyspaceEvent(
                    ctx,
                    class as c_int,
                    event.as_ptr(),
                    name
                ));
            }
        }
    }
}
