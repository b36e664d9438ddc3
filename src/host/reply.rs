//! Replies. The server picks RESP2 or RESP3. Reply last: an error cannot follow half a reply.

use std::ffi::c_long;

use super::{Ctx, Error};

impl Ctx {
    #[inline]
    pub fn reply_integer(&self, value: i64) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithLongLong(self.raw, value)) };
    }

    /// 1 or 0 in both protocols, as the server's own commands answer.
    #[inline]
    pub fn reply_flag(&self, value: bool) {
        self.reply_integer(value.into());
    }

    pub fn reply_double(&self, value: f64) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithDouble(self.raw, value)) };
    }

    #[inline]
    pub fn reply_bytes(&self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        // SAFETY: the context is live, and the server copies the bytes.
        unsafe {
            api!(RedisModule_ReplyWithStringBuffer(
                self.raw,
                bytes.as_ptr().cast(),
                bytes.len()
            ))
        };
    }

    #[inline]
    pub fn reply_nil(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithNull(self.raw)) };
    }

    #[inline]
    pub fn reply_bytes_or_nil(&self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.reply_bytes(bytes),
            None => self.reply_nil(),
        }
    }

    #[inline]
    pub fn reply_ok(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithSimpleString(self.raw, c"OK".as_ptr())) };
    }

    /// `len` replies must follow.
    #[inline]
    pub fn reply_array(&self, len: usize) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithArray(self.raw, len as c_long)) };
    }

    /// `len` pairs of replies must follow.
    pub fn reply_map(&self, len: usize) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithMap(self.raw, len as c_long)) };
    }

    pub(super) fn reply_error(&self, error: &Error) {
        // SAFETY: the context is live, and the text is one line.
        unsafe {
            api!(RedisModule_ReplyWithError(
                self.raw,
                error.as_c_str().as_ptr()
            ))
        };
    }
}
