//! The CBF commands: parse, decide, store, replicate, reply.

use std::ffi::CStr;

use super::guard::{self, Guard};
use super::options::Reservation;
use super::{limits, store};
use crate::host::command::{Access, Command, Handler, Keys};
use crate::host::key::{Class, Found};
use crate::host::syntax::{Arg, KEY};
use crate::host::{Args, Ctx, Error, Result, Str};

const ITEM: &[Arg] = &[KEY, Arg::string(c"item")];
const ITEMS: &[Arg] = &[KEY, Arg::string(c"item").repeated()];
const EACH_LAYER: &CStr = c"O(L) for a filter of L layers";
const EACH_ITEM: &CStr = c"O(N*L) for N items and a filter of L layers";

/// Reads the arguments of a command for one item, or for `MANY`.
#[inline(always)]
fn key_and_items<'a, const MANY: bool>(args: &mut Args<'a>) -> Result<(Str<'a>, &'a [Str<'a>])> {
    let key = args.word("key")?;
    if MANY {
        return Ok((key, args.words("item")?));
    }
    let items = args.rest();
    args.word("item")?;
    args.end()?;
    Ok((key, items))
}

/// Starts the reply of such a command. One flag for each item must follow.
#[inline]
fn begin_reply<const MANY: bool>(ctx: &Ctx, items: &[Str<'_>]) {
    if MANY {
        ctx.reply_array(items.len());
    }
}

pub static RESERVE: Command = Command {
    name: c"cbf.reserve",
    summary: c"Creates an empty counting Bloom filter.",
    complexity: c"O(N) in the capacity",
    flags: c"write deny-oom",
    acl: c"write slow",
    keys: Keys::One(Access::Write),
    syntax: &[
        KEY,
        Arg::double(c"error-rate"),
        Arg::integer(c"capacity"),
        Arg::one_of(
            c"growth",
            &[
                Arg::integer(c"n").after(c"EXPANSION"),
                Arg::flag(c"NONSCALING"),
            ],
        )
        .optional(),
        Arg::flag(c"GUARD").optional(),
    ],
    handler: Handler::new(reserve),
};

fn reserve(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    let reservation = Reservation::parse(&mut args, ctx.random())?;
    let mut key = ctx.write(name);
    match key.find::<super::Value>() {
        Found::Nothing => {}
        Found::Own(_) => return Err(Error::new("the filter already exists")),
        _ => return Err(Error::wrong_type()),
    }
    key.set_value(Box::new(limits::reserve(ctx, name, reservation)?));
    key.commit(&[(Class::Module, c"cbf.reserve")]);
    ctx.reply_ok();
    Ok(())
}

pub static READY: Command = Command {
    name: c"cbf.ready",
    summary: c"Declares that a guard holds every item of its table, so that it may say no.",
    complexity: c"O(1)",
    flags: c"write fast",
    acl: c"write fast",
    keys: Keys::One(Access::Write),
    syntax: &[KEY],
    handler: Handler::new(ready),
};

fn ready(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    args.end()?;
    let mut key = ctx.write(name);
    let Some(guard) = &mut store::filter_mut(&mut key)?.guard else {
        return Err(store::not_a_guard(&key));
    };
    let was_ready = std::mem::replace(guard, Guard::new(true)).is_ready();
    guard::announce(ctx);
    // Even if nothing changes here: a replica that has restarted may be waiting for it.
    ctx.replicate_verbatim();
    if !was_ready {
        key.commit(&[(Class::Module, c"cbf.ready")]);
    }
    ctx.reply_ok();
    Ok(())
}

pub static ADD: Command = Command {
    name: c"cbf.add",
    summary: c"Counts an item in a filter.",
    complexity: EACH_LAYER,
    flags: c"write deny-oom fast",
    acl: c"write fast",
    keys: Keys::One(Access::ReadWrite),
    syntax: ITEM,
    handler: Handler::new(add::<false>),
};

pub static MADD: Command = Command {
    name: c"cbf.madd",
    summary: c"Counts several items in a filter.",
    complexity: EACH_ITEM,
    syntax: ITEMS,
    handler: Handler::new(add::<true>),
    ..ADD
};

fn add<const MANY: bool>(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, items) = key_and_items::<MANY>(&mut args)?;
    let mut key = ctx.write(name);
    let value = store::filter_mut(&mut key)?;
    begin_reply::<MANY>(ctx, items);
    limits::add(ctx, name, value, items, true, |new| ctx.reply_flag(new));
    key.commit(&[(Class::Module, c"cbf.add")]);
    Ok(())
}

pub static DEL: Command = Command {
    name: c"cbf.del",
    summary: c"Takes one count of an item out of a filter.",
    flags: c"write fast",
    handler: Handler::new(delete::<false>),
    ..ADD
};

pub static MDEL: Command = Command {
    name: c"cbf.mdel",
    summary: c"Takes one count of each of several items out of a filter.",
    complexity: EACH_ITEM,
    syntax: ITEMS,
    handler: Handler::new(delete::<true>),
    ..DEL
};

fn delete<const MANY: bool>(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, items) = key_and_items::<MANY>(&mut args)?;
    let mut key = ctx.write(name);
    let value = store::filter_mut(&mut key)?;
    begin_reply::<MANY>(ctx, items);
    // The primary sends only the deletes that it made, so the state of the guard here is no matter.
    if value.is_loading() && !ctx.is_replay() {
        items.iter().for_each(|_| ctx.reply_flag(false));
        return Ok(());
    }
    let mut changed = false;
    value.filter.remove_each(items, |removed| {
        changed |= removed;
        ctx.reply_flag(removed);
    });
    if changed {
        ctx.replicate_verbatim();
        key.commit(&[(Class::Module, c"cbf.del")]);
    }
    Ok(())
}

