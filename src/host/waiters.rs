//! Blocked clients. A family keeps the ids and gives the answers; every other end of a wait is here:
//! its deadline, a disconnect, a slot move, a demotion, and commands stuck behind it.
//!
//! The server's own timeout is not used: Redis 7.0 loses the reply of a client that is unblocked in
//! the turn in which it times out.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_void};
use std::rc::Rc;

use ahash::AHashMap;
use redis_module::raw;

use super::config::Setting;
use super::info::{Counter, Info};
use super::timer::{self, TimerId};
use super::{Args, ClientId, Ctx, Error, Global, Millis, OK, Place, Result, multiplex};

pub(super) static MAX_WAITERS: Setting = Setting::number(c"max-waiters", 100_000, 0..=10_000_000);
static CUT_SHORT: Counter = Counter::new("waits_cut_short");

/// How often a waiter's slot is checked, in a cluster.
const SLOT_CHECK: Millis = 250;

/// About what it costs the server to write a reply to a woken client, and how many bytes add to that.
const REPLY_MICROS: usize = 15;
const BYTES_A_MICRO: usize = 2048;

/// Rises with each wait, so a `BTreeMap` keyed by it is a queue.
pub type WaiterId = u64;

/// A family's part in the ends that it does not bring about.
pub struct Waiting {
    /// Writes the reply for a wait that timed out.
    pub timed_out: fn(&Ctx),
    /// The waiter has gone without an answer. Must not touch keys: set a timer for that.
    pub left: fn(&Ctx, &Place, WaiterId),
}

/// A waiting connection, and the length of its command's words.
#[derive(Clone, Copy)]
pub(super) struct Blocked {
    pub client: ClientId,
    pub command_bytes: usize,
}

struct Waiter {
    handle: *mut raw::RedisModuleBlockedClient,
    family: &'static Waiting,
    place: Place,
    blocked: Blocked,
    deadline: Millis,
    timer: TimerId,
}

type Reply = Rc<dyn Fn(&Ctx)>;

#[derive(Default)]
struct Waiters {
    by_id: BTreeMap<WaiterId, Waiter>,
    by_handle: AHashMap<*mut raw::RedisModuleBlockedClient, WaiterId>,
    /// The families' answers that wait for their turn to be sent.
    answers: AHashMap<WaiterId, Reply>,
    last_id: WaiterId,
}

static WAITERS: Global<Waiters> = Global::new(Waiters::default);

/// Called with true to reply, or with false if the client went away first.
type Delivery = Option<Box<dyn FnOnce(&Ctx, bool)>>;

/// Blocks the running command's client for `wait` at most. The handler then returns without a reply.
/// It must have seen [`Ctx::may_block`] hold.
#[cold]
pub fn block(
    ctx: &Ctx,
    args: &Args<'_>,
    family: &'static Waiting,
    place: Place,
    wait: Millis,
) -> Result<WaiterId> {
    assert!(ctx.may_block());
    let mut waiters = WAITERS.get(ctx);
    if waiters.by_id.len() as i64 >= MAX_WAITERS.get() {
        return Err(MAX_WAITERS.exceeded("waiting clients"));
    }
    waiters.last_id += 1;
    let id = waiters.last_id;
    // SAFETY: a command is running and may block. The handle is ours until `UnblockClient`.
    let (handle, name) = unsafe {
        let name = std::ffi::CStr::from_ptr(api!(RedisModule_GetCurrentCommandName(ctx.raw)));
        // Without this callback CLIENT UNBLOCK does nothing. Before 7.4 it could lose an answer given in
        // the same turn.
        let unblock =
            (api!(RedisModule_GetServerVersion()) >= 0x07_04_00).then_some(on_unblock as _);
        let handle = api!(RedisModule_BlockClient(
            ctx.raw,
            Some(on_reply),
            unblock,
            Some(on_free),
            0
        ));
        api!(RedisModule_SetDisconnectCallback(
            handle,
            Some(on_disconnect)
        ));
        (handle, name.count_bytes())
    };
    // The clock's fraction of a millisecond is rounded up, so that no wait ends early.
    let deadline = ctx.now() + wait + 1;
    let argument_bytes: usize = args.all().iter().map(|word| word.bytes().len()).sum();
    let waiter = Waiter {
        handle,
        family,
        place,
        blocked: Blocked {
            client: ctx.client(),
            command_bytes: name + argument_bytes,
        },
        deadline,
        timer: set_check(ctx, id, deadline),
    };
    multiplex::watch(ctx, id);
    waiters.by_handle.insert(handle, id);
    waiters.by_id.insert(id, waiter);
    Ok(id)
}

