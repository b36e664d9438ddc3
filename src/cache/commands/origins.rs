//! This node's table of origins, and its commands: CACHE.ORIGINS and CACHE.SHED.

use crate::cache::driver::{self, LEASES};
use crate::cache::options::origin_name;
use crate::cache::origin::{Limits, Origins, SharedOrigin};
use crate::cache::settings::{MAX_ORIGINS, ORIGIN_IDLE};
use crate::host::args::MAX_DURATION;
use crate::host::command::{Command, Handler, Keys};
use crate::host::syntax::Arg;
use crate::host::{Args, Ctx, Global, Result, timer};

static TABLE: Global<Origins> = Global::new(Origins::default);

pub fn count(ctx: &Ctx) -> u64 {
    TABLE.get(ctx).0.len() as u64
}

/// For a demotion.
pub fn reset(ctx: &Ctx) {
    for origin in TABLE.get(ctx).0.values() {
        origin.take();
    }
}

#[inline]
fn find_or_add(ctx: &Ctx, name: &[u8]) -> Option<SharedOrigin> {
    let Origins(table) = &mut *TABLE.get(ctx);
    if let Some(origin) = table.get(name) {
        return Some(origin.clone());
    }
    if table.is_empty() {
        forget_later(ctx);
    }
    (table.len() < MAX_ORIGINS.get() as usize)
        .then(|| table.entry(name.into()).or_default().clone())
}

/// Repeats for as long as there are origins.
fn forget_later(ctx: &Ctx) {
    timer::at_ungated(ctx, ctx.now() + ORIGIN_IDLE.get(), |ctx| {
        TABLE.get(ctx).forget_idle(ctx.now());
        if count(ctx) > 0 {
            forget_later(ctx);
        }
    });
}

/// Lets the origin's queue move, after a change to its limits or its breaker.
fn stir(ctx: &Ctx, origin: &SharedOrigin) {
    LEASES.get(ctx).stir(origin, ctx.now());
    driver::set_timer(ctx);
}

#[inline]
fn note(ctx: &Ctx, name: &[u8], limits: Limits) -> Option<SharedOrigin> {
    let origin = find_or_add(ctx, name)?;
    if origin.borrow_mut().note_read(limits) {
        stir(ctx, &origin);
    }
    Some(origin)
}

/// Counts a read that needs no load. A full table is no reason to refuse it.
#[inline]
pub fn note_hit(ctx: &Ctx, name: &[u8], limits: Limits) {
    note(ctx, name, limits);
}

/// Counts a read that may need a load.
pub fn note_read(ctx: &Ctx, name: &[u8], limits: Limits, miss: bool) -> Result<SharedOrigin> {
    let origin = note(ctx, name, limits).ok_or_else(|| MAX_ORIGINS.exceeded("origins"))?;
    origin.borrow_mut().misses += u64::from(miss);
    Ok(origin)
}

pub static ORIGINS: Command = Command {
    name: c"cache.origins",
    summary: c"Reports the state and the figures of each origin on this node.",
    complexity: c"O(N log N) for N origins",
    flags: c"readonly",
    acl: c"read slow",
    keys: Keys::None {
        tips: c"request_policy:all_shards nondeterministic_output",
    },
    syntax: &[],
    handler: Handler::new(origins),
};

fn origins(ctx: &Ctx, mut args: Args<'_>) -> Result {
    args.end()?;
    let table = TABLE.get(ctx);
    let mut origins: Vec<_> = table.0.iter().collect();
    origins.sort_unstable_by_key(|(name, _)| *name);
    ctx.reply_array(origins.len());
    for (name, origin) in origins {
        let origin = origin.borrow();
        let field = |name: &str| {
            ctx.reply_bytes(name);
            ctx
        };
        ctx.reply_map(7);
        field("name").reply_bytes(name);
        field("state").reply_bytes(origin.state(ctx.now()));
        field("loads_out").reply_integer(origin.loads_out.into());
        field("queue_length").reply_integer(origin.queue.len() as i64);
        field("hit_ratio")
            .reply_double((origin.reads - origin.misses) as f64 / origin.reads.max(1) as f64);
        field("failures").reply_integer(origin.failures as i64);
        field("load_time_ms").reply_integer(origin.load_time.unwrap_or(0.0).round() as i64);
    }
    Ok(())
}

pub static SHED: Command = Command {
    name: c"cache.shed",
    summary: c"Opens an origin's breaker on this node for a time; 0 closes it.",
    complexity: c"O(1)",
    flags: c"admin fast",
    acl: c"admin dangerous fast",
    keys: Keys::None {
        tips: c"request_policy:all_shards response_policy:all_succeeded",
    },
    syntax: &[Arg::string(c"name"), Arg::integer(c"ms")],
    handler: Handler::new(shed),
};

fn shed(ctx: &Ctx, mut args: Args<'_>) -> Result {
    let name = origin_name(args.word("name")?)?;
    let duration = args.integer("ms", 0..=MAX_DURATION)?;
    args.end()?;
    let origin = find_or_add(ctx, name.bytes()).ok_or_else(|| MAX_ORIGINS.exceeded("origins"))?;
    origin.borrow_mut().shed(duration, ctx.now());
    stir(ctx, &origin);
    ctx.reply_ok();
    Ok(())
}
