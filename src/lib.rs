//! A Redis module that keeps a cache from hurting the database behind it.

pub mod cache;
pub mod cbf;
#[allow(unsafe_code)]
pub mod host;
pub mod hot;
pub mod lock;
