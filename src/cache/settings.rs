//! The cache's CONFIG settings. Durations are in milliseconds.

use crate::host::args::MAX_DURATION;
use crate::host::config::Setting;

pub static JITTER: Setting = Setting::number(c"jitter", 10, 0..=100);
pub static LEASE: Setting = Setting::number(c"lease", 10_000, 1..=MAX_DURATION);
pub static BACKOFF: Setting = Setting::number(c"backoff", 250, 0..=MAX_DURATION);
pub static NULL_TTL: Setting = Setting::number(c"null-ttl", 60_000, 1..=MAX_DURATION);
pub static MAX_NULLS: Setting = Setting::number(c"max-nulls", 1_000_000, 0..=i64::MAX);
pub static GET_FILTER: Setting = Setting::switch(c"get-filter", true);
pub static MAX_LEASES: Setting = Setting::number(c"max-leases", 250_000, 1..=100_000_000);
pub static MAX_ORIGINS: Setting = Setting::number(c"max-origins", 1024, 1..=16_384);
pub static MAX_ORIGIN_QUEUE: Setting =
    Setting::number(c"max-origin-queue", 100_000, 0..=10_000_000);
pub static BREAKER_PAUSE: Setting = Setting::number(c"breaker-pause", 1000, 1..=MAX_DURATION);
/// At least the second over which MAXRATE counts, or forgetting an origin would reset its rate.
pub static ORIGIN_IDLE: Setting = Setting::number(c"origin-idle", 60_000, 1000..=MAX_DURATION);

pub static ALL: [&Setting; 11] = [
    &JITTER,
    &LEASE,
    &BACKOFF,
    &NULL_TTL,
    &MAX_NULLS,
    &GET_FILTER,
    &MAX_LEASES,
    &MAX_ORIGINS,
    &MAX_ORIGIN_QUEUE,
    &BREAKER_PAUSE,
    &ORIGIN_IDLE,
];
