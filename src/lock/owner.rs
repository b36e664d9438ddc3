//! The name that a holder goes by.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

/// Any bytes. A UUID fits without an allocation.
pub type Owner = SmallVec<[u8; 36]>;

/// In bytes. An empty owner is most likely an unset variable, which would make all callers one holder.
pub const LENGTHS: RangeInclusive<usize> = 1..=1024;

/// Spells random bits as a version 4 UUID.
pub fn uuid(random: u128) -> Owner {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    const OFFSETS: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
    let mut bytes = random.to_le_bytes();
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let mut text = [b'-'; 36];
    for (byte, at) in bytes.into_iter().zip(OFFSETS) {
        text[at] = DIGITS[usize::from(byte >> 4)];
        text[at + 1] = DIGITS[usize::from(byte & 0x0f)];
    }
    Owner::from_buf(text)
}
