//! The names of copies: the source's name with a hash tag that picks the slot.
//!
//! `user:{42}:cart` becomes `user:{~1f3}{42}:cart`, and `price:7` becomes `price:7{~1f3}`. The
//! server hashes only the first tag, and a prefix that covers the source covers the copy.

use std::sync::LazyLock;

use crate::host::slot::{SLOTS, Slot, hash, slot_of, split_at_tag};

/// The longest key that can be promoted.
pub const MAX_KEY_BYTES: usize = 1024;

const MAX_TAG_DIGITS: usize = 5;

/// The longest name of a copy.
pub const MAX_COPY_BYTES: usize = MAX_KEY_BYTES + "{~}".len() + MAX_TAG_DIGITS;

/// For each slot, the smallest number whose tag `~<hex>` hashes to it.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![u32::MAX; SLOTS];
    let mut missing = SLOTS;
    let mut number: u32 = 0;
    while missing > 0 {
        let digits = (0..=number.max(1).ilog2() / 4)
            .rev()
            .map(|place| b"0123456789abcdef"[(number >> (4 * place)) as usize & 15]);
        let tag = &mut tags[usize::from(hash(std::iter::once(b'~').chain(digits)))];
        if *tag == u32::MAX {
            *tag = number;
            missing -= 1;
        }
        number += 1;
    }
    tags
});

/// Spends the milliseconds that the table of tags takes now, rather than in a command.
pub fn prepare() {
    LazyLock::force(&TAGS);
}

/// The name of the copy of `source` that lives in `slot`.
pub fn copy_name(source: &[u8], slot: Slot) -> Vec<u8> {
    let at = source.iter().position(|&byte| byte == b'{');
    let (before, after) = source.split_at(at.unwrap_or(source.len()));
    let tag = format!("{{~{:x}}}", TAGS[usize::from(slot)]);
    [before, tag.as_bytes(), after].concat()
}

/// The source of a copy, or `None` for a name that `copy_name` never gives.
pub fn source_of(name: &[u8]) -> Option<Vec<u8>> {
    if name.len() > MAX_COPY_BYTES {
        return None;
    }
    let (before, tag, after) = split_at_tag(name)?;
    let digits = std::str::from_utf8(tag.strip_prefix(b"~")?).ok()?;
    u32::from_str_radix(digits, 16).ok()?;
    let source = [before, after].concat();
    (copy_name(&source, slot_of(name)) == name).then_some(source)
}
