//! Cuts a wait short if its connection holds a lease or a lock and has more commands queued behind it.
//!
//! The API does not tell, so this reads CLIENT LIST. Commands that arrived after the wait show in
//! `qbuf`. Those that came in its packet show there up to Redis 7.4, in `argv-mem` on Redis 8, and
//! nowhere on Valkey. So on Valkey a connection that has once been seen to queue commands behind a
//! wait is taken to do so from then on.
//!
//! Valkey walks all its connections for each CLIENT LIST, whichever ones are asked for. So one call
//! asks about many, and the watch rests in proportion to the time that it has taken.

use std::collections::VecDeque;

use ahash::AHashSet;

use super::call::{Mode, Word};
use super::timer::{self, Alarm};
use super::waiters::{self, Blocked, WaiterId};
use super::{ClientId, Ctx, Global, clock, family};

/// How often a waiting connection that holds something is looked at.
const PERIOD: Micros = 4000;
/// One step passes this many waiters at most, and asks the server about this many.
const PASSED: usize = 1024;
const ASKED: usize = 64;
/// The watch takes one part in this many of the server's time.
const SHARE: i64 = 5;
/// A step that seems longer than this was most likely interrupted.
const LONGEST_STEP: Micros = 2000;

/// Times are on the steady clock.
type Micros = i64;

#[derive(Default)]
struct Watch {
    /// Waiters, some of which have left, with the time of their next look.
    line: VecDeque<(Micros, WaiterId)>,
    alarm: Alarm,
    /// Until when the steps so far have used up the watch's share.
    resting_until: Micros,
    multiplexing: AHashSet<ClientId>,
}

static WATCH: Global<Watch> = Global::new(Watch::default);

impl Watch {
    fn push(&mut self, id: WaiterId, now: Micros) {
        // The same time for all waiters, so that they share a step.
        self.line.push_back((now - now % PERIOD + PERIOD, id));
    }

    fn schedule(&mut self, ctx: &Ctx, now: Micros) {
        let Some(&(first, _)) = self.line.front() else {
            return self.line.shrink_to(PASSED);
        };
        let due = ctx.now() + (first.max(self.resting_until) - now + 999) / 1000;
        (self.alarm).ring_by(ctx, due, |due| timer::at_ungated(ctx, due, step));
    }

    /// Takes the waiters that are due and hold something. One that holds nothing cannot come to.
    fn take_due(&mut self, ctx: &Ctx, now: Micros) -> Vec<(WaiterId, Blocked)> {
        let holds = |client| family::all().iter().any(|f| (f.holds)(ctx, client));
        let due = self.line.partition_point(|&(due, _)| due <= now);
        std::iter::from_fn(|| self.line.pop_front())
            .take(due.min(PASSED))
            .filter_map(|(_, id)| Some((id, waiters::blocked(ctx, id)?)))
            .filter(|(_, blocked)| holds(blocked.client))
            .take(ASKED)
            .collect()
    }

    /// `line` is the connection's in CLIENT LIST.
    fn has_commands_queued(&mut self, blocked: Blocked, line: &str) -> bool {
        let queued = field(line, " qbuf=") > Some(0)
            || field(line, " argv-mem=") > Some(blocked.command_bytes as u64);
        let on_valkey = || line.contains(" capa=");
        if queued && on_valkey() {
            self.multiplexing.insert(blocked.client);
        }
        queued || self.multiplexing.contains(&blocked.client)
    }
}

fn field(line: &str, name: &str) -> Option<u64> {
    let (_, rest) = line.split_once(name)?;
    rest.split(' ').next()?.parse().ok()
}

fn client_list(ctx: &Ctx, holders: &[(WaiterId, Blocked)]) -> Option<String> {
    holders.first()?;
    let mut words = vec![Word::Bytes(b"LIST"), Word::Bytes(b"ID")];
    words.extend(holders.iter().map(|(_, b)| Word::Int(b.client as i64)));
    let reply = ctx.call(Mode::Local, c"CLIENT", &words).ok()?;
    Some(String::from_utf8_lossy(reply.bytes()?).into_owned())
}

fn step(ctx: &Ctx) {
    let (started, mut watch) = (clock::steady_micros(), WATCH.get(ctx));
    watch.alarm.clear(ctx);
    // The timer counts whole milliseconds, and may come a part of one early.
    let holders = watch.take_due(ctx, started + 1000);
    let list = client_list(ctx, &holders).unwrap_or_default();
    for line in list.lines() {
        let client = field(line, "id=");
        let Some(&(id, blocked)) = holders.iter().find(|(_, b)| Some(b.client) == client) else {
            continue;
        };
        if watch.has_commands_queued(blocked, line) {
            timer::at_ungated(ctx, 0, move |ctx| waiters::cut_short(ctx, id));
        } else {
            watch.push(id, started + 1000);
        }
    }
    let now = clock::steady_micros();
    let spent = (now - started).min(LONGEST_STEP);
    // Time that has passed unused counts for up to a period.
    watch.resting_until = watch.resting_until.max(started - PERIOD) + spent * SHARE;
    watch.schedule(ctx, now);
}

/// For a wait that has just begun.
pub(super) fn watch(ctx: &Ctx, id: WaiterId) {
    let (now, mut watch) = (clock::steady_micros(), WATCH.get(ctx));
    watch.push(id, now);
    watch.schedule(ctx, now);
}

pub(super) fn forget(ctx: &Ctx, client: ClientId) {
    WATCH.get(ctx).multiplexing.remove(&client);
}
