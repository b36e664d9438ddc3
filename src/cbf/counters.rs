//! The two codes for the counters of a cell.
//!
//! A cell is 128 membership bits. Only its set bits have counters, in the order of the bits, so a
//! counter is found by its bit's *rank*. Both codes hold a counter's *extra*: its value less one.

/// The membership bits of a cell, and so the most counters it can have.
pub const CELL_BITS: usize = 128;

/// The usual code, in the low 63 bits of a word: for each counter, its extra in zeros, then a one.
/// That is one bit for each increment, and 1, 3, 1 reads `1_100_1` from the right.
pub mod unary {
    pub const BITS: u64 = 63;

    /// Whether one more increment fits.
    #[inline]
    pub fn has_room(word: u64) -> bool {
        word >> (BITS - 1) == 0
    }

    /// Adds one to the counter of `rank`, or puts a `new` counter of 1 before it.
    #[inline]
    pub fn increment(word: u64, rank: u32, new: bool) -> u64 {
        let at = start(word, rank);
        word + (word >> at << at) + (u64::from(new) << at)
    }

    /// Takes one from the counter of `rank`, and tells whether that was its last.
    #[inline]
    pub fn decrement(word: u64, rank: u32) -> (u64, bool) {
        let at = start(word, rank);
        let below = word & ((1 << at) - 1);
        (word >> at >> 1 << at | below, word >> at & 1 == 1)
    }

    pub fn extra(word: u64, rank: u32) -> u32 {
        (word >> start(word, rank)).trailing_zeros()
    }

    pub fn decode(mut word: u64, extras: &mut [u32]) {
        for extra in extras {
            *extra = word.trailing_zeros();
            word >>= *extra + 1;
        }
    }

    /// The word for these counters, if they fit.
    pub fn encode(extras: &[u32]) -> Option<u64> {
        let bits: u64 = extras.iter().map(|&extra| u64::from(extra) + 1).sum();
        let push = |word: u64, &extra: &u32| (word << 1 | 1) << extra;
        (bits <= BITS).then(|| extras.iter().rev().fold(0, push))
    }

    /// Where the counter of `rank` starts: just past that many ones. Finds the byte by comparing
    /// all eight running totals at once, then looks the rest up.
    #[inline]
    fn start(word: u64, rank: u32) -> u32 {
        const BYTES: u64 = u64::MAX / 255;
        let word = word << 1 | 1;
        let pairs = word - (word >> 1 & (0x55 * BYTES));
        let nibbles = (pairs & (0x33 * BYTES)) + (pairs >> 2 & (0x33 * BYTES));
        let totals = ((nibbles + (nibbles >> 4)) & (0x0f * BYTES)).wrapping_mul(BYTES);
        let passed = ((u64::from(rank) | 0x80) * BYTES - totals) & (0x80 * BYTES);
        let shift = ((passed >> 7).wrapping_mul(BYTES) >> 53) as u32 & 56;
        let left = rank - u32::from((totals << 8 >> shift) as u8);
        shift + u32::from(NTH_ONE[usize::from((word >> shift) as u8)][left as usize & 7])
    }

    /// The positions of the ones in each byte.
    static NTH_ONE: [[u8; 8]; 256] = {
        let mut table = [[0; 8]; 256];
        let mut byte = 0;
        while byte < 256 {
            let (mut rest, mut n) = (byte, 0);
            while rest != 0 {
                table[byte][n] = rest.trailing_zeros() as u8;
                rest &= rest - 1;
                n += 1;
            }
            byte += 1;
        }
        table
    };
}

/// The code for a cell that outgrows its word: a record of binary numbers, each `width` bits wide.
/// Its size grows with the logarithm of the counts, which is what keeps duplicates cheap.
pub mod packed {
    pub const MAX_WIDTH: usize = u32::BITS as usize;

    /// The least width for these counters.
    pub fn width(extras: &[u32]) -> usize {
        extras.iter().fold(1, |all, extra| all | extra).ilog2() as usize + 1
    }

    pub fn words(counters: usize, width: usize) -> usize {
        (counters * width).div_ceil(64)
    }

    pub fn largest(width: usize) -> u32 {
        u32::MAX >> (MAX_WIDTH - width)
    }

    pub fn get(record: &[u64], width: usize, rank: usize) -> u32 {
        let (word, shift) = (rank * width / 64, rank * width % 64);
        let mut bits = record[word] >> shift;
        if shift + width > 64 {
            bits |= record[word + 1] << (64 - shift);
        }
        bits as u32 & largest(width)
    }

    /// Flips `bits` in the counter of `rank`.
    pub fn flip(record: &mut [u64], width: usize, rank: usize, bits: u32) {
        let (word, shift) = (rank * width / 64, rank * width % 64);
        record[word] ^= u64::from(bits) << shift;
        if shift + width > 64 {
            record[word + 1] ^= u64::from(bits) >> (64 - shift);
        }
    }
}
