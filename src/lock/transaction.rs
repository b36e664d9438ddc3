//! The one way in which a lock changes, for commands and for the timer.
//!
//! A transaction first brings the lock up to date: it writes back an evicted lock, removes the holds
//! that ran out or were forfeited, and serves the queue. So no command can slip in ahead of a
//! hand-over that the timer has not yet made. It then runs the command and stores the result.
//! Each change is replicated as it is made.

use std::cell::RefMut;
use std::ffi::CStr;

use smallvec::SmallVec;

use super::format::{self, Change};
use super::line::{Forfeit, Step};
use super::owner::Owner;
use super::queues::{self, Queue};
use super::state::{Grant, Lock, Mode, Moment, Refusal, Request};
use super::value::{self, Standing};
use super::{FENCES, MAX_HOLDERS, connections, eviction, stats};
use crate::host::key::Class;
use crate::host::waiters::{self, WaiterId};
use crate::host::{Ctx, Error, Followed, KeyMut, Millis, PlaceRef, Result, Str};

type Events = SmallVec<[(Class, &'static CStr); 4]>;

pub struct Transaction<'a> {
    ctx: &'a Ctx,
    name: Str<'a>,
    place: PlaceRef<'a>,
    lock: &'a mut Lock,
    queue: Option<RefMut<'a, Queue>>,
    /// One for each kind of change, in order.
    events: &'a mut Events,
}

/// Runs `command` on the lock at a key. `None` means that a `SET NX` lock stands there.
#[inline]
pub fn transact<T>(
    ctx: &Ctx,
    name: Str<'_>,
    command: impl FnOnce(&mut Transaction) -> T,
) -> Result<Option<T>> {
    run(ctx, name, false, command)
}

/// As [`transact`], for a command that ends a hold or sets its deadline afresh. For a sole hold that
/// need not know of an EXPIRE.
#[inline]
pub fn transact_afresh<T>(
    ctx: &Ctx,
    name: Str<'_>,
    command: impl FnOnce(&mut Transaction) -> T,
) -> Result<Option<T>> {
    run(ctx, name, true, command)
}

#[inline(always)]
fn run<T>(
    ctx: &Ctx,
    name: Str<'_>,
    afresh: bool,
    command: impl FnOnce(&mut Transaction) -> T,
) -> Result<Option<T>> {
    eviction::write_back(ctx, name);
    let mut key = ctx.write(name);
    let (mut new, mut events) = (Lock::default(), Events::new());
    let (expires_at, lock) = match value::standing(&key)? {
        Standing::External => return Ok(None),
        Standing::Free => (None, &mut new),
        Standing::Held(lock) => (
            (!(afresh && lock.is_held_once()))
                .then(|| key.expires_at())
                .flatten(),
            key.value_mut().expect("it was just found"),
        ),
    };
    let place = PlaceRef::new(ctx, name);
    let mut transaction = Transaction {
        ctx,
        name,
        place,
        lock,
        queue: queues::find(ctx, place),
        events: &mut events,
    };
    if let Some(end) = expires_at {
        transaction.end_holds_by(end);
    }
    transaction.lapse();
    transaction.serve_queue();
    let result = command(&mut transaction);

    let life = Life::of(transaction.lock);
    drop(transaction);
    if !events.is_empty() {
        store(key, new, life, &mut events);
    }
    Ok(Some(result))
}

/// Makes a change that a primary has decided.
pub fn apply(ctx: &Ctx, name: Str<'_>, change: Change<'_>) -> Result {
    let place = PlaceRef::new(ctx, name);
    if let Change::Aside(stored) = change {
        eviction::copy_aside(ctx, place, format::decode(stored).ok());
        ctx.replicate_verbatim();
        return Ok(());
    }
    let mut key = ctx.write(name);
    let mut new = Lock::default();
    let existed = matches!(value::standing(&key)?, Standing::Held(_));
    let lock = key.value_mut().unwrap_or(&mut new);
    change.apply(lock);
    eviction::sweep_if_pinned(ctx, place, lock);
    let life = Life::of(lock);
    if let Change::Hold(_, _, grant) = change {
        FENCES.observe(grant.fence);
    }
    if existed || life != Life::Over {
        let mut events = Events::from_slice(&[(Class::Module, value::APPLY)]);
        store(key, new, life, &mut events);
        ctx.replicate_verbatim();
        queues::wake(ctx, place);
    }
    Ok(())
}

/// How long a lock's key lasts.
#[derive(PartialEq)]
enum Life {
    Over,
    /// The deadline of its last hold.
    Until(Millis),
    Pinned,
}

impl Life {
    #[inline]
    fn of(lock: &Lock) -> Self {
        match lock.holders.deadlines() {
            None => Self::Over,
            Some(_) if lock.pinned.is_some() => Self::Pinned,
            Some((_, latest)) => Self::Until(latest),
        }
    }
}

/// `new` is free unless the key had no lock.
#[inline(always)]
fn store(mut key: KeyMut, new: Lock, life: Life, events: &mut Events) {
    if !new.holders.is_empty() {
        key.set_value(Box::new(new));
    }
    match life {
        Life::Until(latest) => key.expire_at(Some(latest)),
        Life::Pinned => key.expire_at(None),
        Life::Over => {
            key.delete();
            events.push((Class::Generic, c"del"));
        }
    }
    key.commit(events);
}

#[inline]
fn moment(ctx: &Ctx) -> Moment<'static> {
    Moment {
        now_us: ctx.now_micros(),
        fences: &FENCES,
        max_holders: MAX_HOLDERS.get() as usize,
    }
}

