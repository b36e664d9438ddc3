//! The gated timer: all work that no command carries.
//!
//! A task set with [`at`] runs only while [`Ctx::may_write`] holds, so it may open and write keys,
//! of any slot that [`Ctx::serves`]. One turn runs tasks for a bounded time and then lets clients in.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;

use redis_module::raw;

use super::panic::contain;
use super::{Ctx, Global, Millis};

/// How soon a primary tries a closed gate again. A replica waits for its promotion.
const RETRY: Millis = 10;
/// No task starts later than this in a turn.
pub(super) const TURN_MICROS: usize = 400;

type Task = Box<dyn FnOnce(&Ctx)>;

/// Orders tasks by time, and then as they were set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerId(Millis, u64);

impl TimerId {
    fn due(self) -> Millis {
        self.0
    }
}

#[derive(Default)]
struct Timers {
    gated: BTreeMap<TimerId, Task>,
    ungated: BTreeMap<TimerId, Task>,
    serial: u64,
    /// The server's timer and its time.
    armed: Option<(raw::RedisModuleTimerID, Millis)>,
    in_turn: bool,
    /// Microseconds of work that this turn has left for the server to do after it.
    charged: i64,
}

static TIMERS: Global<Timers> = Global::new(Timers::default);

/// Runs the task at that time or later, once writing is safe. A time of 0 means as soon as possible.
pub fn at(ctx: &Ctx, due: Millis, task: impl FnOnce(&Ctx) + 'static) -> TimerId {
    let mut timers = TIMERS.get(ctx);
    let id = timers.reserve(ctx, due);
    timers.gated.insert(id, Box::new(task));
    id
}

/// Runs the task during write pauses and on replicas too. It must not open keys.
pub fn at_ungated(ctx: &Ctx, due: Millis, task: impl FnOnce(&Ctx) + 'static) -> TimerId {
    let mut timers = TIMERS.get(ctx);
    let id = timers.reserve(ctx, due);
    timers.ungated.insert(id, Box::new(task));
    id
}

/// Does nothing if the task has run.
pub fn cancel(ctx: &Ctx, id: TimerId) {
    let mut timers = TIMERS.get(ctx);
    if timers.gated.remove(&id).is_none() {
        timers.ungated.remove(&id);
    }
}

/// One task at a time, set for the earliest time that it is asked for. The task must clear it.
#[derive(Default)]
pub struct Alarm(Option<TimerId>);

impl Alarm {
    /// Makes sure of a run at `due` or before. `set` calls [`at`] or [`at_ungated`] with the time.
    #[inline]
    pub fn ring_by(&mut self, ctx: &Ctx, due: Millis, set: impl FnOnce(Millis) -> TimerId) {
        if (self.0).is_none_or(|timer| timer.due() > due && timer.due() > ctx.now()) {
            self.clear(ctx);
            self.0 = Some(set(due));
        }
    }

    pub fn clear(&mut self, ctx: &Ctx) {
        if let Some(timer) = self.0.take() {
            cancel(ctx, timer);
        }
    }
}

/// Has the next turn look at the tasks that are waiting.
pub(super) fn resume(ctx: &Ctx) {
    TIMERS.get(ctx).arm(ctx, ctx.now());
}

/// Counts work that a task leaves to the server against the running turn, if there is one.
pub(super) fn charge(ctx: &Ctx, micros: usize) {
    TIMERS.get(ctx).charged += micros as i64;
}

impl Timers {
    fn reserve(&mut self, ctx: &Ctx, due: Millis) -> TimerId {
        // An overdue task goes behind those that became due before it was set, and starves none.
        let due = due.max(ctx.now());
        self.arm(ctx, due);
        self.serial += 1;
        TimerId(due, self.serial)
    }

    /// Makes sure of a turn at `due` or before.
    fn arm(&mut self, ctx: &Ctx, due: Millis) {
        if self.in_turn || self.armed.is_some_and(|(_, armed)| armed <= due) {
            return;
        }
        // A far deadline is approached in steps, so that the server's microseconds cannot overflow.
        let delay = due.saturating_sub(ctx.now()).clamp(0, 60_000);
        // SAFETY: the context is live, and a timer in `armed` has not fired.
        let timer = unsafe {
            if let Some((timer, _)) = self.armed {
                api!(RedisModule_StopTimer(ctx.raw, timer, null_mut()));
            }
            api!(RedisModule_CreateTimer(
                ctx.raw,
                delay,
                Some(on_timer),
                null_mut()
            ))
        };
        self.armed = Some((timer, ctx.now() + delay));
    }

    /// The earliest task that may run now.
    fn take_due(&mut self, now: Millis, gate_open: bool) -> Option<Task> {
        let gated = self.gated.first_entry().filter(|_| gate_open);
        let heads = [gated, self.ungated.first_entry()];
        let first = heads.into_iter().flatten().min_by_key(|head| *head.key())?;
        (first.key().due() <= now).then(|| first.remove())
    }
}

fn run_turn(ctx: &Ctx) {
    {
        let mut timers = TIMERS.get(ctx);
        (timers.armed, timers.in_turn, timers.charged) = (None, true, 0);
    }
    let (started, gate_open) = (ctx.now_micros(), ctx.may_write());
    while (0..TURN_MICROS as i64).contains(&(ctx.now_micros() - started + TIMERS.get(ctx).charged))
    {
        let Some(task) = TIMERS.get(ctx).take_due(ctx.now(), gate_open) else {
            break;
        };
        contain(|| task(ctx));
        ctx.read_clock();
    }
    let mut timers = TIMERS.get(ctx);
    timers.in_turn = false;
    let head = |tasks: &BTreeMap<TimerId, Task>| tasks.keys().next().map(|id| id.due());
    let not_before = if gate_open { 0 } else { ctx.now() + RETRY };
    let gated = head(&timers.gated).filter(|_| gate_open || ctx.is_primary());
    let gated = gated.map(|due| due.max(not_before));
    match gated.into_iter().chain(head(&timers.ungated)).min() {
        // A timer set from a timer waits a millisecond at least. The event loop comes back at once.
        // SAFETY: the callback takes no data.
        Some(due) if due <= ctx.now() => unsafe {
            api!(RedisModule_EventLoopAddOneShot(
                Some(on_backlog),
                null_mut()
            ));
        },
        Some(due) => timers.arm(ctx, due),
        None => {}
    }
}

unsafe extern "C" fn on_backlog(_: *mut c_void) {
    // SAFETY: the event loop runs under the server's lock.
    unsafe { Ctx::enter_detached(resume) };
}

unsafe extern "C" fn on_timer(ctx: *mut raw::RedisModuleCtx, _: *mut c_void) {
    // SAFETY: the server runs timers under its lock.
    unsafe { Ctx::enter(ctx, run_turn) };
}
