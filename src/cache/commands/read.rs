//! CACHE.GETORLOAD and CACHE.GET.

use super::{JITTER_ARG, STALE_ARG, origins};
use crate::cache::driver::{self, WAITING};
use crate::cache::entry::Entry;
use crate::cache::leases::{Decision, Room};
use crate::cache::options::{self, Read, STALE};
use crate::cache::settings::{MAX_LEASES, MAX_ORIGIN_QUEUE};
use crate::cache::state::Held;
use crate::cache::turn::{Caller, Status};
use crate::cache::{reply, second_key, store};
use crate::cbf;
use crate::host::command::{Access, Command, Handler, Keys};
use crate::host::info::Counter;
use crate::host::key::Found;
use crate::host::syntax::{Arg, KEY, TTL, WAIT};
use crate::host::{Args, Ctx, Error, Key, Result, Str, waiters};

/// What a key has for a reader. Opening it so changes nothing that WATCH or tracking would see.
enum Cached<'k> {
    Fresh(&'k [u8]),
    Stale(&'k [u8]),
    Null,
    Nothing,
}

#[inline]
fn look<'k>(ctx: &Ctx, key: &'k Key<'_>) -> Result<Cached<'k>> {
    if let Some(value) = key.string() {
        return Ok(Cached::Fresh(value));
    }
    match key.find::<Entry>() {
        Found::Nothing => Ok(Cached::Nothing),
        Found::Own(entry) => Ok(match entry.held_at(ctx.now()) {
            Held::Value { fresh_until, .. } if ctx.now() < fresh_until => {
                Cached::Fresh(entry.value())
            }
            Held::Value { .. } => Cached::Stale(entry.value()),
            Held::Null { .. } => Cached::Null,
            Held::Nothing => Cached::Nothing,
        }),
        Found::String | Found::Other => Err(Error::wrong_type()),
    }
}

pub static GETORLOAD: Command = Command {
    name: c"cache.getorload",
    summary: c"Reads a key; on a miss, one caller gets a lease to load it while the others wait.",
    complexity: c"O(1), and O(log N) for a miss that waits or names an origin, among N that do",
    flags: c"write fast blocking",
    acl: c"write string fast blocking",
    keys: Keys::OneAndOptional(Access::ReadWrite, c"FILTER"),
    syntax: &[
        KEY,
        TTL,
        JITTER_ARG,
        STALE_ARG,
        Arg::number_option(c"LEASE", c"lease-ms"),
        WAIT,
        Arg::block(
            c"filter",
            &[Arg::key(c"filter-key", 1), Arg::string(c"item")],
        )
        .after(c"FILTER")
        .optional(),
        Arg::block(
            c"origin",
            &[
                Arg::string(c"name"),
                Arg::number_option(c"MAXLOADS", c"loads"),
                Arg::number_option(c"MAXRATE", c"per-second"),
                Arg::number_option(c"TRIP", c"failures"),
            ],
        )
        .after(c"ORIGIN")
        .optional(),
    ],
    handler: Handler::new(get_or_load),
};

fn get_or_load(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    let read = options::read(&mut args)?;
    if let Some(filter) = &read.filter {
        second_key::check(ctx, &args, name, filter.key, filter.key_position)?;
    }
    let key = ctx.read(name);
    let (status, value) = match look(ctx, &key)? {
        Cached::Fresh(value) => (Status::Hit, Some(value)),
        Cached::Null => (Status::Absent, None),
        found => {
            let stale = matches!(found, Cached::Stale(_));
            drop(key);
            return load(ctx, &args, name, &read, stale);
        }
    };
    reply_without_load(ctx, &read, status, value);
    Ok(())
}

/// Answers a read that spares its origin, which counts it as a hit.
#[inline(always)]
fn reply_without_load(ctx: &Ctx, read: &Read<'_, Str<'_>>, status: Status, value: Option<&[u8]>) {
    if let Some(origin) = read.origin {
        origins::note_hit(ctx, origin, read.limits);
    }
    reply::send(ctx, status, value, None);
}

/// The key has nothing fresh.
#[inline(never)]
fn load(
    ctx: &Ctx,
    args: &Args<'_>,
    name: Str<'_>,
    read: &Read<'_, Str<'_>>,
    stale: bool,
) -> Result {
    if let (Some(filter), false) = (&read.filter, stale)
        && cbf::guard_refuses(ctx, filter.key, filter.item.bytes())?
    {
        reply_without_load(ctx, read, Status::Absent, None);
        return Ok(());
    }
    let origin = read
        .origin
        .map(|origin| origins::note_read(ctx, origin, read.limits, !stale));
    let decision = match origin.transpose() {
        Ok(origin) => request(
            ctx,
            args,
            name,
            read,
            Caller {
                client: ctx.client(),
                lifetime: read.lifetime,
                lease: read.lease,
                origin,
            },
        )?,
        Err(_) if stale => Decision::Reply(Status::Stale, None),
        Err(too_many) => return Err(too_many),
    };
    match decision {
        Decision::Reply(status, token) => {
            let token = token.map(|token| token.to_text(name.bytes()));
            let key = status.has_value().then(|| ctx.write(name));
            reply::send(
                ctx,
                status,
                key.as_deref().map(store::value),
                token.as_ref().map(|text| &text[..]),
            );
            Ok(())
        }
        Decision::Wait => Ok(()),
        Decision::TooManyLeases => Err(MAX_LEASES.exceeded("keys being loaded")),
        Decision::QueueFull => Err(MAX_ORIGIN_QUEUE.exceeded("keys in the origin's queue")),
    }
}

fn request(
    ctx: &Ctx,
    args: &Args<'_>,
    name: Str<'_>,
    read: &Read<'_, Str<'_>>,
    caller: Caller,
) -> Result<Decision> {
    let room = Room {
        leases: MAX_LEASES.get() as usize,
        origin_queue: MAX_ORIGIN_QUEUE.get() as usize,
    };
    let may_wait = read.wait > 0 && ctx.may_block();
    driver::decide(ctx, name, None, |leases, turn| {
        let decision = leases.request(turn, &caller, may_wait, room);
        if decision == Decision::Wait {
            let id = waiters::block(ctx, args, &WAITING, turn.place.to_place(), read.wait)?;
            leases.enlist(turn, id, caller);
        }
        Ok(decision)
    })
}

/// A client that reads with CACHE.GET first sends only its misses to GETORLOAD.
pub static GET_HITS: Counter = Counter::new("cache_get_hit");

pub static GET: Command = Command {
    name: c"cache.get",
    summary: c"Reads a key's fresh value without starting a load; with STALE, a stale one too.",
    complexity: c"O(1)",
    flags: c"readonly fast",
    acl: c"read string fast",
    keys: Keys::One(Access::Read),
    syntax: &[KEY, Arg::flag(c"STALE").optional()],
    handler: Handler::new(get),
};

fn get(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    while let Some(option) = args.option()? {
        if option != STALE {
            return Err(args.unknown());
        }
    }
    let key = ctx.read(name);
    let value = match look(ctx, &key)? {
        Cached::Fresh(value) => Some(value),
        Cached::Stale(value) if args.given(STALE) => Some(value),
        _ => None,
    };
    GET_HITS.add(value.is_some().into());
    ctx.reply_bytes_or_nil(value);
    Ok(())
}
