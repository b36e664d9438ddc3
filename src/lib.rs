//! A Redis module that keeps a cache from hurting the database behind it.

pub mod cache;
pub mod cbf;
#[allow(unsafe_code)]
pub mod host;
pub mod hot;
pub mod lock;

use host::{Ctx, Family, filter::Seen};
use redis_module::{Context, RedisString, Status, redis_module};

// The server's allocator counts the module's memory against `maxmemory`, but needs a server.
#[cfg(not(any(test, fuzzing)))]
use host::memory::Allocator;
#[cfg(any(test, fuzzing))]
use std::alloc::System as Allocator;

static FAMILIES: &[&Family] = &[&cache::FAMILY, &lock::FAMILY, &cbf::FAMILY, &hot::FAMILY];

/// Sees every command on the server.
#[inline]
fn observe(ctx: &Ctx, command: &mut Seen<'_>) {
    hot::observe(ctx, command);
    cache::rewrite(command);
}

fn start(context: &Context, arguments: &[RedisString]) -> Status {
    host::start(context, arguments, FAMILIES, observe)
}

redis_module! {
    name: "cacheguard",
    version: 100,
    allocator: (Allocator, Allocator),
    data_types: [],
    init: start,
}
