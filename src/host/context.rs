//! The context of one callback, and the state that it gives access to.

use std::cell::{Cell, RefCell, RefMut};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use rand::{Rng, SeedableRng, rngs::SmallRng};
use redis_module::raw;

use super::error::one_line;
use super::panic::contain;
use super::{Millis, OK, clock};

pub type ClientId = u64;

/// Stands in where the server calls back without a context. Lives as long as the process.
static DETACHED: AtomicPtr<raw::RedisModuleCtx> = AtomicPtr::new(null_mut());
static RANDOM: Global<SmallRng> = Global::new(SmallRng::from_os_rng);

/// A callback's access to the server, and proof that the server's lock is held.
pub struct Ctx {
    pub(super) raw: *mut raw::RedisModuleCtx,
    /// In microseconds and in milliseconds. Zero until it is read.
    clock: Cell<(i64, Millis)>,
}

impl Ctx {
    /// Runs the body of a callback. `None` means that it panicked.
    ///
    /// # Safety
    /// `raw` is the context of the running callback, which holds the server's lock.
    #[inline(always)]
    pub(super) unsafe fn enter<T>(
        raw: *mut raw::RedisModuleCtx,
        body: impl FnOnce(&Ctx) -> T,
    ) -> Option<T> {
        let clock = Cell::new((0, 0));
        contain(|| body(&Ctx { raw, clock }))
    }

    /// As [`Ctx::enter`], for a callback that is given no context. The body may use [`Global`]s
    /// and the timer, but no keys.
    ///
    /// # Safety
    /// The running callback holds the server's lock.
    #[inline(always)]
    pub(super) unsafe fn enter_detached<T>(body: impl FnOnce(&Ctx) -> T) -> Option<T> {
        // SAFETY: `start` stored the context before it registered any callback.
        unsafe { Self::enter(DETACHED.load(Relaxed), body) }
    }

    pub(super) fn keep_detached(&self) {
        // SAFETY: the context is live.
        let detached = unsafe { api!(RedisModule_GetDetachedThreadSafeContext(self.raw)) };
        DETACHED.store(detached, Relaxed);
    }

    /// The time, read once for each callback or timer task. The server's cached time would be 20 ns
    /// cheaper, but stands still in a transaction, and so would grant leases that have run out.
    #[inline]
    pub fn now(&self) -> Millis {
        self.time().1
    }

    #[inline]
    pub fn now_micros(&self) -> i64 {
        self.time().0
    }

    #[inline(always)]
    fn time(&self) -> (i64, Millis) {
        if self.clock.get().0 == 0 {
            self.read_clock();
        }
        self.clock.get()
    }

    #[inline(never)]
    pub(super) fn read_clock(&self) {
        let micros = clock::wall_micros();
        self.clock.set((micros, micros / 1000));
    }

    /// A fast random draw. Not for secrets.
    #[inline]
    pub fn random(&self) -> u64 {
        RANDOM.get(self).random()
    }

    #[inline]
    pub fn client(&self) -> ClientId {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetClientId(self.raw)) }
    }

    #[inline]
    pub fn db(&self) -> i32 {
        // SAFETY: the context is live, and each one that reaches a family has a client.
        unsafe { api!(RedisModule_GetSelectedDb(self.raw)) }
    }

    /// For timer tasks: in a command it would leave the caller in another database.
    pub fn select(&self, db: i32) {
        assert!(self.try_select(db), "no database {db}");
    }

    /// As [`Ctx::select`], for a number from outside. False if there is no such database.
    pub fn try_select(&self, db: i32) -> bool {
        // SAFETY: the context is live; the server checks the number.
        unsafe { api!(RedisModule_SelectDb(self.raw, db)) == OK }
    }

    #[inline]
    fn flags(&self) -> u32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetContextFlags(self.raw)) as u32 }
    }

    pub fn is_primary(&self) -> bool {
        self.flags() & raw::REDISMODULE_CTX_FLAGS_MASTER != 0
    }

    pub fn in_cluster(&self) -> bool {
        self.flags() & raw::REDISMODULE_CTX_FLAGS_CLUSTER != 0
    }

    pub fn is_loading(&self) -> bool {
        self.flags()
            & (raw::REDISMODULE_CTX_FLAGS_LOADING | raw::REDISMODULE_CTX_FLAGS_ASYNC_LOADING)
            != 0
    }

    /// Whether the command comes from the primary or the AOF, and so is exempt from limits.
    pub fn is_replay(&self) -> bool {
        self.flags() & (raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
            != 0
    }

    /// False inside MULTI, a script or another module's call.
    pub fn may_block(&self) -> bool {
        let forbidden = raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
            | raw::REDISMODULE_CTX_FLAGS_MULTI
            | raw::REDISMODULE_CTX_FLAGS_LUA;
        self.flags() & forbidden == 0
    }

    pub fn in_script(&self) -> bool {
        self.flags() & raw::REDISMODULE_CTX_FLAGS_LUA != 0
    }

    /// Over `maxmemory` at this instant. That does not mean that eviction has failed.
    #[inline]
    pub fn over_memory_limit(&self) -> bool {
        self.flags() & raw::REDISMODULE_CTX_FLAGS_OOM != 0
    }

    /// The gate for touching keys outside a command. A write during a pause aborts the server, and
    /// one on a replica makes it diverge; opening an expired key is a write too.
    pub fn may_write(&self) -> bool {
        // SAFETY: the lock is held.
        let paused = unsafe { api!(RedisModule_AvoidReplicaTraffic()) } != 0;
        !paused && self.is_primary() && !self.is_loading()
    }
}

pub(super) fn warn(text: &str) {
    let text = one_line(text);
    // SAFETY: logging is allowed on any thread, with a null context too; the format takes one string.
    unsafe {
        api!(RedisModule_Log(
            DETACHED.load(Relaxed),
            c"warning".as_ptr(),
            c"%s".as_ptr(),
            text.as_ptr()
        ));
    }
}

/// Module state guarded by the server's lock, made on first use.
pub struct Global<T> {
    value: RefCell<Option<T>>,
    make: fn() -> T,
}

// SAFETY: the value is reached only through a `Ctx`, which exists only under the server's lock and
// cannot leave its thread.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(make: fn() -> T) -> Self {
        let value = RefCell::new(None);
        Self { value, make }
    }

    /// Panics if the value is already borrowed.
    #[inline(always)]
    pub fn get<'a>(&'a self, _: &'a Ctx) -> RefMut<'a, T> {
        RefMut::map(self.value.borrow_mut(), |value| match value {
            Some(value) => value,
            None => self.make_in(value),
        })
    }

    /// Out of line, or each caller would set aside stack for a whole `T`.
    #[cold]
    #[inline(never)]
    fn make_in<'a>(&self, place: &'a mut Option<T>) -> &'a mut T {
        place.insert((self.make)())
    }
}
