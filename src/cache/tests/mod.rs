//! Seeded tests of the cache's decisions, without a server.

mod entries;
mod formats;
mod model;
mod sweeps;
mod world;
