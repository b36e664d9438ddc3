//! Lets client tracking hear that AGAIN has dropped a value from a key that stays.
//!
//! The primary rewrites the entry at that time. Reads do not depend on this, so past the limit on
//! leases it is left out.

use super::entry::Entry;
use super::settings::MAX_LEASES;
use super::state::State;
use super::store;
use crate::host::key::Found;
use crate::host::{Ctx, Followed, Global, Millis, PlaceRef, timer};

static PENDING: Global<i64> = Global::new(|| 0);

/// For each state that comes to stand at a key. On a replica too, which may be promoted in time.
#[inline(always)]
pub fn watch<'a>(ctx: &Ctx, state: &State, place: impl FnOnce() -> PlaceRef<'a>) {
    if let Some(due) = state.dropped_unannounced_at() {
        announce_at(ctx, due, place());
    }
}

#[cold]
fn announce_at(ctx: &Ctx, due: Millis, place: PlaceRef<'_>) {
    // A value that arrives too late, as from an old AOF, has had no reader here.
    if due <= ctx.now() || *PENDING.get(ctx) >= MAX_LEASES.get() {
        return;
    }
    *PENDING.get(ctx) += 1;
    let key = Followed::new(ctx, place);
    // Gated tasks would pile up on a replica.
    timer::at_ungated(ctx, due, move |ctx| {
        *PENDING.get(ctx) -= 1;
        if ctx.is_primary() {
            timer::at(ctx, 0, move |ctx| rewrite(ctx, &key, due));
        }
    });
}

fn rewrite(ctx: &Ctx, key: &Followed, due: Millis) {
    let name = key.place(ctx).visit(ctx);
    if !ctx.serves(name.as_str()) {
        return;
    }
    let key = ctx.write(name.as_str());
    if let Found::Own(entry) = key.find::<Entry>()
        && entry.state().marks.again.contains(&due)
    {
        let state = store::read(ctx, &key);
        store::write(ctx, key, &state, None, store::INVALIDATED);
    }
}