/// Gives these waiters one answer, of about `bytes`. `reply` writes it a little later, and must not
/// touch keys. A crowd is answered over several turns, so that other clients are served meanwhile.
pub fn answer(ctx: &Ctx, ids: &[WaiterId], bytes: usize, reply: impl Fn(&Ctx) + 'static) {
    let reply: Reply = Rc::new(reply);
    (WAITERS.get(ctx).answers).extend(ids.iter().map(|&id| (id, reply.clone())));
    send_answers(ctx, ids.iter().copied().collect(), bytes / BYTES_A_MICRO);
}

/// Sends a part of a turn's worth. The rest goes behind whatever else is due.
fn send_answers(ctx: &Ctx, mut ids: VecDeque<WaiterId>, copy_micros: usize) {
    let batch = timer::TURN_MICROS / 4 / (REPLY_MICROS + copy_micros);
    for id in ids.drain(..batch.max(1).min(ids.len())) {
        if send_answer(ctx, id) {
            timer::charge(ctx, copy_micros);
        }
    }
    if !ids.is_empty() {
        timer::at_ungated(ctx, 0, move |ctx| send_answers(ctx, ids, copy_micros));
    } else if WAITERS.get(ctx).answers.is_empty() {
        WAITERS.get(ctx).answers.shrink_to(64);
    }
}

/// False if the waiter has no answer yet, or has gone.
fn send_answer(ctx: &Ctx, id: WaiterId) -> bool {
    let reply = WAITERS.get(ctx).answers.remove(&id);
    reply.is_some_and(|reply| unblock(ctx, id, if_present(move |ctx| reply(ctx))).is_some())
}

fn if_present(reply: impl FnOnce(&Ctx)) -> impl FnOnce(&Ctx, bool) {
    move |ctx, present| {
        if present {
            reply(ctx);
        }
    }
}

/// Ends one wait at once, with a grant: `undo` runs instead of `reply` if the client is gone by then.
/// It never runs inside this call, and must not touch keys.
pub fn answer_or_undo(
    ctx: &Ctx,
    id: WaiterId,
    reply: impl FnOnce(&Ctx) + 'static,
    undo: impl FnOnce(&Ctx) + 'static,
) {
    let delivery = move |ctx: &Ctx, present| if present { reply(ctx) } else { undo(ctx) };
    unblock(ctx, id, delivery).expect("a family answers only those who still wait");
}

/// Ends waits with an error.
pub fn refuse(ctx: &Ctx, ids: &[WaiterId], error: Error) {
    answer(ctx, ids, 0, move |ctx| ctx.reply_error(&error));
}

/// Ends waits with a retryable error, because this node no longer serves their key.
pub fn redirect(ctx: &Ctx, ids: &[WaiterId]) {
    answer(ctx, ids, 0, reply_moved);
}

fn reply_moved(ctx: &Ctx) {
    ctx.reply_error(&if ctx.in_cluster() {
        Error::coded(
            "TRYAGAIN",
            "this node stopped serving the key during the wait",
        )
    } else {
        Error::coded("READONLY", "this server became a replica during the wait")
    });
}

fn unblock(ctx: &Ctx, id: WaiterId, delivery: impl FnOnce(&Ctx, bool) + 'static) -> Option<Waiter> {
    let mut waiters = WAITERS.get(ctx);
    let waiter = waiters.by_id.remove(&id)?;
    waiters.by_handle.remove(&waiter.handle);
    timer::cancel(ctx, waiter.timer);
    timer::charge(ctx, REPLY_MICROS);
    let delivery: Box<Delivery> = Box::new(Some(Box::new(delivery)));
    // SAFETY: the handle has just left the table, so it is unblocked once. `on_free` takes the box.
    unsafe {
        api!(RedisModule_UnblockClient(
            waiter.handle,
            Box::into_raw(delivery).cast()
        ))
    };
    Some(waiter)
}

/// Ends a wait that its family has not answered.
fn end(ctx: &Ctx, id: WaiterId, reply: fn(&Ctx)) -> Option<&'static Waiting> {
    let waiter = unblock(ctx, id, if_present(reply))?;
    (waiter.family.left)(ctx, &waiter.place, id);
    Some(waiter.family)
}

