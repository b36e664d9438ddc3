//! What happens to the server, passed on to every family.

use std::ffi::{c_char, c_int, c_void};

use redis_module::raw;

use super::{
    ClientId, Ctx, Error, Global, OK, Result, Str, family, multiplex, swaps, timer, waiters,
};

/// A handler may change module state and set timers, but must not touch keys.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    Promoted,
    /// Every wait has already been ended.
    Demoted,
    /// An RDB, an AOF or a primary's snapshot has been read, or has failed to be.
    LoadingEnded,
    /// One database or all have been emptied, without a call to any value's `unlinked`.
    Flushed {
        db: Option<i32>,
    },
    Swapped(i32, i32),
    Disconnected(ClientId),
    /// Follows the value's `unlinked`, after [`watch_evictions`]. The key's database is selected.
    Evicted(Str<'a>),
}

fn publish(ctx: &Ctx, event: Event<'_>) {
    match event {
        Event::Promoted => timer::resume(ctx),
        Event::Swapped(one, other) => swaps::note(ctx, one, other),
        Event::Demoted => waiters::end_all(ctx),
        Event::Disconnected(client) => multiplex::forget(ctx, client),
        _ => {}
    }
    for family in family::all() {
        (family.event)(ctx, event);
    }
}

unsafe extern "C" fn on_server_event(
    ctx: *mut raw::RedisModuleCtx,
    event: raw::RedisModuleEvent,
    step: u64,
    data: *mut c_void,
) {
    // SAFETY: the server holds its lock, and `data` has the type that goes with the event.
    unsafe {
        let event = match (event.id, step) {
            (
                raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
                raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_MASTER,
            ) => Event::Promoted,
            (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => Event::Demoted,
            (raw::REDISMODULE_EVENT_LOADING, raw::REDISMODULE_SUBEVENT_LOADING_ENDED..) => {
                Event::LoadingEnded
            }
            (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_END) => {
                let db = (*data.cast::<raw::RedisModuleFlushInfo>()).dbnum;
                Event::Flushed {
                    db: (db >= 0).then_some(db),
                }
            }
            (raw::REDISMODULE_EVENT_SWAPDB, _) => {
                let swap = &*data.cast::<raw::RedisModuleSwapDbInfo>();
                Event::Swapped(swap.dbnum_first, swap.dbnum_second)
            }
            (
                raw::REDISMODULE_EVENT_CLIENT_CHANGE,
                raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED,
            ) => Event::Disconnected((*data.cast::<raw::RedisModuleClientInfo>()).id),
            _ => return,
        };
        Ctx::enter(ctx, |ctx| publish(ctx, event));
    }
}

unsafe extern "C" fn on_eviction(
    ctx: *mut raw::RedisModuleCtx,
    _: c_int,
    _: *const c_char,
    key: *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: the server holds its lock, and the name lives through the call.
    unsafe { Ctx::enter(ctx, |ctx| publish(ctx, Event::Evicted(Str::from_raw(key)))) };
    OK
}

/// Has [`Event::Evicted`] published from now on, for an eviction that is under way too.
///
/// Any subscription to keyspace events slows every write on the server, by 1 % for this class and by
/// 20 % for all. So it is made only once it is needed.
pub fn watch_evictions(ctx: &Ctx) {
    static WATCHING: Global<bool> = Global::new(|| false);
    let mut watching = WATCHING.get(ctx);
    // SAFETY: the context is live, and the server only appends to its list of subscribers.
    *watching = *watching
        || unsafe {
            api!(RedisModule_SubscribeToKeyspaceEvents(
                ctx.raw,
                raw::REDISMODULE_NOTIFY_EVICTED,
                Some(on_eviction)
            )) == OK
        };
    assert!(*watching, "cannot subscribe to evictions");
}

pub(super) fn subscribe(ctx: &Ctx) -> Result {
    let events = [
        raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
        raw::REDISMODULE_EVENT_LOADING,
        raw::REDISMODULE_EVENT_FLUSHDB,
        raw::REDISMODULE_EVENT_SWAPDB,
        raw::REDISMODULE_EVENT_CLIENT_CHANGE,
    ];
    // SAFETY: the module is loading.
    let accepted = unsafe {
        events.into_iter().all(|id| {
            let event = raw::RedisModuleEvent { id, dataver: 1 };
            api!(RedisModule_SubscribeToServerEvent(
                ctx.raw,
                event,
                Some(on_server_event)
            )) == OK
        })
    };
    accepted
        .then_some(())
        .ok_or_else(|| Error::new("cannot subscribe to the server's events"))
}
