//! The CACHE commands, each declared beside its handler.

pub mod end;
pub mod origins;
pub mod read;
pub mod write;

use crate::host::command::Command;
use crate::host::syntax::Arg;

const JITTER_ARG: Arg = Arg::number_option(c"JITTER", c"percent");
const STALE_ARG: Arg = Arg::number_option(c"STALE", c"stale-ms");
const VERSION_ARG: Arg = Arg::number_option(c"VERSION", c"version");

pub static ALL: [&Command; 12] = [
    &read::GETORLOAD,
    &read::GET,
    &end::FILL,
    &end::ABSENT,
    &end::FAIL,
    &end::CANCEL,
    &write::SET,
    &write::EXPIRE,
    &write::INVALIDATE,
    &write::APPLY,
    &origins::ORIGINS,
    &origins::SHED,
];