/// For a demotion, through which Valkey leaves clients blocked.
pub(super) fn end_all(ctx: &Ctx) {
    let ids: Vec<_> = WAITERS.get(ctx).by_id.keys().copied().collect();
    for id in ids {
        end(ctx, id, reply_moved);
    }
}

pub(super) fn blocked(ctx: &Ctx, id: WaiterId) -> Option<Blocked> {
    Some(WAITERS.get(ctx).by_id.get(&id)?.blocked)
}

/// Ends a wait as its deadline would, unless it has ended.
pub(super) fn cut_short(ctx: &Ctx, id: WaiterId) {
    let family = WAITERS.get(ctx).by_id.get(&id).map(|waiter| waiter.family);
    if let Some(family) = family
        && !send_answer(ctx, id)
    {
        CUT_SHORT.add(1);
        end(ctx, id, family.timed_out);
    }
}

/// Sets the timer for the deadline, or in a cluster for the next look at the slot.
fn set_check(ctx: &Ctx, id: WaiterId, deadline: Millis) -> TimerId {
    let slot_check = ctx.in_cluster().then(|| ctx.now() + SLOT_CHECK);
    let due = slot_check.map_or(deadline, |due| due.min(deadline));
    timer::at_ungated(ctx, due, move |ctx| {
        if !send_answer(ctx, id)
            && let Some(reply) = check(ctx, id)
        {
            end(ctx, id, reply);
        }
    })
}

/// Gives the reply if the wait must end, and otherwise sets the next check.
fn check(ctx: &Ctx, id: WaiterId) -> Option<fn(&Ctx)> {
    let mut waiters = WAITERS.get(ctx);
    let waiter = waiters.by_id.get_mut(&id)?;
    if ctx.now() >= waiter.deadline {
        return Some(waiter.family.timed_out);
    }
    waiter.timer = set_check(ctx, id, waiter.deadline);
    let place = waiter.place.clone();
    // The call below can expire a key, and so reach a family.
    drop(waiters);
    let moved = ctx.may_write() && !ctx.serves(place.visit(ctx).as_str());
    moved.then_some(reply_moved)
}

pub(super) fn report(ctx: &Ctx, info: &mut Info) {
    info.field("waiters", WAITERS.get(ctx).by_id.len() as u64);
    info.counter(&CUT_SHORT);
}

unsafe extern "C" fn on_reply(
    ctx: *mut raw::RedisModuleCtx,
    _: *mut *mut raw::RedisModuleString,
    _: c_int,
) -> c_int {
    // SAFETY: the server holds its lock, and passes back the box that `unblock` made.
    unsafe {
        let delivery =
            (*api!(RedisModule_GetBlockedClientPrivateData(ctx)).cast::<Delivery>()).take();
        Ctx::enter(ctx, |ctx| delivery.map(|deliver| deliver(ctx, true)));
    }
    OK
}

unsafe extern "C" fn on_free(_: *mut raw::RedisModuleCtx, delivery: *mut c_void) {
    // SAFETY: the server holds its lock, and gives back the box that `unblock` made, once. Its own
    // context has no client if that has gone.
    unsafe {
        let delivery = *Box::from_raw(delivery.cast::<Delivery>());
        Ctx::enter_detached(|ctx| delivery.map(|deliver| deliver(ctx, false)));
    }
}

/// Ends a wait that the server is ending. The handle must still be unblocked.
fn end_unanswered(
    ctx: &Ctx,
    handle: *mut raw::RedisModuleBlockedClient,
) -> Option<&'static Waiting> {
    let id = *WAITERS.get(ctx).by_handle.get(&handle)?;
    end(ctx, id, |_| {})
}

/// The client has gone, or the server has given it an error.
unsafe extern "C" fn on_disconnect(
    ctx: *mut raw::RedisModuleCtx,
    handle: *mut raw::RedisModuleBlockedClient,
) {
    // SAFETY: the server holds its lock.
    unsafe { Ctx::enter(ctx, |ctx| end_unanswered(ctx, handle)) };
}

/// CLIENT UNBLOCK, which acts as a timeout.
unsafe extern "C" fn on_unblock(
    ctx: *mut raw::RedisModuleCtx,
    _: *mut *mut raw::RedisModuleString,
    _: c_int,
) -> c_int {
    // SAFETY: the server holds its lock, and the context is that of a blocked client.
    unsafe {
        let handle = api!(RedisModule_GetBlockedClientHandle(ctx));
        Ctx::enter(ctx, |ctx| {
            end_unanswered(ctx, handle).map(|family| (family.timed_out)(ctx))
        });
    }
    OK
}
