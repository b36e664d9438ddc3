//! CBF: a counting Bloom filter, and the guard against made-up ids.
//!
//! From the top down, a `filter` is a stack of `layer`s, each made of `page`s, which hold membership
//! bits and their `counters`. None of these, nor `sizing` or `format`, needs a server.

mod commands;
mod counters;
mod filter;
mod format;
mod guard;
mod layer;
mod limits;
mod options;
mod page;
mod replay;
mod sizing;
mod store;
#[cfg(test)]
mod tests;

pub use filter::{Allowance, Plan};
pub use format::Value;
pub use options::Reservation;
pub use replay::Change;

use crate::host::config::Setting;
use crate::host::info::Counter;
use crate::host::key::Found;
use crate::host::{Ctx, Error, Family, Result, Str, types};

static MAX_FILTER_SIZE: Setting = Setting::bytes(
    c"max-filter-size",
    512 << 20,
    1024..=filter::MAX_BYTES as i64,
);

/// Commands that added to a filter that was due a layer and got none.
static GROWTH_REFUSED: Counter = Counter::new("filter_growth_refused");
static GUARD_REFUSED: Counter = Counter::new("guard_refused");
static GUARD_PASSED: Counter = Counter::new("guard_passed");
/// Misses that went on because their guard was missing or loading.
static GUARD_NOT_READY: Counter = Counter::new("guard_not_ready");

pub static FAMILY: Family = Family {
    commands: &[
        &commands::RESERVE,
        &commands::READY,
        &commands::ADD,
        &commands::MADD,
        &commands::EXISTS,
        &commands::MEXISTS,
        &commands::DEL,
        &commands::MDEL,
        &commands::COUNT,
        &commands::INFO,
        &replay::APPLY,
        &replay::DISTRUST,
    ],
    settings: &[&MAX_FILTER_SIZE],
    start: types::register::<Value>,
    info: |_, info| {
        info.field("guards", guard::count());
        for counter in [
            &GUARD_REFUSED,
            &GUARD_PASSED,
            &GUARD_NOT_READY,
            &GROWTH_REFUSED,
        ] {
            info.counter(counter);
        }
    },
    event: guard::on_event,
    ..Family::EMPTY
};

/// Whether a ready guard certainly lacks the item. One that is missing or loading refuses nothing,
/// and a key that holds no guard is an error. No other key may be open.
pub fn guard_refuses(ctx: &Ctx, filter: Str<'_>, item: &[u8]) -> Result<bool> {
    let key = ctx.read(filter);
    let (counter, refuses) = match key.find::<Value>() {
        Found::Own(Value { guard: None, .. }) => return Err(store::not_a_guard(&key)),
        Found::Own(value) if value.is_loading() || !value.is_whole() => (&GUARD_NOT_READY, false),
        Found::Own(value) if value.filter.contains(item) => (&GUARD_PASSED, false),
        Found::Own(_) => (&GUARD_REFUSED, true),
        Found::Nothing => (&GUARD_NOT_READY, false),
        Found::String | Found::Other => {
            let name = Error::quote(filter.bytes());
            return Err(Error::coded(
                "WRONGTYPE",
                format_args!("FILTER's key {name} is not a guard"),
            ));
        }
    };
    counter.add(1);
    Ok(refuses)
}
