//! A page: up to 1,024 lines of membership bits, and their counters.
//!
//! ```text
//! words   | line 0: 4 cells of 128 bits | line 1 | ... | one head for each cell |
//! spill   | record | a gap | record | ... | room |
//!
//! head    0 | 63 bits of unary code           the counters themselves
//!         1 | ... | width: 8 | offset: 32     a packed record in the spill
//!         1 | zeros                           saturated: the counters are lost, the bits stay set
//! ```
//!
//! A lookup reads one line, which is one cache line, and no counter. A full page is 96 KiB, a size
//! that the server's allocator does not round up.

mod spill;

pub use spill::{Resize, SPILL_WORD_BYTES, spare_words};

use super::counters::{CELL_BITS, unary};
use crate::host::memory::prefetch;

pub const PAGE_LINES: usize = 1024;
pub const LINE_BITS: usize = 512;
const LINE_WORDS: usize = LINE_BITS / 64;
const LINE_CELLS: usize = LINE_BITS / CELL_BITS;

/// A line and its heads.
pub const LINE_BYTES: u64 = 8 * (LINE_WORDS + LINE_CELLS) as u64;

const SPILLED: u64 = 1 << 63;
const SATURATED: u64 = SPILLED;

pub type Line = [u64; LINE_WORDS];
type Heads = [u64; LINE_CELLS];

#[derive(Clone)]
pub struct Page {
    words: Box<[u64]>,
    spill: Vec<u64>,
    lines: u32,
    /// The words of `spill` that belong to records.
    spilled: u32,
}

/// One membership bit of a line, and where its counter is in its cell.
#[derive(Clone, Copy)]
struct Place {
    bit: usize,
    set: bool,
    rank: u32,
    /// How many counters the cell has.
    counters: u32,
}

impl Place {
    #[inline(always)]
    fn of(line: &Line, bit: usize) -> Self {
        let (word, shift) = (bit / 64, bit % 64);
        let (own, other) = (line[word], line[word ^ 1].count_ones());
        Self {
            bit,
            set: own >> shift & 1 == 1,
            rank: (own & ((1 << shift) - 1)).count_ones() + other * (word as u32 & 1),
            counters: own.count_ones() + other,
        }
    }

    /// The number of the bit's cell in its page.
    fn cell(self, line: usize) -> usize {
        line * LINE_CELLS + self.bit / CELL_BITS
    }

    #[inline(always)]
    fn code(self, word: u64) -> unary::Code {
        let counters = self.counters;
        unary::Code { word, counters }
    }

    #[inline(always)]
    fn write(self, line: &mut Line, set: bool) {
        line[self.bit / 64] ^= u64::from(set != self.set) << (self.bit % 64);
    }
}

impl Page {
    pub fn new(lines: usize) -> Self {
        Self::of(vec![0; lines * (LINE_WORDS + LINE_CELLS)], lines)
    }

    fn of(words: Vec<u64>, lines: usize) -> Self {
        Self {
            words: words.into(),
            spill: Vec::new(),
            lines: lines as u32,
            spilled: 0,
        }
    }

