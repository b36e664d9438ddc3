//! Tests that need no server.

mod detection;
mod formats;
mod keys;
mod scenarios;
mod world;
