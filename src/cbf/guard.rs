//! Whether the application has vouched for a guard, and how a node withdraws that from all at once.
//!
//! A guard remembers the *era* in which it was declared ready, and is ready only during that era.
//! A primary starts a new era when it has loaded its data or been promoted, which costs the same
//! for any number of keys. Eras are numbered by each process; what is stored is only "ready or not".
//!
//! A replica that continues from such a primary without a full sync would go on trusting its
//! guards, so the primary also sends it `CBF.DISTRUST`, ahead of any later `CBF.READY`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::host::events::Event;
use crate::host::timer::{self, TimerId};
use crate::host::{Ctx, Global, Millis};

static ERA: AtomicU64 = AtomicU64::new(0);
/// The guards in this process. A node that has none sends nothing.
static GUARDS: AtomicU64 = AtomicU64::new(0);
/// Set while replicas are yet to hear of this era.
static ANNOUNCEMENT: Global<Option<TimerId>> = Global::new(|| None);

/// A cluster node starts as a primary, and takes up its place as a replica in its first 100 ms.
const ROLE_SETTLES: Millis = 200;

pub struct Guard {
    ready_in: Option<u64>,
}

impl Guard {
    pub fn new(ready: bool) -> Self {
        GUARDS.fetch_add(1, Relaxed);
        let ready_in = ready.then(|| ERA.load(Relaxed));
        Self { ready_in }
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.ready_in == Some(ERA.load(Relaxed))
    }
}

impl Clone for Guard {
    fn clone(&self) -> Self {
        Self::new(self.is_ready())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        GUARDS.fetch_sub(1, Relaxed);
    }
}

pub fn count() -> u64 {
    GUARDS.load(Relaxed)
}

/// Puts every guard on this node back to loading.
pub fn distrust_all() {
    ERA.fetch_add(1, Relaxed);
}

pub fn on_event(ctx: &Ctx, event: Event<'_>) {
    let delay = match event {
        Event::Promoted => 0,
        Event::LoadingEnded if ctx.is_primary() => ROLE_SETTLES,
        Event::Demoted => {
            cancel_announcement(ctx);
            return;
        }
        _ => return,
    };
    distrust_all();
    cancel_announcement(ctx);
    if count() > 0 {
        *ANNOUNCEMENT.get(ctx) = Some(timer::at(ctx, ctx.now() + delay, announce));
    }
}

/// Tells replicas of the new era now, if that is still to be done.
pub fn announce(ctx: &Ctx) {
    if cancel_announcement(ctx) {
        ctx.replicate(super::replay::DISTRUST.name, &[]);
    }
}

fn cancel_announcement(ctx: &Ctx) -> bool {
    let pending = ANNOUNCEMENT.get(ctx).take();
    pending.inspect(|&id| timer::cancel(ctx, id)).is_some()
}
