//! The LOCK commands: their declarations, arguments and replies.

use rand::Rng;

use super::format::Change;
use super::owner::{self, Owner};
use super::state::{Lock, Mode, Refusal, Request};
use super::transaction::{self, error_for, reply_grant, transact, transact_afresh};
use super::value::{self, Standing};
use super::{MAX_EPHEMERAL, connections, eviction, options, queues, stats};
use crate::host::command::{Access, Command, Handler, Keys};
use crate::host::info::Counter;
use crate::host::syntax::{Arg, KEY, TTL, WAIT};
use crate::host::{Args, Ctx, Error, Millis, PlaceRef, Result};

pub const ALL: &[&Command] = &[&ACQUIRE, &RELEASE, &EXTEND, &INFO, &APPLY];

const OWNER: Arg = Arg::string(c"owner");

const ACQUIRE: Command = Command {
    name: c"lock.acquire",
    summary: c"Takes a lock, or waits for it in turn. Returns the owner and a fence.",
    complexity: c"O(log N), where N is the number of holders and waiters",
    flags: c"write deny-oom fast",
    acl: c"write fast blocking",
    keys: Keys::One(Access::ReadWrite),
    syntax: &[
        KEY,
        TTL,
        Arg::string(c"id").after(c"OWNER").optional(),
        WAIT,
        Arg::one_of(
            c"mode",
            &[Arg::flag(c"SHARED"), Arg::integer(c"n").after(c"PERMITS")],
        )
        .optional(),
        Arg::flag(c"REENTRANT").optional(),
        Arg::flag(c"EPHEMERAL").optional(),
    ],
    handler: Handler::new(acquire),
};

fn acquire(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    let options = options::acquire(&mut args)?;
    let request = Request {
        owner: match options.owner {
            Some(owner) => Owner::from_slice(owner.bytes()),
            None => owner::uuid(rand::rng().random()),
        },
        mode: options.mode,
        ttl: options.ttl,
        reentrant: options.reentrant,
        ephemeral: options.ephemeral,
        connection: ctx.client(),
    };
    if request.ephemeral && ctx.in_script() {
        return Err(Error::new(
            "EPHEMERAL needs a connection, and a script has none",
        ));
    }
    let too_many = request.ephemeral
        && connections::ephemeral_holds(ctx, request.connection) as i64 >= MAX_EPHEMERAL.get();
    let outcome = transact(ctx, name, |lock| {
        (!too_many || lock.is_holder(&request.owner)).then(|| lock.acquire(&request))
    })?;
    match outcome.flatten() {
        Some(Ok(grant)) => reply_grant(ctx, &request.owner, grant.fence),
        Some(Err(refusal)) if refusal != Refusal::Busy => return Err(error_for(refusal)),
        _ if too_many => return Err(MAX_EPHEMERAL.exceeded("EPHEMERAL holds on this connection")),
        _ if options.wait > 0 && ctx.may_block() => {
            queues::join(ctx, &args, PlaceRef::new(ctx, name), request, options.wait)?;
        }
        _ => {
            stats::BUSY.add(1);
            ctx.reply_nil();
        }
    }
    Ok(())
}

const RELEASE: Command = Command {
    name: c"lock.release",
    summary: c"Releases an owner's hold on a lock, and hands the lock to the next waiter.",
    complexity: c"O(log N) for the hold and for each waiter served",
    flags: c"write fast",
    acl: c"write fast",
    keys: Keys::One(Access::Write),
    syntax: &[KEY, OWNER],
    handler: Handler::new(release),
};

fn release(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, owner) = (args.word("key")?, args.word("owner")?);
    args.end()?;
    let released = transact_afresh(ctx, name, |lock| lock.release(owner.bytes()))?;
    reply_to_owner(ctx, released, &stats::RELEASED);
    Ok(())
}

const EXTEND: Command = Command {
    name: c"lock.extend",
    summary: c"Sets the time that is left of an owner's hold on a lock.",
    complexity: c"O(log N), where N is the number of holders",
    flags: c"write fast",
    acl: c"write fast",
    keys: Keys::One(Access::Write),
    syntax: &[KEY, OWNER, TTL],
    handler: Handler::new(extend),
};

