//! What a command family registers, and the module's start.

use std::ffi::c_int;
use std::sync::OnceLock;

use redis_module::{Context, RedisString, Status, raw};

use super::command::{self, Command};
use super::config::{self, Setting};
use super::events::{self, Event};
use super::filter::{self, Seen};
use super::info::Info;
use super::{ClientId, Ctx, Error, Result, panic, waiters};

pub struct Family {
    pub commands: &'static [&'static Command],
    pub settings: &'static [&'static Setting],
    /// Registers types and whatever else the family needs.
    pub start: fn(&Ctx) -> Result,
    pub info: fn(&Ctx, &mut Info),
    pub event: fn(&Ctx, Event<'_>),
    /// Whether the connection holds something that it must come back to end, such as a lease.
    pub holds: fn(&Ctx, ClientId) -> bool,
}

impl Family {
    /// The base for `..Family::EMPTY`.
    pub const EMPTY: Self = Self {
        commands: &[],
        settings: &[],
        start: |_| Ok(()),
        info: |_, _| {},
        event: |_, _| {},
        holds: |_, _| false,
    };
}

static FAMILIES: OnceLock<&[&Family]> = OnceLock::new();

pub(super) fn all() -> &'static [&'static Family] {
    FAMILIES.get().copied().unwrap_or_default()
}

/// Valkey refuses atomic slot migration unless every module sets this. Redis has no such option.
const HANDLE_ATOMIC_SLOT_MIGRATION: u32 = 1 << 5;

/// Registers the families, and `observe` as the command filter.
pub fn start(
    context: &Context,
    arguments: &[RedisString],
    families: &'static [&'static Family],
    observe: impl Fn(&Ctx, &mut Seen<'_>) + Copy,
) -> Status {
    let register = |ctx: &Ctx| {
        // SAFETY: the crate has filled the API table, and nothing writes it any more.
        if unsafe { raw::RedisModule_LoadConfigs }.is_none() {
            return Err(Error::new("cacheguard needs Redis 7.0 or later, or Valkey"));
        }
        if !arguments.is_empty() {
            return Err(Error::new(
                "cacheguard takes no load arguments: write `cacheguard.<setting> <value>` in the config file",
            ));
        }
        ctx.require_commands()?;
        let options = raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS
            | raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED
            | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD
            | HANDLE_ATOMIC_SLOT_MIGRATION;
        // SAFETY: the module is loading.
        unsafe { api!(RedisModule_SetModuleOptions(ctx.raw, options as c_int)) };
        ctx.keep_detached();
        panic::log_panics();
        FAMILIES.get_or_init(|| families);
        let settings = families.iter().flat_map(|family| family.settings).copied();
        config::register(ctx, settings.chain([&waiters::MAX_WAITERS]))?;
        for family in families {
            (family.start)(ctx)?;
            family
                .commands
                .iter()
                .try_for_each(|command| command::register(ctx, command))?;
        }
        events::subscribe(ctx)?;
        filter::register(ctx, observe);
        Ok(())
    };
    // SAFETY: this is the context of the module's load callback.
    match unsafe { Ctx::enter(context.ctx, register) } {
        Some(Ok(())) => Status::Ok,
        Some(Err(error)) => {
            context.log_warning(&error.to_string());
            Status::Err
        }
        None => Status::Err,
    }
}
