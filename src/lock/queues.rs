//! The queues of all locks on this node, and the timer that serves each when no command does.

use std::cell::RefMut;

use hashbrown::HashMap;

use super::line::{BATCH, Forfeit, Line};
use super::owner::Owner;
use super::state::{Lock, Moment, Request};
use super::transaction::transact;
use super::{MAX_WAITERS, eviction, stats};
use crate::host::timer::{self, Alarm};
use crate::host::waiters::{self, WaiterId, Waiting};
use crate::host::{Args, Ctx, Global, Millis, Place, PlaceRef, Result};

/// Nothing announces the deletion of a `SET NX` lock, so its key is looked at this often.
const EXTERNAL_CHECK: Millis = 10;
/// Nor does anything announce an EXPIRE that shortens a lock.
const HELD_CHECK: Millis = 1000;
/// How soon a hand-over is tried again while the server refuses writes.
const REFUSED_RETRY: Millis = 50;
/// With many queues those checks are spread out, to this many a millisecond.
const CHECKS_PER_MS: usize = 20;

pub struct Queue {
    pub place: Place,
    pub line: Line,
    alarm: Alarm,
}

type Queues = HashMap<Place, Queue, ahash::RandomState>;

/// A queue has a timer for as long as it is here, and goes at its first turn with nothing to do.
static QUEUES: Global<Queues> = Global::new(Queues::default);

static WAITING: Waiting = Waiting {
    timed_out: Ctx::reply_nil,
    left,
};

impl Queue {
    /// Makes sure of a turn at `due` or before.
    fn wake_by(&mut self, ctx: &Ctx, due: Millis) {
        self.alarm.ring_by(ctx, due, |due| {
            let place = self.place.clone();
            timer::at(ctx, due, move |ctx| take_turn(ctx, &place))
        });
    }

    /// Sets the timer for the next hand-over that `lock` allows.
    pub fn follow(&mut self, ctx: &Ctx, lock: &Lock, at: Moment) {
        if let Some(due) = self.line.next_turn(lock, at) {
            self.wake_by(ctx, due);
        }
    }
}

#[inline]
pub fn find<'c>(ctx: &'c Ctx, place: PlaceRef<'_>) -> Option<RefMut<'c, Queue>> {
    RefMut::filter_map(QUEUES.get(ctx), |queues| queues.get_mut(&place)).ok()
}

fn find_or_add(ctx: &Ctx, place: Place) -> RefMut<'_, Queue> {
    RefMut::map(QUEUES.get(ctx), |queues| {
        queues.entry(place).or_insert_with_key(|place| Queue {
            place: place.clone(),
            line: Line::default(),
            alarm: Alarm::default(),
        })
    })
}

/// Blocks the running command's client at the end of the queue.
pub fn join(
    ctx: &Ctx,
    args: &Args<'_>,
    place: PlaceRef<'_>,
    request: Request,
    wait: Millis,
) -> Result {
    let waiting = waiting(ctx, place);
    if waiting as i64 >= MAX_WAITERS.get() {
        return Err(MAX_WAITERS.exceeded("waiters for this lock"));
    }
    let place = place.to_place();
    let id = waiters::block(ctx, args, &WAITING, place.clone(), wait)?;
    let mut queue = find_or_add(ctx, place);
    queue.line.join(id, request);
    if waiting == 0 {
        queue.wake_by(ctx, 0);
    }
    Ok(())
}

fn left(ctx: &Ctx, place: &Place, id: WaiterId) {
    stats::WAITS_ABANDONED.add(1);
    if let Some(mut queue) = find(ctx, place.as_ref()) {
        if queue.line.head() == Some(id) {
            queue.wake_by(ctx, 0);
        }
        queue.line.leave(id);
    }
}

/// Ends a hold as soon as writing is safe, and before any other decision on its lock.
pub fn forfeit(ctx: &Ctx, place: Place, owner: Owner, why: Forfeit) {
    if ctx.is_primary() {
        let mut queue = find_or_add(ctx, place);
        queue.line.forfeit(owner, why);
        queue.wake_by(ctx, 0);
    }
}

