//! Tests that need no server.

mod detection;
mod formats;
mod scenarios;
mod world;
