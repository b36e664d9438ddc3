//! Module types: values of the module's own, with versioned stored formats.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw;

use super::call::{Word, with_vector};
use super::codec::Corrupt;
use super::panic::contain;
use super::tailed::Thin;
use super::{Ctx, Error, PlaceRef, Result, Str};

/// A value that can stand at a key. It may be dropped on a background thread.
pub trait Stored: Thin + Send + 'static {
    /// Exactly nine characters. TYPE shows it.
    const NAME: &'static CStr;
    /// The format that `save` writes. `load` is never given a later one.
    const VERSION: i32;
    /// Hears that the value is leaving its key: deleted, replaced, expired, evicted, renamed or moved,
    /// but not flushed. Runs inside [`super::KeyMut`]'s writers too, and must not touch keys.
    const UNLINKED: Option<fn(&Self, &Ctx, PlaceRef<'_>)> = None;

    /// A `static` that belongs to this type alone.
    fn kind() -> &'static Kind<Self>;
    fn save(&self, out: &mut Saver);
    /// Must check everything: RESTORE passes on a client's bytes.
    fn load(input: &mut Loader, version: i32) -> std::result::Result<Box<Self>, Corrupt>;
    /// Emits the commands that rebuild the value. The server adds the key's TTL.
    fn rewrite(&self, key: Str<'_>, aof: &mut Aof);
    /// Feeds all that is stored to DEBUG DIGEST.
    fn digest(&self, add: &mut dyn FnMut(&[u8]));
    /// Bytes in use, with its own size.
    fn memory(&self) -> usize;
    /// For COPY, which replicas repeat. `None` refuses it.
    fn copy(&self) -> Option<Box<Self>>;

    /// The number of allocations to free. 0, or more than 64, has UNLINK free it in the background.
    fn free_effort(&self) -> usize {
        1
    }

    /// The value has been loaded, restored or copied, and is about to stand at this key. Must not
    /// touch keys.
    fn arriving(&mut self, _: &Ctx, _: PlaceRef<'_>) {}
}

/// The server's handle for the type `T`.
pub struct Kind<T: ?Sized>(
    AtomicPtr<raw::RedisModuleType>,
    std::marker::PhantomData<fn(&T)>,
);

impl<T: Stored + ?Sized> Kind<T> {
    pub const fn unregistered() -> Self {
        Self(AtomicPtr::new(null_mut()), std::marker::PhantomData)
    }

    #[inline]
    pub(super) fn raw(&self) -> *mut raw::RedisModuleType {
        self.0.load(Relaxed)
    }
}

/// Call it from a family's `start`.
pub fn register<T: Stored + ?Sized>(ctx: &Ctx) -> Result {
    let mut methods = raw::RedisModuleTypeMethods {
        version: 4,
        rdb_load: Some(load::<T>),
        rdb_save: Some(save::<T>),
        aof_rewrite: Some(rewrite::<T>),
        mem_usage: Some(memory::<T>),
        digest: Some(digest::<T>),
        free: Some(free::<T>),
        free_effort: Some(free_effort::<T>),
        unlink2: T::UNLINKED.and(Some(unlink::<T>)),
        copy2: Some(copy::<T>),
        // SAFETY: the other fields are integers and optional callbacks.
        ..unsafe { std::mem::zeroed() }
    };
    // SAFETY: the module is loading; the server copies the name and the methods.
    let kind = unsafe {
        api!(RedisModule_CreateDataType(
            ctx.raw,
            T::NAME.as_ptr(),
            T::VERSION,
            &mut methods
        ))
    };
    if kind.is_null() {
        return Err(Error::new(format_args!(
            "cannot register the type {:?}",
            T::NAME
        )));
    }
    T::kind().0.store(kind, Relaxed);
    Ok(())
}

pub struct Saver(*mut raw::RedisModuleIO);

impl Saver {
    pub fn bytes(&mut self, bytes: &[u8]) {
        // SAFETY: the stream is open during `save`.
        unsafe {
            api!(RedisModule_SaveStringBuffer(
                self.0,
                bytes.as_ptr().cast(),
                bytes.len()
            ))
        }
    }
}

pub struct Loader(*mut raw::RedisModuleIO);

impl Loader {
    /// What one [`Saver::bytes`] wrote.
    pub fn bytes(&mut self) -> std::result::Result<Loaded, Corrupt> {
        let mut len = 0;
        // SAFETY: the stream is open during `load`; the module has opted to handle its errors.
        let start = unsafe { api!(RedisModule_LoadStringBuffer(self.0, &mut len)) };
        if start.is_null() {
            return Err(Corrupt);
        }
        Ok(Loaded(start.cast(), len))
    }
}

pub struct Loaded(*mut u8, usize);

impl Deref for Loaded {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the server allocated and filled that many bytes for us.
        unsafe { std::slice::from_raw_parts(self.0, self.1) }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours, from the server's allocator.
        unsafe { api!(RedisModule_Free(self.0.cast())) }
    }
}

pub struct Aof(*mut raw::RedisModuleIO);

impl Aof {
    pub fn emit(&mut self, command: &CStr, words: &[Word<'_>]) {
        // SAFETY: the stream is open during `rewrite`, and the arguments match the format.
        with_vector(words, |vector| unsafe {
            api!(RedisModule_EmitAOF(
                self.0,
                command.as_ptr(),
                c"v".as_ptr(),
                vector.as_ptr(),
                vector.len()
            ));
        });
    }
}

/// Runs a callback on the value that the server passed to it.
///
/// # Safety
/// `value` is a boxed `T` that the server holds.
unsafe fn on_value<T: Thin + ?Sized, R>(
    value: *const c_void,
    body: impl FnOnce(&T) -> R,
) -> Option<R> {
    // SAFETY: as the caller promises.
    contain(|| body(unsafe { &*T::widen(value.cast_mut()) }))
}

/// Gives the server a value for the key `name`, which is null when another module decodes one.
///
/// # Safety
/// If `name` is not null, it is live and the server's lock is held.
unsafe fn deliver<T: Stored + ?Sized>(
    value: Option<Box<T>>,
    db: c_int,
    name: *const raw::RedisModuleString,
) -> *mut c_void {
    let Some(mut value) = value else {
        return null_mut();
    };
    if !name.is_null() {
        // SAFETY: as the caller promises.
        unsafe {
            let name = Str::from_raw(name).bytes();
            Ctx::enter_detached(|ctx| value.arriving(ctx, PlaceRef { db, name }));
        }
    }
    Box::into_raw(value).cast()
}

unsafe extern "C" fn load<T: Stored + ?Sized>(
    io: *mut raw::RedisModuleIO,
    version: c_int,
) -> *mut c_void {
    if !(1..=T::VERSION).contains(&version) {
        return null_mut();
    }
    let value = contain(|| T::load(&mut Loader(io), version).ok()).flatten();
    // SAFETY: the stream is open, and the server holds its lock while it loads a key.
    unsafe {
        deliver(
            value,
            api!(RedisModule_GetDbIdFromIO(io)),
            api!(RedisModule_GetKeyNameFromIO(io)),
        )
    }
}

unsafe extern "C" fn save<T: Stored + ?Sized>(io: *mut raw::RedisModuleIO, value: *mut c_void) {
    // SAFETY: the server passes a value of this type.
    unsafe { on_value(value, |value: &T| value.save(&mut Saver(io))) };
}

unsafe extern "C" fn rewrite<T: Stored + ?Sized>(
    io: *mut raw::RedisModuleIO,
    key: *mut raw::RedisModuleString,
    value: *mut c_void,
) {
    // SAFETY: the server passes a value of this type and its key's name. That name can be on the
    // stack, where the `v` format may not take a reference to it, so it is copied.
    unsafe {
        on_value(value, |value: &T| {
            let key = super::OwnedStr::copy_of(Str::from_raw(key).bytes());
            value.rewrite(key.as_str(), &mut Aof(io));
        });
    }
}

unsafe extern "C" fn digest<T: Stored + ?Sized>(
    digest: *mut raw::RedisModuleDigest,
    value: *mut c_void,
) {
    // SAFETY: the server passes a value of this type, and a digest that is open during the call.
    unsafe {
        let mut add = |bytes: &[u8]| {
            api!(RedisModule_DigestAddStringBuffer(
                digest,
                bytes.as_ptr().cast(),
                bytes.len()
            ));
        };
        on_value(value, |value: &T| value.digest(&mut add));
        api!(RedisModule_DigestEndSequence(digest));
    }
}

unsafe extern "C" fn memory<T: Stored + ?Sized>(value: *const c_void) -> usize {
    // SAFETY: the server passes a value of this type.
    unsafe { on_value(value, T::memory) }.unwrap_or(0)
}

unsafe extern "C" fn free_effort<T: Stored + ?Sized>(
    _: *mut raw::RedisModuleString,
    value: *const c_void,
) -> usize {
    // SAFETY: the server passes a value of this type.
    unsafe { on_value(value, T::free_effort) }.unwrap_or(1)
}

unsafe extern "C" fn free<T: Stored + ?Sized>(value: *mut c_void) {
    // The server also frees the null that a failed `load` returned.
    if !value.is_null() {
        // SAFETY: the server gives back a box that it was given, once.
        contain(|| drop(unsafe { Box::from_raw(T::widen(value)) }));
    }
}

unsafe extern "C" fn unlink<T: Stored + ?Sized>(
    key: *mut raw::RedisModuleKeyOptCtx,
    value: *const c_void,
) {
    // SAFETY: the server holds its lock, and passes a value of this type and its key.
    unsafe {
        Ctx::enter_detached(|ctx| {
            let db = api!(RedisModule_GetDbIdFromOptCtx(key));
            let name = Str::from_raw(api!(RedisModule_GetKeyNameFromOptCtx(key))).bytes();
            T::UNLINKED.map(|hear| hear(&*T::widen(value.cast_mut()), ctx, PlaceRef { db, name }))
        });
    }
}

unsafe extern "C" fn copy<T: Stored + ?Sized>(
    keys: *mut raw::RedisModuleKeyOptCtx,
    value: *const c_void,
) -> *mut c_void {
    // SAFETY: the server holds its lock, and passes a value of this type and the two keys.
    unsafe {
        let db = api!(RedisModule_GetToDbIdFromOptCtx(keys));
        let name = api!(RedisModule_GetToKeyNameFromOptCtx(keys));
        deliver(on_value(value, T::copy).flatten(), db, name)
    }
}
