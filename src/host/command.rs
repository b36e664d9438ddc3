//! Declares a command once: its handler, flags, keys, ACL categories and documentation.

use std::ffi::{CStr, c_int};
use std::ptr::{null, null_mut};

use redis_module::raw;

use super::syntax::{self, Arg};
use super::{Args, Ctx, Error, OK, Result, Str};

pub struct Command {
    /// In lower case, as the server lists its own.
    pub name: &'static CStr,
    pub summary: &'static CStr,
    pub complexity: &'static CStr,
    /// As `RedisModule_CreateCommand` takes them, such as `write deny-oom fast`.
    pub flags: &'static CStr,
    /// ACL categories, such as `write string fast`. Redis 7.0 has none for modules.
    pub acl: &'static CStr,
    pub keys: Keys,
    pub syntax: &'static [Arg],
    pub handler: Handler,
}

/// A command's keys. The main one is its first argument.
#[derive(Clone, Copy)]
pub enum Keys {
    /// None; the tips tell cluster clients where to send it, and may be empty.
    None {
        tips: &'static CStr,
    },
    One(Access),
    /// Also a key that is read, after the first word that is spelled as the keyword. Never ask for
    /// `getkeys-api` instead: Redis 8 and Valkey then run the handler on I/O threads, and crash.
    OneAndOptional(Access, &'static CStr),
}

/// What a command does to its key, which decides the ACL permissions that it takes.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Access {
    /// Needs `%R`.
    Read = raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
    /// Needs `%W`: the reply shows nothing of what was stored.
    Write = raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE,
    /// Needs both.
    ReadWrite = Self::Write as u32 | raw::REDISMODULE_CMD_KEY_ACCESS,
}

#[derive(Clone, Copy)]
pub struct Handler(raw::RedisModuleCmdFunc);

impl Handler {
    /// `run` is a function that replies, or returns the error to reply with.
    pub const fn new<F: Fn(&Ctx, Args<'_>) -> Result + Copy>(_run: F) -> Self {
        Self(Some(dispatch::<F>))
    }
}

/// The one value of a function's own type. This gives each function a C entry point of its own.
///
/// # Safety
/// A value of `F` has been seen.
pub(super) unsafe fn conjure<F: Copy>() -> F {
    const {
        assert!(
            size_of::<F>() == 0,
            "pass a function, not a pointer or a closure with state"
        )
    };
    // SAFETY: `F` is inhabited, has no bytes and may be copied.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// The server passed these to the running command.
#[inline(always)]
unsafe fn arguments<'a>(argv: *mut *mut raw::RedisModuleString, argc: c_int) -> Args<'a> {
    // SAFETY: `Str` is a transparent pointer, and `argv` starts with the command's name.
    Args::new(unsafe {
        std::slice::from_raw_parts(argv.add(1).cast::<Str<'a>>(), argc as usize - 1)
    })
}

unsafe extern "C" fn dispatch<F: Fn(&Ctx, Args<'_>) -> Result + Copy>(
    ctx: *mut raw::RedisModuleCtx,
    argv: *mut *mut raw::RedisModuleString,
    argc: c_int,
) -> c_int {
    // SAFETY: the server is running the command, whose handler `Handler` was given.
    unsafe {
        let outcome = Ctx::enter(ctx, |ctx| conjure::<F>()(ctx, arguments(argv, argc)));
        if outcome != Some(Ok(())) {
            let panicked = || Error::new("internal error in cacheguard: see the server's log");
            let error = outcome.and_then(Result::err).unwrap_or_else(panicked);
            Ctx::enter(ctx, |ctx| ctx.reply_error(&error));
        }
    }
    OK
}

/// The zero-terminated key specs.
fn key_specs(keys: Keys) -> [raw::RedisModuleCommandKeySpec; 3] {
    // SAFETY: the struct holds only integers and pointers.
    let mut specs: [raw::RedisModuleCommandKeySpec; 3] = unsafe { std::mem::zeroed() };
    let [main, optional, _] = &mut specs;
    if let Keys::One(access) | Keys::OneAndOptional(access, _) = keys {
        main.flags = access as u64;
        main.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
        main.bs.index.pos = 1;
    }
    if let Keys::OneAndOptional(_, keyword) = keys {
        optional.flags = Access::Read as u64;
        optional.begin_search_type =
            raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_KEYWORD;
        optional.bs.keyword.keyword = keyword.as_ptr();
        optional.bs.keyword.startfrom = 2;
    }
    specs
}

pub(super) fn register(ctx: &Ctx, command: &Command) -> Result {
    static VERSION: raw::RedisModuleCommandInfoVersion = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
    };
    let (first_key, tips) = match command.keys {
        Keys::None { tips } if !tips.is_empty() => (0, tips.as_ptr()),
        Keys::None { .. } => (0, null()),
        _ => (1, null()),
    };
    let (mut specs, mut arrays) = (key_specs(command.keys), Vec::new());
    let info = raw::RedisModuleCommandInfo {
        version: &VERSION,
        summary: command.summary.as_ptr(),
        complexity: command.complexity.as_ptr(),
        since: c"0.1.0".as_ptr(),
        history: null_mut(),
        tips,
        // The server checks only that the key is there, so that the handler can name what is missing.
        arity: -1 - first_key,
        key_specs: if first_key == 0 {
            null_mut()
        } else {
            specs.as_mut_ptr()
        },
        args: syntax::to_raw(command.syntax, &mut arrays),
    };
    let (name, flags) = (command.name.as_ptr(), command.flags.as_ptr());
    // SAFETY: the module is loading, and the server copies all that `info` points to.
    let accepted = unsafe {
        api!(RedisModule_CreateCommand(
            ctx.raw,
            name,
            command.handler.0,
            flags,
            first_key,
            first_key,
            first_key
        )) == OK
            && {
                let created = api!(RedisModule_GetCommand(ctx.raw, name));
                let categorize = raw::RedisModule_SetCommandACLCategories;
                api!(RedisModule_SetCommandInfo(created, &info)) == OK
                    && categorize.is_none_or(|set| set(created, command.acl.as_ptr()) == OK)
            }
    };
    if !accepted {
        return Err(Error::new(format_args!(
            "cannot register the command {:?}",
            command.name
        )));
    }
    Ok(())
}
