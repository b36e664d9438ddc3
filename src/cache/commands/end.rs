//! The commands that end a lease: CACHE.FILL, ABSENT, FAIL and CANCEL.
//!
//! None is `deny-oom`: the server would refuse it unseen, and its waiters would stall.

use super::VERSION_ARG;
use crate::cache::leases::Ending;
use crate::cache::options::{BACKOFF, Options, VERSION};
use crate::cache::token::Token;
use crate::cache::{driver, entry, settings};
use crate::host::args::{EX, PX};

use crate::host::command::{Access, Command, Handler, Keys};
use crate::host::info::Counter;
use crate::host::syntax::{Arg, KEY, TTL};
use crate::host::{Args, Ctx, Result, Str};

/// FILL and ABSENT that stored nothing.
pub static FILLS_REFUSED: Counter = Counter::new("fills_refused");

const TOKEN: Arg = Arg::string(c"token");

pub static FILL: Command = Command {
    name: c"cache.fill",
    summary: c"Ends a lease with the loaded value, and gives that to the waiters.",
    complexity: c"O(W) for W waiters",
    flags: c"write fast",
    acl: c"write string fast",
    keys: Keys::One(Access::Write),
    syntax: &[
        KEY,
        TOKEN,
        Arg::string(c"value"),
        TTL.optional(),
        VERSION_ARG,
    ],
    handler: Handler::new(fill),
};

fn fill(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, token, value) = (args.word("key")?, args.word("token")?, args.word("value")?);
    let options = Options::parse(&mut args, &[EX, PX, VERSION])?;
    let room = !ctx.memory_is_full(name);
    let ending = Ending::Loaded {
        null: false,
        ttl: options.ttl,
        version: options.version(),
        room,
    };
    finish(ctx, name, token, Some(value), ending)
}

pub static ABSENT: Command = Command {
    name: c"cache.absent",
    summary: c"Ends a lease by caching that the origin has no such row.",
    syntax: &[KEY, TOKEN, TTL.optional()],
    handler: Handler::new(absent),
    ..FILL
};

fn absent(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, token) = (args.word("key")?, args.word("token")?);
    let ttl = Options::parse(&mut args, &[EX, PX])?
        .ttl
        .or(Some(settings::NULL_TTL.get()));
    let room = entry::nulls() < settings::MAX_NULLS.get() as u64 && !ctx.memory_is_full(name);
    finish(
        ctx,
        name,
        token,
        None,
        Ending::Loaded {
            null: true,
            ttl,
            version: None,
            room,
        },
    )
}

pub static FAIL: Command = Command {
    name: c"cache.fail",
    summary: c"Ends a lease because the origin failed: callers get `unavailable` for the back-off.",
    syntax: &[KEY, TOKEN, Arg::number_option(c"BACKOFF", c"backoff-ms")],
    handler: Handler::new(fail),
    ..FILL
};

fn fail(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, token) = (args.word("key")?, args.word("token")?);
    let backoff = Options::parse(&mut args, &[BACKOFF])?
        .backoff
        .unwrap_or(settings::BACKOFF.get());
    finish(ctx, name, token, None, Ending::Failed { backoff })
}

pub static CANCEL: Command = Command {
    name: c"cache.cancel",
    summary: c"Gives up a lease, so that the next waiter loads instead.",
    complexity: c"O(log W) for W waiters",
    syntax: &[KEY, TOKEN],
    handler: Handler::new(cancel),
    ..FILL
};

fn cancel(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let (name, token) = (args.word("key")?, args.word("token")?);
    args.end()?;
    finish(ctx, name, token, None, Ending::Cancelled)
}

fn finish(
    ctx: &Ctx,
    name: Str<'_>,
    token: Str<'_>,
    value: Option<Str<'_>>,
    ending: Ending,
) -> Result {
    let accepted = Token::from_text(token.bytes(), name.bytes())?.is_some_and(|token| {
        driver::decide(ctx, name, value, |leases, turn| {
            leases.finish(turn, &token, ending, settings::BACKOFF.get())
        })
    });
    FILLS_REFUSED.add(u64::from(
        !accepted && matches!(ending, Ending::Loaded { .. }),
    ));
    ctx.reply_flag(accepted);
    Ok(())
}