/// Sends the pending forfeits after their locks, to the databases that SWAPDB has put those in. The
/// waiters stay, as their connections do.
pub fn renumber(ctx: &Ctx, new_db: impl Fn(i32) -> i32) {
    let mut moved = Vec::new();
    for queue in QUEUES.get(ctx).values_mut() {
        let mut place = queue.place.clone();
        place.db = new_db(place.db);
        let forfeits = queue.line.take_forfeits().into_iter();
        moved.extend(forfeits.map(|(owner, why)| (place.clone(), owner, why)));
    }
    for (place, owner, why) in moved {
        forfeit(ctx, place, owner, why);
    }
}

/// For a key that has changed behind its queue's back.
pub fn wake(ctx: &Ctx, place: PlaceRef<'_>) {
    if let Some(mut queue) = find(ctx, place) {
        queue.wake_by(ctx, 0);
    }
}

/// Wakes the queues of one database, or of all.
pub fn wake_all(ctx: &Ctx, db: Option<i32>) {
    for queue in QUEUES.get(ctx).values_mut() {
        if db.is_none_or(|db| db == queue.place.db) {
            queue.wake_by(ctx, 0);
        }
    }
}

fn take_turn(ctx: &Ctx, place: &Place) {
    let busy = find(ctx, place.as_ref()).is_some_and(|mut queue| {
        queue.alarm.clear(ctx);
        !queue.line.is_idle()
    });
    let check_in = if busy { serve(ctx, place) } else { 0 };
    let mut queues = QUEUES.get(ctx);
    let paced = check_in.max((queues.len() / CHECKS_PER_MS) as Millis);
    match queues.get_mut(place) {
        Some(queue)
            if queue.line.waiting() > 0 || (check_in == REFUSED_RETRY && !queue.line.is_idle()) =>
        {
            queue.wake_by(ctx, if check_in == 0 { 0 } else { ctx.now() + paced });
        }
        Some(queue) => {
            queue.alarm.clear(ctx);
            queues.remove(place);
            if queues.is_empty() {
                queues.shrink_to_fit();
            }
        }
        None => {}
    }
}

/// Gives the time until the key should be looked at again.
fn serve(ctx: &Ctx, place: &Place) -> Millis {
    let name = place.visit(ctx);
    let name = name.as_str();
    eviction::write_back_if(ctx, name, || ctx.serves(name));
    if !ctx.serves(name) {
        return dismiss(ctx, place, |id| waiters::redirect(ctx, &[id]));
    }
    // A primary that has lost its replicas may be the losing side of a split.
    if !ctx.accepts_writes(name) {
        return REFUSED_RETRY;
    }
    match transact(ctx, name, |_| ()) {
        Ok(Some(())) => HELD_CHECK,
        Ok(None) => EXTERNAL_CHECK,
        Err(error) => dismiss(ctx, place, |id| waiters::refuse(ctx, &[id], error.clone())),
    }
}

/// Ends a batch of waits that cannot succeed. The next batch is due at once.
fn dismiss(ctx: &Ctx, place: &Place, end: impl Fn(WaiterId)) -> Millis {
    if let Some(mut queue) = find(ctx, place.as_ref()) {
        for _ in 0..BATCH {
            let Some(id) = queue.line.head() else { break };
            queue.line.leave(id);
            stats::WAITS_ABANDONED.add(1);
            end(id);
        }
    }
    0
}

pub fn waiting(ctx: &Ctx, place: PlaceRef<'_>) -> usize {
    find(ctx, place).map_or(0, |queue| queue.line.waiting())
}

pub fn all_waiting(ctx: &Ctx) -> usize {
    let queues = QUEUES.get(ctx);
    queues.values().map(|queue| queue.line.waiting()).sum()
}

/// For a demotion, which has already ended every wait.
pub fn forget(ctx: &Ctx) {
    for (_, mut queue) in QUEUES.get(ctx).drain() {
        queue.alarm.clear(ctx);
    }
}