#[inline]
pub fn reply_grant(ctx: &Ctx, owner: &[u8], fence: i64) {
    ctx.reply_array(2);
    ctx.reply_bytes(owner);
    ctx.reply_integer(fence);
}

#[cold]
pub fn error_for(refusal: Refusal) -> Error {
    let held_as = |mode| Error::new(format_args!("this owner already holds the lock as {mode}"));
    match refusal {
        Refusal::Busy => unreachable!("a busy lock is no error"),
        Refusal::Crowded => MAX_HOLDERS.exceeded("holders of this lock"),
        Refusal::HeldAs(Mode::Exclusive) => held_as("exclusive".into()),
        Refusal::HeldAs(Mode::Shared) => held_as("SHARED".into()),
        Refusal::HeldAs(Mode::Permits(n)) => held_as(format!("PERMITS {n}")),
        Refusal::TooDeep => Error::new("this owner has too many REENTRANT holds"),
    }
}

impl Transaction<'_> {
    pub fn is_holder(&self, owner: &[u8]) -> bool {
        self.lock.holders.get(owner).is_some()
    }

    #[inline]
    pub fn acquire(&mut self, request: &Request) -> std::result::Result<Grant, Refusal> {
        let ahead = self.queue.as_ref().is_some_and(|q| q.line.waiting() > 0);
        // A script has no connection of its own, so an EPHEMERAL hold stays with the one that it has.
        let tied_to = self
            .lock
            .holders
            .get(&request.owner)
            .and_then(|hold| hold.tied_to);
        let retied = tied_to
            .filter(|_| self.ctx.in_script())
            .map(|connection| Request {
                connection,
                ..request.clone()
            });
        let request = retied.as_ref().unwrap_or(request);
        let grant = self.lock.acquire(request, ahead, moment(self.ctx))?;
        self.granted(request, grant);
        Ok(grant)
    }

    /// Replicas repeat the command itself, which is the cheapest form. It has the same effect there,
    /// since they have been told which holds ran out before it.
    #[inline]
    pub fn release(&mut self, owner: &[u8]) -> bool {
        let released = self.lock.release(owner);
        if released {
            self.ctx.replicate_verbatim();
            self.announce(c"lock.release");
            self.serve_queue();
        }
        released
    }

    pub fn extend(&mut self, owner: &[u8], ttl: Millis) -> bool {
        let Some(grant) = self.lock.extend(owner, self.ctx.now() + ttl) else {
            return false;
        };
        self.record(Change::Hold(owner, self.lock.mode, grant), c"lock.extend");
        self.serve_queue();
        true
    }

    /// Keeps a later change from undoing an EXPIRE that has shortened the key's life.
    fn end_holds_by(&mut self, end: Millis) {
        let holders = &self.lock.holders;
        if holders.deadlines().is_none_or(|(_, latest)| latest <= end) || self.ctx.is_replay() {
            return;
        }
        let late = holders.iter().filter(|(_, hold)| hold.deadline > end);
        for owner in late.map(|(owner, _)| owner.clone()).collect::<Vec<_>>() {
            let cut = self.lock.holders.update(&owner, |hold| {
                hold.deadline = end;
                hold.grant()
            });
            let grant = cut.expect("it was just listed");
            self.record(Change::Hold(&owner, self.lock.mode, grant), c"lock.extend");
        }
    }

    #[inline]
    fn lapse(&mut self) {
        let Some((earliest, _)) = self.lock.holders.deadlines() else {
            return;
        };
        let now = self.ctx.now();
        if earliest < now && !self.ctx.is_replay() {
            stats::EXPIRED.add(self.lock.holders.lapse(now) as u64);
            self.record(Change::Lapse(now), c"lock.expire");
        }
    }

    #[inline(always)]
    fn serve_queue(&mut self) {
        // A release that is replayed from the AOF frees nothing for today's waiters.
        if self.queue.is_some() && !self.ctx.is_replay() {
            self.advance();
        }
    }

    fn advance(&mut self) {
        let Some(queue) = &mut self.queue else {
            return;
        };
        let (mode, at) = (self.lock.mode, moment(self.ctx));
        let steps = queue.line.advance(self.lock, at);
        queue.follow(self.ctx, self.lock, at);
        for step in steps {
            match step {
                Step::Forfeited(owner, grant) => {
                    stats::FORFEITED.add(1);
                    self.record(Change::Hold(&owner, mode, grant), c"lock.release");
                }
                Step::Answered(id, request, Ok(grant)) => {
                    self.granted(&request, grant);
                    self.hand_over(id, request.owner, grant.fence);
                }
                Step::Answered(id, _, Err(refusal)) => {
                    waiters::refuse(self.ctx, &[id], error_for(refusal));
                }
            }
        }
    }

    fn hand_over(&self, id: WaiterId, owner: Owner, fence: i64) {
        stats::HANDED_OVER.add(1);
        let (key, told) = (Followed::new(self.ctx, self.place), owner.clone());
        waiters::answer_or_undo(
            self.ctx,
            id,
            move |ctx| reply_grant(ctx, &told, fence),
            move |ctx| queues::forfeit(ctx, key.place(ctx), owner, Forfeit::Undelivered { fence }),
        );
    }

    #[inline]
    fn granted(&mut self, request: &Request, grant: Grant) {
        stats::GRANTED.add(1);
        let (ctx, place, owner) = (self.ctx, self.place, &request.owner);
        self.lock.holders.update(owner, |hold| {
            connections::record(ctx, request.connection, place, owner, hold);
        });
        self.record(Change::Hold(owner, request.mode, grant), c"lock.acquire");
    }

    #[inline]
    fn record(&mut self, change: Change<'_>, event: &'static CStr) {
        value::replicate(self.ctx, self.name, change);
        self.announce(event);
    }

    #[inline]
    fn announce(&mut self, event: &'static CStr) {
        if self.events.last().is_none_or(|&(_, last)| last != event) {
            self.events.push((Class::Module, event));
        }
    }
}
