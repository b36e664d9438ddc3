//! Fencing tokens: one rising sequence for all the locks of a node, so a free lock needs no key.
//!
//! The sequence never falls behind the clock in microseconds. That carries it across a restart, a
//! failover or a slot move even when no held lock is there to tell the new node how far it got.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// Every fence is below this, so that Lua and JavaScript numbers hold it exactly.
pub const LIMIT: i64 = 1 << 53;

/// Stored fences count only up to here (the year 2246), so that a forged one cannot use up the
/// sequence.
const TRUSTED: i64 = LIMIT - (1 << 48);

/// The highest fence seen. Only the server's main thread changes it.
#[derive(Default)]
pub struct Fences(AtomicI64);

impl Fences {
    pub const fn new() -> Self {
        Self(AtomicI64::new(0))
    }

    /// The fence of a new grant.
    pub fn draw(&self, now_us: i64) -> i64 {
        let fence = now_us.max(self.0.load(Relaxed) + 1);
        self.0.store(fence, Relaxed);
        fence
    }

    /// Takes note of a fence that was loaded, restored or replicated.
    pub fn observe(&self, fence: i64) {
        self.0.fetch_max(fence.min(TRUSTED), Relaxed);
    }
}
