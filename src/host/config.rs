//! Settings, which CONFIG and the config file know as `cacheguard.<name>`. The server checks ranges.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use redis_module::raw;

use super::{Ctx, Error, OK, Result};

pub struct Setting {
    name: &'static CStr,
    value: AtomicI64,
    form: Form,
}

enum Form {
    Number(RangeInclusive<i64>),
    Bytes(RangeInclusive<i64>),
    Switch,
}

impl Setting {
    const fn new(name: &'static CStr, default: i64, form: Form) -> Self {
        Self {
            name,
            value: AtomicI64::new(default),
            form,
        }
    }

    pub const fn number(name: &'static CStr, default: i64, range: RangeInclusive<i64>) -> Self {
        Self::new(name, default, Form::Number(range))
    }

    /// A size, which may be written as `512mb`.
    pub const fn bytes(name: &'static CStr, default: i64, range: RangeInclusive<i64>) -> Self {
        Self::new(name, default, Form::Bytes(range))
    }

    /// `yes` or `no`.
    pub const fn switch(name: &'static CStr, default: bool) -> Self {
        Self::new(name, default as i64, Form::Switch)
    }

    #[inline]
    pub fn get(&self) -> i64 {
        self.value.load(Relaxed)
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.get() != 0
    }

    /// The refusal for a table that has reached this limit. `what` is in the plural.
    #[cold]
    pub fn exceeded(&self, what: &str) -> Error {
        let (name, limit) = (self.name.to_string_lossy(), self.get());
        Error::new(format_args!(
            "too many {what}: cacheguard.{name} is {limit}"
        ))
    }
}

/// # Safety
/// `setting` is the pointer that `register` gave to the server.
unsafe fn cell(setting: *mut c_void) -> &'static AtomicI64 {
    // SAFETY: it points to a static.
    unsafe { &(*setting.cast::<Setting>()).value }
}

unsafe extern "C" fn get<T: TryFrom<i64> + Default>(_: *const c_char, setting: *mut c_void) -> T {
    // SAFETY: the server passes back what it was given.
    T::try_from(unsafe { cell(setting) }.load(Relaxed)).unwrap_or_default()
}

unsafe extern "C" fn set<T: Into<i64>>(
    _: *const c_char,
    value: T,
    setting: *mut c_void,
    _: *mut *mut raw::RedisModuleString,
) -> c_int {
    // SAFETY: the server passes back what it was given.
    unsafe { cell(setting) }.store(value.into(), Relaxed);
    OK
}

/// Registers the settings and applies the config file's values.
pub(super) fn register(ctx: &Ctx, settings: impl Iterator<Item = &'static Setting>) -> Result {
    for setting in settings {
        let (name, default) = (setting.name.as_ptr(), setting.get());
        let data = std::ptr::from_ref(setting).cast_mut().cast();
        let flags = match setting.form {
            Form::Bytes(_) => raw::REDISMODULE_CONFIG_MEMORY,
            _ => raw::REDISMODULE_CONFIG_DEFAULT,
        };
        // SAFETY: the module is loading, and the name and the setting are static.
        let status = unsafe {
            match &setting.form {
                Form::Number(range) | Form::Bytes(range) => {
                    api!(RedisModule_RegisterNumericConfig(
                        ctx.raw,
                        name,
                        default,
                        flags,
                        *range.start(),
                        *range.end(),
                        Some(get),
                        Some(set),
                        None,
                        data
                    ))
                }
                Form::Switch => api!(RedisModule_RegisterBoolConfig(
                    ctx.raw,
                    name,
                    default as c_int,
                    flags,
                    Some(get),
                    Some(set),
                    None,
                    data
                )),
            }
        };
        if status != OK {
            return Err(Error::new(format_args!(
                "cannot register the setting {:?}",
                setting.name
            )));
        }
    }
    // SAFETY: the module is loading.
    if unsafe { api!(RedisModule_LoadConfigs(ctx.raw)) } != OK {
        return Err(Error::new(
            "a cacheguard setting is unknown or out of range",
        ));
    }
    Ok(())
}
