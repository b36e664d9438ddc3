//! The clocks, read without the conversions of `std::time`, which cost as much as the reading.

use rustix::time::{ClockId, clock_gettime};

use super::Millis;

#[inline]
fn micros(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000 + i64::from(time.tv_nsec as u32 / 1000)
}

/// Since the Unix epoch.
#[inline]
pub fn wall_micros() -> i64 {
    micros(ClockId::Realtime)
}

/// On a clock that is never set.
#[inline]
pub fn steady_micros() -> i64 {
    micros(ClockId::Monotonic)
}

/// The same clock as of the kernel's last tick, up to 10 ms ago, which is cheaper to read.
#[inline]
pub fn steady_roughly() -> Millis {
    micros(ClockId::MonotonicCoarse) / 1000
}
