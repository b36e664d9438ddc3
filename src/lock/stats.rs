//! The lock fields of INFO. docs/operations.md says what each one counts.

use super::{eviction, queues};
use crate::host::Ctx;
use crate::host::info::{Counter, Info};

pub static GRANTED: Counter = Counter::new("lock_granted");
pub static HANDED_OVER: Counter = Counter::new("lock_handed_over");
pub static BUSY: Counter = Counter::new("lock_busy");
pub static WAITS_ABANDONED: Counter = Counter::new("lock_waits_abandoned");
pub static RELEASED: Counter = Counter::new("lock_released");
pub static EXTENDED: Counter = Counter::new("lock_extended");
pub static NOT_HOLDER: Counter = Counter::new("lock_not_holder");
pub static EXPIRED: Counter = Counter::new("lock_expired");
pub static FORFEITED: Counter = Counter::new("lock_forfeited");
pub static RESCUED: Counter = Counter::new("lock_rescued");

pub fn report(ctx: &Ctx, info: &mut Info) {
    for counter in [
        &GRANTED,
        &HANDED_OVER,
        &BUSY,
        &WAITS_ABANDONED,
        &RELEASED,
        &EXTENDED,
        &NOT_HOLDER,
        &EXPIRED,
        &FORFEITED,
        &RESCUED,
    ] {
        info.counter(counter);
    }
    info.field("lock_set_aside", eviction::count(ctx) as u64);
    info.field("lock_waiters", queues::all_waiting(ctx) as u64);
}
