//! Error replies.

use std::ffi::{CStr, CString};
use std::fmt::{self, Display};

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The text of an error reply: an error code, a space and one line of explanation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(CString);

impl Error {
    /// An `ERR` reply. Pass a client's bytes through [`Error::quote`].
    #[cold]
    pub fn new(text: impl Display) -> Self {
        Self::coded("ERR", text)
    }

    #[cold]
    pub fn coded(code: &str, text: impl Display) -> Self {
        Self(one_line(&format!("{code} {text}")))
    }

    #[cold]
    pub fn wrong_type() -> Self {
        Self::coded(
            "WRONGTYPE",
            "Operation against a key holding the wrong kind of value",
        )
    }

    /// A client's bytes as a short printable quotation.
    pub fn quote(bytes: &[u8]) -> String {
        const SHOWN: usize = 64;
        let more = if bytes.len() > SHOWN { "..." } else { "" };
        format!("'{}{more}'", bytes[..bytes.len().min(SHOWN)].escape_ascii())
    }

    pub(super) fn as_c_str(&self) -> &CStr {
        &self.0
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.to_string_lossy())
    }
}

/// Text that can neither split a reply or a log line nor end a C string early.
pub(super) fn one_line(text: &str) -> CString {
    CString::new(text.replace(['\0', '\r', '\n'], " ")).unwrap_or_default()
}
