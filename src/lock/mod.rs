//! LOCK: locks, shared locks and semaphores.
//!
//! The holders of a lock are a value at its key, so they are stored, replicated and migrated. Its
//! waiters are connections, so they are kept in the memory of the node that they are connected to.

mod commands;
mod connections;
mod eviction;
pub mod fence;
pub mod format;
mod holders;
mod line;
pub mod options;
mod owner;
mod queues;
pub mod state;
mod stats;
#[cfg(test)]
mod tests;
mod transaction;
mod value;

use crate::host::config::Setting;
use crate::host::events::Event;
use crate::host::{Ctx, Family, PlaceRef, types};

static MAX_HOLDERS: Setting = Setting::number(c"lock-max-holders", 10_000, 1..=1_000_000);
static MAX_WAITERS: Setting = Setting::number(c"lock-max-waiters", 50_000, 0..=10_000_000);
static MAX_EPHEMERAL: Setting = Setting::number(c"lock-max-ephemeral", 10_000, 0..=10_000_000);

static FENCES: fence::Fences = fence::Fences::new();

pub static FAMILY: Family = Family {
    commands: commands::ALL,
    settings: &[&MAX_HOLDERS, &MAX_WAITERS, &MAX_EPHEMERAL],
    start: types::register::<state::Lock>,
    info: stats::report,
    event,
    holds: connections::holds_a_lock,
};

fn event(ctx: &Ctx, event: Event<'_>) {
    match event {
        Event::Evicted(name) => eviction::set_aside(ctx, PlaceRef::new(ctx, name)),
        Event::Disconnected(connection) => connections::close(ctx, connection),
        Event::Flushed { db } => {
            eviction::forget(ctx, db);
            queues::wake_all(ctx, db);
        }
        Event::Swapped(one, other) => {
            let swap = |db| match db {
                _ if db == one => other,
                _ if db == other => one,
                _ => db,
            };
            eviction::renumber(ctx, swap);
            queues::renumber(ctx, swap);
            queues::wake_all(ctx, Some(one));
            queues::wake_all(ctx, Some(other));
        }
        Event::Demoted => {
            eviction::forget(ctx, None);
            connections::forget(ctx);
            queues::forget(ctx);
        }
        Event::Promoted => eviction::write_back_all(ctx),
        Event::LoadingEnded => {}
    }
}
