//! Runs the lease logic in the server: gives it keys and the time, and carries out what it decides.

use std::rc::Rc;

use super::leases::{Ending, Leases, Wake};
use super::token::Token;
use super::turn::{Answer, Status, Turn};
use super::{reply, settings, store};
use crate::host::timer::{self, Alarm};
use crate::host::waiters::{self, WaiterId, Waiting};
use crate::host::{Ctx, Error, Global, Place, PlaceRef, Str};

pub static LEASES: Global<Leases> = Global::new(Leases::default);
/// Set for the first of the leases' wake-ups, or earlier.
static ALARM: Global<Alarm> = Global::new(Alarm::default);

pub static WAITING: Waiting = Waiting {
    timed_out: |ctx| reply::send(ctx, Status::Busy, None, None),
    left: |ctx, place, id| {
        LEASES.get(ctx).leave(place.as_ref(), id, ctx.now());
        set_timer(ctx);
    },
};

/// For a key that holds nothing.
#[inline(always)]
fn turn<'a>(ctx: &Ctx, place: PlaceRef<'a>) -> Turn<'a> {
    Turn::new(
        place,
        ctx.now(),
        ctx.random(),
        settings::BREAKER_PAUSE.get(),
    )
}

/// Makes one decision about a key, stores its outcome and answers the waiters that it lets go.
/// `loaded` is the value that a FILL has brought.
pub fn decide<R>(
    ctx: &Ctx,
    name: Str<'_>,
    loaded: Option<Str<'_>>,
    decision: impl FnOnce(&mut Leases, &mut Turn<'_>) -> R,
) -> R {
    let (key, place) = (ctx.write(name), PlaceRef::new(ctx, name));
    let mut turn = turn(ctx, place);
    turn.foreign = !store::read_into(ctx, &key, &mut turn.state);
    let mut leases = LEASES.get(ctx);
    let outcome = decision(&mut leases, &mut turn);
    let answered = !leases.books.answers.is_empty();
    drop(leases);
    let loaded = loaded.map(|value| (value, turn.filled));
    if answered {
        let brought = loaded.map_or(&[][..], |(value, _)| value.bytes());
        let found = || {
            if turn.filled {
                brought
            } else {
                store::value(&key)
            }
        };
        deliver(ctx, place, brought, &found);
    }
    match loaded {
        Some((value, true)) => store::write(ctx, key, &turn.state, Some(value), store::VALUE_SET),
        _ if turn.changed => store::write(ctx, key, &turn.state, None, store::ENTRY_CHANGED),
        _ => drop(key),
    }
    set_timer(ctx);
    outcome
}

/// The replies go out after the running command has ended, and so after its writes.
#[cold]
fn deliver<'v>(ctx: &Ctx, place: PlaceRef<'_>, brought: &[u8], found: &dyn Fn() -> &'v [u8]) {
    let answers = std::mem::take(&mut LEASES.get(ctx).books.answers);
    let (mut brought_copy, mut found_copy) = (None::<Rc<[u8]>>, None::<Rc<[u8]>>);
    for (ids, answer) in answers {
        let send = |status, value: Option<Rc<[u8]>>| {
            let bytes = value.as_deref().map_or(0, <[u8]>::len);
            waiters::answer(ctx, &ids, bytes, move |ctx| {
                reply::send(ctx, status, value.as_deref(), None);
            });
        };
        match answer {
            Answer::Loaded => send(
                Status::Hit,
                Some(brought_copy.get_or_insert_with(|| brought.into()).clone()),
            ),
            Answer::Found(status) => {
                let share = || found_copy.get_or_insert_with(|| found().into()).clone();
                send(status, status.has_value().then(share));
            }
            Answer::Lease(token) => hand_over(ctx, ids[0], place.to_place(), token),
            Answer::WrongType => waiters::refuse(ctx, &ids, Error::wrong_type()),
            Answer::Redirect => waiters::redirect(ctx, &ids),
        }
    }
}

/// Gives a waiter its lease, or cancels it if the waiter turns out to have gone.
fn hand_over(ctx: &Ctx, id: WaiterId, place: Place, token: Token) {
    let text = token.to_text(&place.name);
    let cancel = move |ctx: &Ctx| {
        visit(ctx, &place, |leases, turn| {
            leases.finish(turn, &token, Ending::Cancelled, 0);
        });
    };
    waiters::answer_or_undo(
        ctx,
        id,
        move |ctx| reply::send(ctx, Status::Load, None, Some(&text)),
        move |ctx| {
            timer::at(ctx, 0, cancel);
        },
    );
}

/// [`decide`], from the timer.
fn visit(ctx: &Ctx, place: &Place, decision: impl FnOnce(&mut Leases, &mut Turn<'_>)) {
    let name = place.visit(ctx);
    if ctx.serves(name.as_str()) {
        decide(ctx, name.as_str(), None, decision);
    } else {
        LEASES.get(ctx).abandon(&turn(ctx, place.as_ref()));
        deliver(ctx, place.as_ref(), &[], &|| &[]);
        set_timer(ctx);
    }
}

/// For a demotion, which has ended every wait. The new primary finds the leases at their keys.
pub fn forget_leases(ctx: &Ctx) {
    LEASES.get(ctx).clear();
    ALARM.get(ctx).clear(ctx);
}

/// Answers the key's waiters after a write that gave it a value.
#[inline]
pub fn serve_waiters(ctx: &Ctx, name: Str<'_>) {
    let leases = LEASES.get(ctx);
    if !leases.has_no_waiters() && leases.has_waiters(PlaceRef::new(ctx, name)) {
        drop(leases);
        decide(ctx, name, None, Leases::settle);
    }
}

/// Must follow each change to the leases.
#[inline]
pub fn set_timer(ctx: &Ctx) {
    let Some((due, _)) = LEASES.get(ctx).next_wake() else {
        return;
    };
    (ALARM.get(ctx)).ring_by(ctx, due, |due| timer::at(ctx, due, wake));
}

/// Does one piece of what is due, so that the timer can end its turn between two.
fn wake(ctx: &Ctx) {
    ALARM.get(ctx).clear(ctx);
    let mut leases = LEASES.get(ctx);
    match leases.next_wake().filter(|(due, _)| *due <= ctx.now()) {
        Some((_, Wake::Key(place))) => {
            let place = place.clone();
            drop(leases);
            return visit(ctx, &place, Leases::settle);
        }
        Some((_, Wake::Sweep)) => leases.books.sweep(ctx.now()),
        None => {}
    }
    drop(leases);
    set_timer(ctx);
}