fn extend(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, owner) = (args.word("key")?, args.word("owner")?);
    let ttl = options::extend(&mut args)?;
    let extended = transact_afresh(ctx, name, |lock| lock.extend(owner.bytes(), ttl))?;
    reply_to_owner(ctx, extended, &stats::EXTENDED);
    Ok(())
}

fn reply_to_owner(ctx: &Ctx, outcome: Option<bool>, successes: &Counter) {
    let done = outcome == Some(true);
    if done { successes } else { &stats::NOT_HOLDER }.add(1);
    ctx.reply_flag(done);
}

const INFO: Command = Command {
    name: c"lock.info",
    summary: c"Returns the mode, the holders and the number of waiters of a lock.",
    complexity: c"O(N log N), where N is the number of holders",
    flags: c"readonly",
    acl: c"read slow",
    keys: Keys::One(Access::Read),
    syntax: &[KEY],
    handler: Handler::new(info),
};

fn info(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    args.end()?;
    let (key, place) = (ctx.read(name), PlaceRef::new(ctx, name));
    let (standing, waiters) = (value::standing(&key)?, queues::waiting(ctx, place));
    let end = key.expires_at().unwrap_or(Millis::MAX);
    eviction::inspect(ctx, place, |aside| match (standing, aside) {
        (Standing::Held(lock), _) => describe(ctx, Some(lock), end, waiters),
        (_, Some(lock)) => describe(ctx, Some(lock), Millis::MAX, waiters),
        (Standing::External, None) => describe(ctx, None, end, waiters),
        (Standing::Free, None) => ctx.reply_nil(),
    });
    Ok(())
}

/// `None` stands for a `SET NX` lock. No hold outlasts `end`, when the key expires.
fn describe(ctx: &Ctx, lock: Option<&Lock>, end: Millis, waiters: usize) {
    let all = lock.into_iter().flat_map(|lock| lock.holders.iter());
    let mut holders: Vec<_> = all.filter(|(_, hold)| hold.deadline >= ctx.now()).collect();
    if lock.is_some() && holders.is_empty() {
        return ctx.reply_nil();
    }
    holders.sort_unstable_by_key(|(_, hold)| hold.fence);
    let number = |name: &str, value: i64| {
        ctx.reply_bytes(name);
        ctx.reply_integer(value);
    };
    let (mode, permits) = match lock.map(|lock| lock.mode) {
        Some(Mode::Exclusive) => ("exclusive", None),
        Some(Mode::Shared) => ("shared", None),
        Some(Mode::Permits(n)) => ("permits", Some(n)),
        None => ("external", None),
    };
    ctx.reply_map(4);
    ctx.reply_bytes("mode");
    ctx.reply_bytes(mode);
    ctx.reply_bytes("permits");
    match permits {
        Some(n) => ctx.reply_integer(n.into()),
        None => ctx.reply_nil(),
    }
    ctx.reply_bytes("holders");
    ctx.reply_array(holders.len());
    for (owner, hold) in holders {
        ctx.reply_map(4);
        ctx.reply_bytes("owner");
        ctx.reply_bytes(owner);
        number("fence", hold.fence);
        number("ttl", (hold.deadline.min(end) - ctx.now()).max(0));
        number("count", hold.count.into());
    }
    number("waiters", waiters as i64);
}

const APPLY: Command = Command {
    name: value::APPLY,
    summary: c"Internal: carries one change of a lock to replicas and the AOF.",
    complexity: c"O(log N) for each hold that it changes",
    flags: c"write admin",
    acl: c"write admin dangerous slow",
    keys: Keys::One(Access::Write),
    syntax: &[KEY, Arg::string(c"change")],
    handler: Handler::new(apply),
};

fn apply(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, change) = (args.word("key")?, args.word("change")?);
    args.end()?;
    transaction::apply(ctx, name, Change::decode(change.bytes())?)?;
    ctx.reply_ok();
    Ok(())
}
