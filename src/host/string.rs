//! The server's strings.

use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};

use redis_module::raw;

use super::Ctx;

/// A borrowed server string, such as an argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Str<'a>(NonNull<raw::RedisModuleString>, PhantomData<&'a [u8]>);

impl<'a> Str<'a> {
    /// # Safety
    /// `raw` is a string that lives for `'a`.
    pub(super) unsafe fn from_raw(raw: *const raw::RedisModuleString) -> Self {
        // SAFETY: a live string is not null.
        Self(
            unsafe { NonNull::new_unchecked(raw.cast_mut()) },
            PhantomData,
        )
    }

    pub(super) fn raw(self) -> *mut raw::RedisModuleString {
        self.0.as_ptr()
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let mut len = 0;
        // SAFETY: the string lives for `'a`, and the server returns its bytes and their number.
        unsafe {
            let start = api!(RedisModule_StringPtrLen(self.raw(), &mut len));
            std::slice::from_raw_parts(start.cast(), len)
        }
    }
}

impl AsRef<[u8]> for Str<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// A server string that the module made.
pub struct OwnedStr(Str<'static>);

impl OwnedStr {
    #[inline]
    pub fn new(_: &Ctx, bytes: &[u8]) -> Self {
        Self::copy_of(bytes)
    }

    #[inline]
    pub fn integer(_: &Ctx, value: i64) -> Self {
        Self::of_integer(value)
    }

    #[inline]
    pub(super) fn of_integer(value: i64) -> Self {
        Self::copy_of(itoa::Buffer::new().format(value).as_bytes())
    }

    #[inline]
    pub(super) fn copy_of(bytes: &[u8]) -> Self {
        // SAFETY: the server copies the bytes into a string that lives until `drop`.
        unsafe {
            let raw = api!(RedisModule_CreateString(
                null_mut(),
                bytes.as_ptr().cast(),
                bytes.len()
            ));
            Self(Str::from_raw(raw))
        }
    }

    #[inline]
    pub fn as_str(&self) -> Str<'_> {
        self.0
    }
}

impl Drop for OwnedStr {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this gives up the reference that `copy_of` took.
        unsafe { api!(RedisModule_FreeString(null_mut(), self.0.raw())) }
    }
}
