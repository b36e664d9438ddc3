//! The filter as a module type, and finding one at a key.

use std::ffi::CStr;

use super::format::Value;
use super::replay::{APPLY, Change};
use crate::host::call::Word;
use crate::host::codec::{self, Corrupt};
use crate::host::key::Found;
use crate::host::types::{Aof, Kind, Loader, Saver, Stored};
use crate::host::{Error, Key, KeyMut, Result, Str};

impl Stored for Value {
    const NAME: &'static CStr = c"cg-filter";
    const VERSION: i32 = 1;

    fn kind() -> &'static Kind<Self> {
        static KIND: Kind<Value> = Kind::unregistered();
        &KIND
    }

    fn save(&self, out: &mut Saver) {
        self.encode(|chunk| out.bytes(chunk));
    }

    fn load(input: &mut Loader, _: i32) -> std::result::Result<Box<Self>, Corrupt> {
        Self::decode(|| input.bytes()).map(Box::new)
    }

    fn rewrite(&self, key: Str<'_>, aof: &mut Aof) {
        let key = Word::Str(key);
        let (begin, page) = (Change::Begin(self.header()).encode(), Change::Page.encode());
        aof.emit(APPLY.name, &[key, Word::Bytes(&begin)]);
        self.encode_pages(|bytes| {
            aof.emit(APPLY.name, &[key, Word::Bytes(&page), Word::Bytes(bytes)]);
        });
    }

    fn digest(&self, add: &mut dyn FnMut(&[u8])) {
        add(&codec::encode(&self.header().without_readiness()));
        self.encode_pages(add);
    }

    fn memory(&self) -> usize {
        self.filter.bytes() as usize
    }

    fn copy(&self) -> Option<Box<Self>> {
        Some(self.clone().into())
    }

    fn free_effort(&self) -> usize {
        self.page_count()
    }
}

/// The filter at a key, ready for use.
#[inline]
pub fn filter<'k>(key: &'k Key<'_>) -> Result<&'k Value> {
    match key.find::<Value>() {
        Found::Own(value) if value.is_whole() => Ok(value),
        Found::Own(_) => Err(Error::new("the filter has not been loaded in full")),
        Found::Nothing => Err(Error::new("no such filter: create it with CBF.RESERVE")),
        _ => Err(Error::wrong_type()),
    }
}

#[inline]
pub fn filter_mut<'k>(key: &'k mut KeyMut<'_>) -> Result<&'k mut Value> {
    filter(key)?;
    key.value_mut().ok_or_else(Error::wrong_type)
}

#[cold]
pub fn not_a_guard(key: &Key<'_>) -> Error {
    let name = Error::quote(key.name().bytes());
    Error::new(format_args!(
        "the filter {name} is not a guard: reserve it with GUARD"
    ))
}
