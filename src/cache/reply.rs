//! GETORLOAD's reply, and the count of each status.

use super::turn::Status;
use crate::host::Ctx;
use crate::host::info::{Counter, Info};

/// In the order of [`Status`].
static STATUSES: [(&str, Counter); 7] = [
    ("hit", Counter::new("cache_hit")),
    ("stale", Counter::new("cache_stale")),
    ("refresh", Counter::new("cache_refresh")),
    ("load", Counter::new("cache_load")),
    ("absent", Counter::new("cache_absent")),
    ("busy", Counter::new("cache_busy")),
    ("unavailable", Counter::new("cache_unavailable")),
];

/// The status is a bulk string: some clients turn any simple string into `true`.
#[inline]
pub fn send(ctx: &Ctx, status: Status, value: Option<&[u8]>, token: Option<&[u8]>) {
    let (word, counter) = &STATUSES[status as usize];
    counter.add(1);
    ctx.reply_array(3);
    ctx.reply_bytes(word);
    ctx.reply_bytes_or_nil(value);
    ctx.reply_bytes_or_nil(token);
}

pub fn report(info: &mut Info) {
    STATUSES
        .iter()
        .for_each(|(_, counter)| info.counter(counter));
}
