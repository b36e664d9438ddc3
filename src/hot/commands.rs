//! The HOT commands.

use super::driver::{DRIVER, steady};
use super::hook::DETECTOR;
use super::keyspace::ServerKeys;
use super::names::{MAX_KEY_BYTES, copy_name, source_of};
use super::{MAX_KEYS, MAX_VALUE_BYTES, options, sync};
use crate::cache::{self, entry::Entry};
use crate::host::command::{Access, Command, Handler, Keys};
use crate::host::key::Found;
use crate::host::slot::Slot;
use crate::host::syntax::{Arg, KEY, WAIT};
use crate::host::{Args, Ctx, Error, PlaceRef, Result, Str, waiters};

pub static ALL: &[&Command] = &[&TOP, &PROMOTE, &DEMOTE, &SYNC, &LIST];

/// The categories of KEYS.
const REVEALS_NAMES: &std::ffi::CStr = c"keyspace read slow dangerous";

static TOP: Command = Command {
    name: c"hot.top",
    summary:
        c"Returns the most-read keys of the last second on this node, with their reads a second.",
    complexity: c"O(1)",
    flags: c"readonly",
    acl: REVEALS_NAMES,
    keys: Keys::None {
        tips: c"nondeterministic_output request_policy:all_nodes response_policy:special",
    },
    syntax: &[Arg::number_option(c"COUNT", c"count")],
    handler: Handler::new(top),
};

fn top(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let count = options::top(&mut args)?;
    let mut detector = DETECTOR.get(ctx);
    let keys = detector.top(count, steady());
    ctx.reply_array(keys.len());
    for (name, rate) in keys {
        ctx.reply_array(2);
        ctx.reply_bytes(name);
        ctx.reply_integer(rate as i64);
    }
    Ok(())
}

static PROMOTE: Command = Command {
    name: c"hot.promote",
    summary: c"Keeps copies of a key on several primaries, and returns their names.",
    complexity: c"O(N) where N is the number of primaries",
    flags: c"write",
    acl: c"write string slow",
    keys: Keys::One(Access::ReadWrite),
    syntax: &[
        KEY,
        Arg::number_option(c"COPIES", c"count"),
        Arg::number_option(c"FOR", c"for-ms"),
    ],
    handler: Handler::new(promote),
};

fn promote(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    let options = options::promote(&mut args)?;
    check_source(ctx, name)?;
    let (key, mut driver) = (PlaceRef::new(ctx, name).to_place(), DRIVER.get(ctx));
    let now = driver.begin(ctx).steady;
    if !driver.node.source.is_promoted(&key, now) {
        if !driver.node.source.has_room(MAX_KEYS.get() as usize, now) {
            return Err(MAX_KEYS.exceeded("promoted keys"));
        }
        if ctx.memory_is_full(name) {
            return Err(Error::coded(
                "OOM",
                "command not allowed when used memory > 'maxmemory'.",
            ));
        }
    }
    let slots = driver
        .node
        .promote(&key, options.copies, now + options.duration);
    reply_copies(ctx, &key.name, slots);
    driver.schedule(ctx);
    Ok(())
}

fn check_source(ctx: &Ctx, name: Str<'_>) -> Result {
    if source_of(name.bytes()).is_some() {
        return Err(Error::new("key is a copy: promote its source"));
    }
    if name.bytes().len() > MAX_KEY_BYTES {
        return Err(Error::new(format_args!(
            "key is too long to promote: the limit is {MAX_KEY_BYTES} bytes"
        )));
    }
    if matches!(ctx.peek(name).find::<Entry>(), Found::Other) {
        return Err(Error::wrong_type());
    }
    let limit = MAX_VALUE_BYTES.get();
    match cache::with_fresh(ctx, name, |value, _| value.len()) {
        Some(bytes) if bytes as i64 > limit => Err(Error::new(format_args!(
            "a value of {bytes} bytes is too large to copy: cacheguard.hot-max-value-size is {limit}"
        ))),
        _ => Ok(()),
    }
}

fn reply_copies(ctx: &Ctx, source: &[u8], slots: &[Slot]) {
    ctx.reply_array(slots.len());
    for &slot in slots {
        ctx.reply_bytes(copy_name(source, slot));
    }
}

static DEMOTE: Command = Command {
    name: c"hot.demote",
    summary: c"Ends a key's promotion and removes its copies.",
    complexity: c"O(N) where N is the number of copies",
    flags: c"write",
    acl: c"write string slow",
    keys: Keys::One(Access::Write),
    syntax: &[KEY],
    handler: Handler::new(demote),
};

fn demote(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let key = PlaceRef::new(ctx, args.word("key")?).to_place();
    args.end()?;
    let mut driver = DRIVER.get(ctx);
    ctx.reply_flag(driver.node.source.demote(&key, steady()));
    driver.schedule(ctx);
    Ok(())
}

// It is flagged as a write because only the primary can answer it.
static SYNC: Command = Command {
    name: c"hot.sync",
    summary: c"Tells whether every copy of a key has caught up with it or is gone, and can wait for that.",
    complexity: c"O(N) where N is the number of copies",
    flags: c"write blocking",
    acl: c"write string slow blocking",
    keys: Keys::One(Access::Write),
    syntax: &[KEY, WAIT],
    handler: Handler::new(sync),
};

fn sync(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let key = PlaceRef::new(ctx, args.word("key")?).to_place();
    let wait = options::sync(&mut args)?;
    let mut driver = DRIVER.get(ctx);
    let turn = driver.begin(ctx);
    let (node, keys) = (&mut driver.node, &mut ServerKeys(ctx));
    // A value from the middle of a transaction may never be committed, so it must not be copied.
    let barrier = (ctx.may_block() || !node.source.has_changed(&key, turn.steady, keys))
        .then(|| node.barrier(&key, turn, keys));
    driver.schedule(ctx);
    let Some(barrier) = barrier else {
        ctx.reply_flag(false);
        return Ok(());
    };
    let passed = driver.node.has_passed(&key, &barrier, turn.steady);
    if passed || wait == 0 || !ctx.may_block() {
        ctx.reply_flag(passed);
    } else {
        let id = waiters::block(ctx, &args, &sync::WAITING, key.clone(), wait)?;
        driver.syncs.wait(ctx, key, id, barrier);
    }
    Ok(())
}

static LIST: Command = Command {
    name: c"hot.list",
    summary:
        c"Returns the keys of this database that are promoted on this node, each with its copies.",
    complexity: c"O(N) where N is the number of copies of all promoted keys",
    flags: c"readonly",
    acl: REVEALS_NAMES,
    keys: Keys::None {
        tips: c"nondeterministic_output request_policy:all_shards",
    },
    syntax: &[],
    handler: Handler::new(list),
};

fn list(ctx: &Ctx, mut args: Args<'_>) -> Result {
    args.end()?;
    let (db, driver) = (ctx.db(), DRIVER.get(ctx));
    let keys: Vec<_> = driver
        .node
        .source
        .promoted(steady())
        .filter(|(key, _)| key.db == db)
        .collect();
    ctx.reply_array(keys.len());
    for (key, slots) in keys {
        ctx.reply_array(2);
        ctx.reply_bytes(&key.name);
        reply_copies(ctx, &key.name, slots);
    }
    Ok(())
}
