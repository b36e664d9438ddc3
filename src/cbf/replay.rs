//! The internal commands, which carry results to replicas and the AOF.
//!
//! Most writes travel as they came, since they end the same anywhere. Those that depend on this
//! node (its seed, its size limit, its free memory) travel as `CBF.APPLY` with what was decided.

use serde::{Deserialize, Serialize};

use super::filter::{Allowance, MAX_BYTES, Plan};
use super::format::{Header, Value};
use super::options::Reservation;
use super::{guard, limits, store};
use crate::host::codec::{self, Corrupt};
use crate::host::command::{Access, Command, Handler, Keys};
use crate::host::key::Class;
use crate::host::syntax::{Arg, KEY};
use crate::host::{Args, Ctx, Error, OwnedStr, Result, Str};

/// The variant's number is the format's version: a new form is a new variant, at the end.
#[derive(Serialize, Deserialize)]
pub enum Change {
    Reserve(Reservation),
    /// Adds the items that follow, and grows as the primary did.
    Add {
        limit: u64,
        new_layers: u32,
    },
    /// Starts a filter of a rewritten AOF or a migrating slot.
    Begin(Header),
    /// Gives it the page that follows.
    Page,
}

impl Change {
    pub fn encode(&self) -> Vec<u8> {
        codec::encode(self)
    }

    pub fn replicate(&self, ctx: &Ctx, key: Str<'_>, items: &[Str<'_>]) {
        let change = OwnedStr::new(ctx, &self.encode());
        let words = [&[key, change.as_str()], items].concat();
        ctx.replicate(APPLY.name, &words);
    }
}

pub static APPLY: Command = Command {
    name: c"cbf.apply",
    summary: c"Internal: carries a change of a filter to replicas and the AOF.",
    complexity: c"O(N) in the size of the change",
    flags: c"write admin deny-oom",
    acl: c"write admin dangerous slow",
    keys: Keys::One(Access::Write),
    syntax: &[
        KEY,
        Arg::string(c"change"),
        Arg::string(c"data").optional().repeated(),
    ],
    handler: Handler::new(apply),
};

/// Only a primary and the AOF are exempt from this node's limits. Any other sender (a migrating
/// slot, an AOF piped in, a user on Redis 7.0, where `-@admin` stops no module command) is held to them.
fn apply(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = args.word("key")?;
    let change = codec::decode(args.word("change")?.bytes())?;
    let mut key = ctx.write(name);
    match change {
        Change::Reserve(reservation) => {
            args.end()?;
            if !reservation.is_valid() {
                return Err(Corrupt.into());
            }
            let value = if ctx.is_replay() {
                let plan = Plan::new(reservation.settings, reservation.capacity);
                if plan.bytes() > MAX_BYTES {
                    return Err(Corrupt.into());
                }
                ctx.replicate_verbatim();
                Value::empty(plan, reservation.guard)
            } else {
                limits::reserve(ctx, name, reservation)?
            };
            key.set_value(Box::new(value));
            key.commit(&[(Class::Module, c"cbf.reserve")]);
        }
        Change::Add { limit, new_layers } => {
            let (items, value) = (args.words("item")?, store::filter_mut(&mut key)?);
            if ctx.is_replay() {
                let mut allowance = Allowance::new(limit.min(MAX_BYTES), new_layers, &|_| true);
                value.filter.add_each(items, &mut allowance, |_| {});
                ctx.replicate_verbatim();
            } else {
                limits::add(ctx, name, value, items, false, |_| {});
            }
            key.commit(&[(Class::Module, c"cbf.add")]);
        }
        Change::Begin(header) => {
            args.end()?;
            key.set_value(Box::new(Value::without_pages(header)?));
            ctx.replicate_verbatim();
            key.commit(&[]);
        }
        Change::Page => {
            let page = args.word("page")?;
            args.end()?;
            key.value_mut::<Value>()
                .ok_or(Corrupt)?
                .push_page(page.bytes())?;
            ctx.replicate_verbatim();
            key.commit(&[]);
        }
    }
    ctx.reply_ok();
    Ok(())
}

pub static DISTRUST: Command = Command {
    name: c"cbf.distrust",
    summary: c"Internal: puts every guard back to loading, after a restart or a promotion.",
    complexity: c"O(1)",
    flags: c"write admin fast",
    acl: c"write admin dangerous fast",
    keys: Keys::None { tips: c"" },
    syntax: &[],
    handler: Handler::new(distrust),
};

fn distrust(ctx: &Ctx, mut args: Args<'_>) -> Result {
    args.end()?;
    // It names no key, so key permissions could not keep a client from other users' guards.
    if !ctx.is_replay() {
        return Err(Error::new(
            "CBF.DISTRUST is taken only from a primary or the AOF",
        ));
    }
    guard::distrust_all();
    ctx.replicate_verbatim();
    ctx.reply_ok();
    Ok(())
}
