//! Keeps a panic from taking the server down.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::context::warn;
use super::info::Counter;

pub(super) static PANICS: Counter = Counter::new("panics");

pub(super) fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        PANICS.add(1);
        warn(&format!("cacheguard: panic: {panic}"));
    }));
}

/// Runs the body of a callback from the server. `None` means that it panicked.
#[inline(always)]
pub(super) fn contain<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_ends_only_the_callback() {
        assert_eq!(super::contain(|| -> u8 { panic!("on purpose") }), None);
        assert_eq!(super::contain(|| 7), Some(7));
    }
}
