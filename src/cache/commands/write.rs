//! The writers' commands: CACHE.SET, EXPIRE and INVALIDATE, and CACHE.APPLY, which replicates entries.

use super::{JITTER_ARG, STALE_ARG, VERSION_ARG};
use crate::cache::entry::Entry;
use crate::cache::format::decode_change;
use crate::cache::options::{AGAIN, GRACE, JITTER, NX, Options, STALE, VERSION, XX};
use crate::cache::state::{Held, Invalidation, State};
use crate::cache::{driver, store};
use crate::host::args::{EX, PX};
use crate::host::command::{Access, Command, Handler, Keys};
use crate::host::key::Found;
use crate::host::syntax::{Arg, KEY, TTL};
use crate::host::{Args, Ctx, OwnedStr, Result};

pub static SET: Command = Command {
    name: c"cache.set",
    summary: c"Stores a value with a jittered ttl, and cancels any load of the key.",
    complexity: c"O(1), and O(W) for W waiters",
    flags: c"write deny-oom fast",
    acl: c"write string fast",
    keys: Keys::One(Access::Write),
    syntax: &[
        KEY,
        Arg::string(c"value"),
        TTL,
        JITTER_ARG,
        STALE_ARG,
        VERSION_ARG,
        Arg::one_of(c"condition", &[Arg::flag(c"NX"), Arg::flag(c"XX")]).optional(),
    ],
    handler: Handler::new(set),
};

fn set(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, value) = (args.word("key")?, args.word("value")?);
    let options = Options::parse(&mut args, &[EX, PX, JITTER, STALE, VERSION, NX, XX])?;
    let (lifetime, key) = (options.lifetime()?, ctx.write(name));
    let mut state = State::default();
    // As for SET, a key of another type counts as a value, and is replaced.
    let has_value = !store::read_into(ctx, &key, &mut state) || state.held.is_value();
    let wanted = options.if_value.is_none_or(|wanted| wanted == has_value);
    if wanted && state.accept_version(options.version(), ctx.now()) {
        state.replace(lifetime.value(ctx.now(), ctx.random()));
        store::write(ctx, key, &state, Some(value), store::VALUE_SET);
        driver::serve_waiters(ctx, name);
        ctx.reply_ok();
        return Ok(());
    }
    // XX says that the row has changed, so a load under way or a null is out of date.
    let has_news = key.exists() || options.version().is_some();
    if !wanted && !has_value && has_news && state.accept_version(options.version(), ctx.now()) {
        state.replace(Held::Nothing);
        store::write(ctx, key, &state, None, store::INVALIDATED);
    }
    ctx.reply_nil();
    Ok(())
}

pub static EXPIRE: Command = Command {
    name: c"cache.expire",
    summary: c"Gives a key of any type a jittered ttl; for an entry, sets how long its value stays fresh.",
    complexity: c"O(1)",
    flags: c"write fast",
    acl: c"write keyspace fast",
    keys: Keys::One(Access::Write),
    syntax: &[KEY, TTL, JITTER_ARG],
    handler: Handler::new(expire),
};

fn expire(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    let lifetime = Options::parse(&mut args, &[EX, PX, JITTER])?.lifetime()?;
    let (deadline, mut key) = (
        lifetime.fresh_until(ctx.now(), ctx.random()),
        ctx.write(name),
    );
    let changed = match key.find::<Entry>() {
        Found::Nothing => false,
        Found::Own(_) => {
            let mut state = store::read(ctx, &key);
            let changed = state.keep_fresh_until(deadline);
            if changed {
                store::write(ctx, key, &state, None, store::EXPIRE);
            }
            changed
        }
        Found::String | Found::Other => {
            key.expire_at(Some(deadline));
            let deadline = OwnedStr::integer(ctx, deadline);
            ctx.replicate(c"PEXPIREAT", &[name, deadline.as_str()]);
            key.commit(store::EXPIRE);
            true
        }
    };
    ctx.reply_flag(changed);
    Ok(())
}

pub static INVALIDATE: Command = Command {
    name: c"cache.invalidate",
    summary: c"Deletes a key; with options, also guards against an old value being loaded back.",
    syntax: &[
        KEY,
        Arg::number_option(c"GRACE", c"grace-ms"),
        Arg::number_option(c"AGAIN", c"again-ms"),
        VERSION_ARG,
    ],
    handler: Handler::new(invalidate),
    ..EXPIRE
};

fn invalidate(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    let how = Options::parse(&mut args, &[GRACE, AGAIN, VERSION])?.invalidation;
    let key = ctx.write(name);
    let stood = key.exists();
    if how == Invalidation::default() {
        store::delete(ctx, key);
        ctx.reply_flag(stood);
        return Ok(());
    }
    let mut state = store::read(ctx, &key);
    store::obey_ttl(&key, &mut state);
    let accepted = state.invalidate(how, ctx.now());
    if accepted {
        store::write(ctx, key, &state, None, store::INVALIDATED);
    }
    ctx.reply_flag(stood && accepted);
    Ok(())
}

pub static APPLY: Command = Command {
    name: c"cache.apply",
    summary: c"Internal: carries an entry to replicas and the AOF.",
    complexity: c"O(1)",
    flags: c"write admin",
    acl: c"write admin dangerous slow",
    keys: Keys::One(Access::ReadWrite),
    syntax: &[
        KEY,
        Arg::string(c"change"),
        Arg::string(c"value").optional(),
    ],
    handler: Handler::new(apply),
};

fn apply(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, change, value) = (
        args.word("key")?,
        args.word("change")?,
        args.optional_word(),
    );
    args.end()?;
    let (state, set_ttl) = decode_change(change.bytes())?;
    let (expires_at, mut key) = (set_ttl.then(|| state.expires_at()), ctx.write(name));
    let events = if value.is_some() && state.held.is_value() {
        store::VALUE_SET
    } else {
        store::ENTRY_CHANGED
    };
    store::put(ctx, &mut key, &state, value, expires_at);
    ctx.replicate_verbatim();
    key.commit(events);
    ctx.reply_ok();
    Ok(())
}