    #[inline(always)]
    pub fn line(&self, line: usize) -> &Line {
        &self.words.as_chunks().0[line]
    }

    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        (0..self.lines as usize).map(|line| self.line(line))
    }

    #[inline(always)]
    pub fn prefetch_heads(&self, line: usize) {
        prefetch(&self.words[self.head_at(line * LINE_CELLS)]);
    }

    /// The counter of a bit, unless it is saturated.
    pub fn count(&self, line: usize, bit: usize) -> Option<u64> {
        let place = Place::of(self.line(line), bit);
        match self.head(place.cell(line)) {
            _ if !place.set => Some(0),
            SATURATED => None,
            head => Some(u64::from(self.extra(head, place, place.rank)) + 1),
        }
    }

    /// Adds one to the counter of each of these bits, and returns how many bits that set.
    #[inline(always)]
    pub fn increment(
        &mut self,
        line: usize,
        bits: impl Iterator<Item = usize>,
        resize: Resize,
    ) -> usize {
        let (mut members, mut heads) = self.line_mut(line);
        let mut newly_set = 0;
        for bit in bits {
            let (place, head) = (Place::of(members, bit), &mut heads[bit / CELL_BITS]);
            newly_set += usize::from(!place.set);
            if *head < SPILLED && place.code(*head).has_room() {
                *head = place.code(*head).increment(place.rank, !place.set);
                place.write(members, true);
            } else {
                self.increment_crowded(line, place, resize);
                (members, heads) = self.line_mut(line);
            }
        }
        newly_set
    }

    /// Takes one from the counter of each of these bits, and returns how many bits that cleared,
    /// or `None` if none had a counter to take from.
    #[inline(always)]
    pub fn decrement(
        &mut self,
        line: usize,
        bits: impl Iterator<Item = usize>,
        resize: Resize,
    ) -> Option<usize> {
        let (mut members, mut heads) = self.line_mut(line);
        let (mut cleared, mut changed) = (0, false);
        for bit in bits {
            let (place, head) = (Place::of(members, bit), &mut heads[bit / CELL_BITS]);
            if !place.set || *head == SATURATED {
                continue;
            }
            let last;
            if *head < SPILLED {
                (*head, last) = place.code(*head).decrement(place.rank);
                place.write(members, !last);
            } else {
                last = self.decrement_spilled(line, place, resize);
                (members, heads) = self.line_mut(line);
            }
            (cleared, changed) = (cleared + usize::from(last), true);
        }
        changed.then_some(cleared)
    }

    /// Appends the stored form: `words` with every offset zero, then the records in the order of
    /// their cells, all little-endian. Where the records lie in memory leaves no trace in it.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let (members, heads) = self.words.split_at(self.head_at(0));
        out.extend(members.iter().flat_map(|word| word.to_le_bytes()));
        out.extend(
            heads
                .iter()
                .flat_map(|&head| spill::without_offset(head).to_le_bytes()),
        );
        for cell in (0..self.cells()).filter(|&cell| heads[cell] > SATURATED) {
            out.extend(self.record(cell).iter().flat_map(|word| word.to_le_bytes()));
        }
    }

    /// Reads the stored form, and checks all that the other methods rely on.
    pub fn decode(bytes: &[u8], lines: usize) -> Option<Self> {
        let (words, []) = bytes.as_chunks() else {
            return None;
        };
        let (fixed, records) = words.split_at_checked(lines * (LINE_WORDS + LINE_CELLS))?;
        let read = |words: &[[u8; 8]]| words.iter().map(|&word| u64::from_le_bytes(word)).collect();
        let mut page = Self::of(read(fixed), lines);
        let heads_are_valid =
            (0..page.cells()).all(|cell| match (page.head(cell), page.counters(cell)) {
                (word @ ..SPILLED, counters) => unary::Code { word, counters }.is_valid(),
                (SATURATED, _) => true,
                _ => page.place_next_record(cell),
            });
        (heads_are_valid && records.len() == page.spilled as usize).then(|| Self {
            spill: read(records),
            ..page
        })
    }

    #[inline(always)]
    fn line_mut(&mut self, line: usize) -> (&mut Line, &mut Heads) {
        let (members, heads) = self.words.split_at_mut(self.lines as usize * LINE_WORDS);
        (
            &mut members.as_chunks_mut().0[line],
            &mut heads.as_chunks_mut().0[line],
        )
    }

    fn cells(&self) -> usize {
        self.lines as usize * LINE_CELLS
    }

    fn counters(&self, cell: usize) -> u32 {
        self.words[2 * cell].count_ones() + self.words[2 * cell + 1].count_ones()
    }

    #[inline(always)]
    fn head_at(&self, cell: usize) -> usize {
        self.lines as usize * LINE_WORDS + cell
    }

    fn head(&self, cell: usize) -> u64 {
        self.words[self.head_at(cell)]
    }

    fn set_head(&mut self, cell: usize, head: u64) {
        self.words[self.head_at(cell)] = head;
    }
}
