//! What fan-out and detection learn from the command filter. This runs for every command.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::detector::Detector;
use super::driver::{DRIVER, Driver};
use super::{MAX_LEASE, names};
use crate::host::args::integer_in;
use crate::host::filter::Seen;
use crate::host::{Ctx, Global, clock};

pub static DETECTOR: Global<Detector> = Global::new(|| Detector::new(rand::random()));

/// How many reads pass before the next sample. The server's lock orders its users.
static SKIP: AtomicU32 = AtomicU32::new(0);

/// These may write a key named by any argument. Other commands are taken to write only the first two.
const WRITES_MANY: [&str; 6] = ["del", "unlink", "mset", "msetnx", "msetex", "migrate"];

/// Common commands that name a key and leave it as it is.
const WRITES_NONE: [&str; 9] = [
    "exists",
    "ttl",
    "pttl",
    "type",
    "strlen",
    "getrange",
    "watch",
    "hot.sync",
    "hot.promote",
];

#[inline]
pub fn observe(ctx: &Ctx, command: &mut Seen<'_>) {
    if command.is("get") || command.is("cache.getorload") || command.is("cache.get") {
        count_read(ctx, command, 1);
    } else if command.is("set") {
        hint_writes(ctx, command, || 1);
    } else {
        observe_other(ctx, command);
    }
}

#[inline(never)]
fn observe_other(ctx: &Ctx, command: &mut Seen<'_>) {
    if command.is("mget") {
        (1..command.words()).for_each(|at| count_read(ctx, command, at));
    } else if command.is("exec") {
        let mut driver = DRIVER.get(ctx);
        if driver.node.source.hint_exec() {
            driver.schedule(ctx);
        }
    } else if command.is("cluster") {
        let changes = [&b"setslot"[..], b"addslots", b"addslotsrange"];
        if command.word(1).is_some_and(|word| {
            changes
                .iter()
                .any(|change| word.eq_ignore_ascii_case(change))
        }) {
            DRIVER.get(ctx).distrust_map(ctx);
        }
    } else if command.is("restore-asking") && moves_a_copy(command) {
        // MIGRATE sends the time that is left, so a stall here would lengthen the copy's lease.
        // Read as an absolute time it is long past: the copy is dropped, and its source sends another.
        command.append("ABSTTL");
    } else {
        let many = || WRITES_MANY.iter().any(|name| command.is(name));
        hint_writes(ctx, command, || if many() { usize::MAX } else { 2 });
    }
}

#[inline]
fn count_read(ctx: &Ctx, command: &Seen<'_>, at: usize) {
    match SKIP.load(Relaxed) {
        0 => sample(ctx, command, at),
        skip => SKIP.store(skip - 1, Relaxed),
    }
}

#[inline(never)]
fn sample(ctx: &Ctx, command: &Seen<'_>, at: usize) {
    if let Some(name) = command.word(at) {
        SKIP.store(
            DETECTOR.get(ctx).sample(name, clock::steady_roughly()),
            Relaxed,
        );
    }
}

/// Has the promoted keys among the first `count` arguments read once the command has run.
#[inline(always)]
fn hint_writes(ctx: &Ctx, command: &Seen<'_>, count: impl FnOnce() -> usize) {
    let mut driver = DRIVER.get(ctx);
    if driver.node.source.watch().is_empty() {
        return;
    }
    for name in (0..count()).map_while(|at| command.word(at + 1)) {
        if driver.node.source.watch().has(name) {
            hint_write(ctx, command, &mut driver, name);
        }
    }
}

#[cold]
fn hint_write(ctx: &Ctx, command: &Seen<'_>, driver: &mut Driver, name: &[u8]) {
    if !WRITES_NONE.iter().any(|read| command.is(read)) {
        driver.node.source.hint(name);
        driver.schedule(ctx);
    }
}

fn moves_a_copy(restore: &Seen<'_>) -> bool {
    restore
        .word(1)
        .is_some_and(|name| names::source_of(name).is_some())
        && restore
            .word(2)
            .is_some_and(|ttl| integer_in(ttl, "ttl", 1..=MAX_LEASE).is_ok())
}
