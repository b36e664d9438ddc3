//! Seeded tests of the cache's decisions, without a server.

mod formats;
mod model;
mod world;
