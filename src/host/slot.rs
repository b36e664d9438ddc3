//! The cluster slot of a key. The API computes it only from Redis 7.4 on.

pub type Slot = u16;

pub const SLOTS: usize = 16384;

/// CRC-16/XMODEM, cut to a slot number.
pub fn hash(bytes: impl Iterator<Item = u8>) -> Slot {
    let crc = bytes.fold(0u16, |crc, byte| {
        let mut x = (crc >> 8) ^ u16::from(byte);
        x ^= x >> 4;
        (crc << 8) ^ (x << 12) ^ (x << 5) ^ x
    });
    crc % SLOTS as Slot
}

/// Splits a name around its first `{...}`: what is before, inside and after.
pub fn split_at_tag(name: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let open = name.iter().position(|&byte| byte == b'{')?;
    let close = open + name[open..].iter().position(|&byte| byte == b'}')?;
    Some((&name[..open], &name[open + 1..close], &name[close + 1..]))
}

pub fn slot_of(name: &[u8]) -> Slot {
    let hashed = match split_at_tag(name) {
        Some((_, tag, _)) if !tag.is_empty() => tag,
        _ => name,
    };
    hash(hashed.iter().copied())
}
