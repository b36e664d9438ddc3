//! The `cacheguard` section of INFO.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redis_module::{InfoContext, RedisResult};
use redis_module_macros::info_command_handler;

use super::{Ctx, family, panic, waiters};

/// A count since the server started.
pub struct Counter(&'static str, AtomicU64);

impl Counter {
    pub const fn new(name: &'static str) -> Self {
        Self(name, AtomicU64::new(0))
    }

    /// A plain load and store: the server's lock already orders the callers.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.1
            .store(self.1.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

/// The section's fields. The server puts `cacheguard_` before each name.
#[derive(Default)]
pub struct Info(Vec<(&'static str, u64)>);

impl Info {
    pub fn field(&mut self, name: &'static str, value: u64) {
        self.0.push((name, value));
    }

    pub fn counter(&mut self, counter: &Counter) {
        self.field(counter.0, counter.1.load(Relaxed));
    }
}

#[info_command_handler]
fn report(out: &InfoContext, crashed: bool) -> RedisResult<()> {
    // A crash can happen on any thread, in the middle of any change.
    if crashed {
        return Ok(());
    }
    let mut info = Info::default();
    // SAFETY: INFO is a command, so the lock is held.
    unsafe {
        Ctx::enter_detached(|ctx| {
            family::all()
                .iter()
                .for_each(|family| (family.info)(ctx, &mut info));
            waiters::report(ctx, &mut info);
            info.counter(&panic::PANICS);
        });
    }
    let mut section = out.builder().add_section("");
    for (name, value) in info.0 {
        section = section.field(name, value)?;
    }
    section.build_section()?.build_info().map(drop)
}
