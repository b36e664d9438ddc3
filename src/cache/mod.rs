//! CACHE: single-flight loading, jittered ttls, and the protection of the database behind them.
//!
//! `state`, `token`, `turn`, `origin`, `out`, `books`, `crowd` and `leases` decide, without a server.
//! `driver` and `store` carry their decisions out, and `commands` parse and reply.

mod again;
mod books;
mod commands;
mod crowd;
mod driver;
pub mod entry;
pub mod format;
mod leases;
mod names;
pub mod options;
mod origin;
mod out;
mod reply;
mod second_key;
mod settings;
pub mod state;
mod store;
#[cfg(test)]
mod tests;
pub mod token;
mod turn;

use crate::host::events::Event;
use crate::host::filter::Seen;
use crate::host::info::Info;
use crate::host::key::Found;
use crate::host::{Ctx, Family, Millis, Str, types};
use driver::LEASES;
use entry::Entry;
use state::Held;

pub static FAMILY: Family = Family {
    commands: &commands::ALL,
    settings: &settings::ALL,
    start: types::register::<Entry>,
    info: report,
    event: |ctx, event| {
        if let Event::Demoted = event {
            driver::forget_leases(ctx);
            commands::origins::reset(ctx);
        }
    },
    holds: |ctx, client| LEASES.get(ctx).books.out.is_held_by(client),
};

/// The cache's part of the command filter.
#[inline]
pub fn rewrite(command: &mut Seen<'_>) {
    names::redirect_get(command);
    second_key::quote_origin(command);
}

fn report(ctx: &Ctx, info: &mut Info) {
    reply::report(info);
    info.counter(&commands::read::GET_HITS);
    let books = &LEASES.get(ctx).books;
    info.field("leases_granted", books.granted);
    info.field("leases_timed_out", books.timed_out);
    info.field("leases_cancelled", books.cancelled);
    info.field("leases_failed", books.failed);
    info.field("leases_out", books.out.len() as u64);
    info.counter(&commands::end::FILLS_REFUSED);
    info.field("nulls", entry::nulls());
    info.field("entries", names::count());
    info.field("origins", commands::origins::count(ctx));
}

/// Lends the key's fresh value and the end of its freshness, if it has one. This counts as no use.
pub fn with_fresh<R>(
    ctx: &Ctx,
    name: Str<'_>,
    lend: impl FnOnce(&[u8], Option<Millis>) -> R,
) -> Option<R> {
    let key = ctx.peek(name);
    let Found::Own(entry) = key.find::<Entry>() else {
        return Some(lend(key.string()?, key.expires_at()));
    };
    match entry
        .held_at(ctx.now())
        .ending_by(key.expires_at().unwrap_or(Millis::MAX))
    {
        Held::Value { fresh_until, .. } if ctx.now() < fresh_until => {
            Some(lend(entry.value(), Some(fresh_until)))
        }
        _ => None,
    }
}