pub static EXISTS: Command = Command {
    name: c"cbf.exists",
    summary: c"Tells whether an item may be in a filter.",
    complexity: EACH_LAYER,
    flags: c"readonly fast",
    acl: c"read fast",
    keys: Keys::One(Access::Read),
    syntax: ITEM,
    handler: Handler::new(exists::<false>),
};

pub static MEXISTS: Command = Command {
    name: c"cbf.mexists",
    summary: c"Tells whether each of several items may be in a filter.",
    complexity: EACH_ITEM,
    syntax: ITEMS,
    handler: Handler::new(exists::<true>),
    ..EXISTS
};

fn exists<const MANY: bool>(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, items) = key_and_items::<MANY>(&mut args)?;
    let key = ctx.read(name);
    let value = store::filter(&key)?;
    begin_reply::<MANY>(ctx, items);
    if value.is_loading() {
        items.iter().for_each(|_| ctx.reply_flag(true));
    } else if let [item] = items {
        ctx.reply_flag(value.filter.contains(item.bytes()));
    } else {
        value
            .filter
            .contains_each(items, |maybe| ctx.reply_flag(maybe));
    }
    Ok(())
}

pub static COUNT: Command = Command {
    name: c"cbf.count",
    summary: c"Returns at least the number of times that an item is in a filter.",
    handler: Handler::new(count),
    ..EXISTS
};

fn count(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, items) = key_and_items::<false>(&mut args)?;
    let key = ctx.read(name);
    let value = store::filter(&key)?;
    let count = value.filter.count(items[0].bytes());
    reply_count(ctx, count.max(value.is_loading().into()));
    Ok(())
}

fn reply_count(ctx: &Ctx, count: u64) {
    ctx.reply_integer(count.try_into().unwrap_or(i64::MAX));
}

pub static INFO: Command = Command {
    name: c"cbf.info",
    summary: c"Returns a filter's size, error rate and state.",
    syntax: &[KEY],
    handler: Handler::new(info),
    ..EXISTS
};

fn info(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    args.end()?;
    let key = ctx.read(name);
    let value = store::filter(&key)?;
    let filter = &value.filter;
    let counts = [
        ("capacity", filter.capacity()),
        ("items", filter.items()),
        ("bytes", filter.bytes()),
        ("layers", filter.layers.len() as u64),
        ("expansion", filter.settings.expansion.into()),
        ("guard", value.guard.is_some().into()),
    ];
    let rates = [
        ("error_rate", filter.error_rate()),
        ("target_error_rate", filter.settings.error_rate),
    ];
    ctx.reply_map(counts.len() + rates.len() + 1);
    for (field, count) in counts {
        ctx.reply_bytes(field);
        reply_count(ctx, count);
    }
    for (field, rate) in rates {
        ctx.reply_bytes(field);
        ctx.reply_double(rate);
    }
    ctx.reply_bytes("state");
    ctx.reply_bytes(if value.is_loading() {
        "loading"
    } else {
        "ready"
    });
    Ok(())
}
