//! The server as the command families need it. All of the module's `unsafe` is in this folder.
//!
//! Three rules make the wrappers sound, and each is checked:
//! - A [`Ctx`] exists only inside a callback that holds the server's lock. It opens [`Global`]s.
//! - One [`Key`] is open at a time, and no command is called meanwhile, so nothing can free a value
//!   that is borrowed.
//! - No panic leaves a callback.

/// Calls a function of the module API that every supported server has.
macro_rules! api {
    ($name:ident($($arg:expr),* $(,)?)) => {
        (redis_module::raw::$name.unwrap_unchecked())($($arg),*)
    };
}

pub mod args;
pub mod bus;
pub mod call;
pub mod clock;
pub mod codec;
pub mod command;
pub mod config;
mod context;
mod error;
pub mod events;
mod family;
pub mod filter;
pub mod info;
pub mod key;
mod keyword;
pub mod memory;
mod multiplex;
mod panic;
mod place;
mod reply;
pub mod slot;
mod string;
mod swaps;
pub mod syntax;
pub mod tailed;
pub mod timer;
pub mod types;
pub mod waiters;

pub use args::Args;
pub use context::{ClientId, Ctx, Global};
pub use error::{Error, Result};
pub use family::{Family, start};
pub use key::{Key, KeyMut};
pub use keyword::Keyword;
pub use place::{Place, PlaceRef};
pub use string::{OwnedStr, Str};
pub use swaps::Followed;

/// A duration, or a time since the Unix epoch, in milliseconds.
pub type Millis = i64;

const OK: std::ffi::c_int = redis_module::raw::REDISMODULE_OK as _;
