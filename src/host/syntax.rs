//! A command's syntax, as COMMAND DOCS and redis-cli's hints show it.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use redis_module::raw;

#[derive(Clone, Copy)]
pub struct Arg {
    name: &'static CStr,
    kind: raw::RedisModuleCommandArgType,
    token: Option<&'static CStr>,
    flags: u32,
    key_spec: i32,
    parts: &'static [Arg],
}

/// The command's first argument and main key.
pub const KEY: Arg = Arg::key(c"key", 0);

/// `EX seconds | PX milliseconds`
pub const TTL: Arg = Arg::one_of(
    c"ttl",
    &[
        Arg::integer(c"seconds").after(c"EX"),
        Arg::integer(c"milliseconds").after(c"PX"),
    ],
);

/// `[WAIT ms]`
pub const WAIT: Arg = Arg::number_option(c"WAIT", c"wait-ms");

impl Arg {
    const fn new(name: &'static CStr, kind: raw::RedisModuleCommandArgType) -> Self {
        Self {
            name,
            kind,
            token: None,
            flags: 0,
            key_spec: -1,
            parts: &[],
        }
    }

    pub const fn key(name: &'static CStr, key_spec: i32) -> Self {
        let key = Self::new(
            name,
            raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY,
        );
        Self { key_spec, ..key }
    }

    pub const fn string(name: &'static CStr) -> Self {
        Self::new(
            name,
            raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
        )
    }

    pub const fn integer(name: &'static CStr) -> Self {
        Self::new(
            name,
            raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
        )
    }

    pub const fn double(name: &'static CStr) -> Self {
        Self::new(
            name,
            raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_DOUBLE,
        )
    }

    /// A word that stands alone, such as `NX`.
    pub const fn flag(token: &'static CStr) -> Self {
        Self::new(
            token,
            raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
        )
        .after(token)
    }

    /// `[TOKEN name]`, for an integer.
    pub const fn number_option(token: &'static CStr, name: &'static CStr) -> Self {
        Self::integer(name).after(token).optional()
    }

    pub const fn one_of(name: &'static CStr, parts: &'static [Arg]) -> Self {
        let choice = Self::new(
            name,
            raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF,
        );
        Self { parts, ..choice }
    }

    pub const fn block(name: &'static CStr, parts: &'static [Arg]) -> Self {
        let block = Self::new(
            name,
            raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK,
        );
        Self { parts, ..block }
    }

    pub const fn after(mut self, token: &'static CStr) -> Self {
        self.token = Some(token);
        self
    }

    pub const fn optional(mut self) -> Self {
        self.flags |= raw::REDISMODULE_CMD_ARG_OPTIONAL;
        self
    }

    pub const fn repeated(mut self) -> Self {
        self.flags |= raw::REDISMODULE_CMD_ARG_MULTIPLE;
        self
    }
}

/// The zero-terminated array that the API takes. `arrays` keeps it and its children alive.
pub(super) fn to_raw(
    args: &[Arg],
    arrays: &mut Vec<Vec<raw::RedisModuleCommandArg>>,
) -> *mut raw::RedisModuleCommandArg {
    if args.is_empty() {
        return null_mut();
    }
    // SAFETY: the struct holds only integers and pointers.
    let zero: raw::RedisModuleCommandArg = unsafe { std::mem::zeroed() };
    let convert = |arg: &Arg| raw::RedisModuleCommandArg {
        name: arg.name.as_ptr(),
        type_: arg.kind,
        key_spec_index: arg.key_spec,
        token: arg.token.map_or(null(), CStr::as_ptr),
        flags: arg.flags as _,
        subargs: to_raw(arg.parts, arrays),
        ..zero
    };
    let mut array: Vec<_> = args.iter().map(convert).chain([zero]).collect();
    let start = array.as_mut_ptr();
    arrays.push(array);
    start
}
