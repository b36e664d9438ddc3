//! The two codes for the counters of a cell.
//!
//! A cell is 128 membership bits. Only its set bits have counters, in the order of the bits, so a
//! counter is found by its bit's *rank*. Both codes hold a counter's *extra*: its value less one.

/// The membership bits of a cell, and so the most counters it can have.
pub const CELL_BITS: usize = 128;

/// The usual code: one bit for each increment, in the low 63 bits of a word.
///
/// The first bits say of each counter whether it is above 1. The next say of each of *those* whether
/// it is above 2, and so on: from the right, the counters 1, 3, 2 read `0_01_110`. So the bit that
/// continues a one is found by counting the ones below it, and most counters are a single zero.
pub mod unary {
    const BITS: u32 = 63;

    /// A cell's word, and the number of counters in it.
    #[derive(Clone, Copy)]
    pub struct Code {
        pub word: u64,
        pub counters: u32,
    }

    impl Code {
        /// Whether one more increment fits.
        #[inline(always)]
        pub fn has_room(self) -> bool {
            self.counters + self.word.count_ones() < BITS
        }

        /// Adds one to the counter of `rank`, or puts a `new` counter of 1 before it.
        #[inline(always)]
        pub fn increment(self, rank: u32, new: bool) -> u64 {
            let mut end = rank;
            while !new & self.is_one(end) {
                end = self.next(end);
            }
            let word = self.word | u64::from(!new) << end;
            let zero = std::hint::select_unpredictable(new, end, self.next(end));
            word + (word >> zero << zero)
        }

        /// Takes one from the counter of `rank`, and tells whether that was its last.
        #[inline(always)]
        pub fn decrement(self, rank: u32) -> (u64, bool) {
            let (mut last_one, mut end) = (0, rank);
            while self.is_one(end) {
                (last_one, end) = (1 << end, self.next(end));
            }
            let word = self.word ^ last_one;
            (word - (word >> end << end >> 1), last_one == 0)
        }

        pub fn extra(self, rank: u32) -> u32 {
            let (mut extra, mut at) = (0, rank);
            while self.is_one(at) {
                (extra, at) = (extra + 1, self.next(at));
            }
            extra
        }

        /// Whether the code fits its word, and each of its ones belongs to a counter.
        pub fn is_valid(self) -> bool {
            let mut ones = self.word;
            let mut len = self.counters;
            while ones != 0 && ones.trailing_zeros() < len {
                (ones, len) = (ones & (ones - 1), len + 1);
            }
            ones == 0 && len <= BITS
        }

        #[inline(always)]
        fn is_one(self, at: u32) -> bool {
            self.word >> at & 1 == 1
        }

        #[inline(always)]
        fn next(self, at: u32) -> u32 {
            self.counters + (self.word & ((1 << at) - 1)).count_ones()
        }
    }

    /// The word for these counters, if they fit.
    pub fn encode(extras: &[u32]) -> Option<u64> {
        let bits: u64 = extras.iter().map(|&extra| u64::from(extra) + 1).sum();
        if bits > BITS.into() {
            return None;
        }
        let (mut word, mut at) = (0, 0);
        for level in 0..extras.iter().copied().max().unwrap_or(0) {
            for &extra in extras {
                word |= u64::from(extra > level) << at;
                at += u32::from(extra >= level);
            }
        }
        Some(word)
    }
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

    /// Moves the counters from `rank` on up by one place. The record has room for that.
    pub fn insert_zero(record: &mut [u64], width: usize, rank: usize) {
        let (first, shift) = (rank * width / 64, rank * width % 64);
        let (mut stays, mut carry) = ((1 << shift) - 1, 0);
        for word in &mut record[first..] {
            let moves = *word & !stays;
            *word = *word & stays | moves << width | carry;
            (stays, carry) = (0, moves >> (64 - width));
        }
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
