//! HOT: hot-key detection and fan-out.
//!
//! `detector` finds hot keys. `node` is the fan-out protocol, with `source` as its sending side and
//! `holder` as its receiving side; it needs no server, and `driver` runs it in one.

mod commands;
mod detector;
mod driver;
mod holder;
mod hook;
pub mod keyspace;
mod link;
pub mod names;
pub mod node;
pub mod options;
mod promotion;
pub mod slots;
mod source;
mod sync;
#[cfg(test)]
mod tests;
mod watch;
pub mod wire;

pub use hook::observe;

use crate::host::config::Setting;
use crate::host::info::Info;
use crate::host::{Ctx, Family, Millis, Result, bus};

/// Milliseconds on a clock that is never set.
type Steady = i64;

const MAX_LEASE: Millis = 60_000;

static LEASE: Setting = Setting::number(c"hot-lease", 1000, 100..=MAX_LEASE);
static MAX_KEYS: Setting = Setting::number(c"hot-max-keys", 128, 0..=4096);
static MAX_VALUE_BYTES: Setting = Setting::bytes(c"hot-max-value-size", 1 << 20, 0..=8 << 20);

pub static FAMILY: Family = Family {
    commands: commands::ALL,
    settings: &[&LEASE, &MAX_KEYS, &MAX_VALUE_BYTES],
    start,
    info,
    event: driver::on_event,
    ..Family::EMPTY
};

fn start(ctx: &Ctx) -> Result {
    names::prepare();
    bus::listen(ctx, driver::on_message);
    driver::DRIVER.get(ctx).reset(ctx);
    Ok(())
}

fn info(ctx: &Ctx, info: &mut Info) {
    info.field("hot_detector_bytes", hook::DETECTOR.get(ctx).bytes() as u64);
    driver::report(ctx, info);
}
