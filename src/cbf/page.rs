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

use super::counters::{CELL_BITS, packed, unary};
use crate::host::memory::prefetch;

pub const PAGE_LINES: usize = 1024;
pub const LINE_BITS: usize = 512;
const LINE_WORDS: usize = LINE_BITS / 64;
const LINE_CELLS: usize = LINE_BITS / CELL_BITS;

/// A line and its heads.
pub const LINE_BYTES: u64 = 8 * (LINE_WORDS + LINE_CELLS) as u64;
/// A word of a record, with its share of the gaps and the room in the spill.
pub const SPILL_WORD_BYTES: u64 = 10;

const SPILLED: u64 = 1 << 63;
const SATURATED: u64 = SPILLED;
const OFFSET: u64 = u32::MAX as u64;

pub type Line = [u64; LINE_WORDS];

/// Told that a record is to go from one number of words to another. It may refuse a larger one.
pub type Resize<'a> = &'a mut dyn FnMut(usize, usize) -> bool;

#[derive(Clone)]
pub struct Page {
    words: Box<[u64]>,
    spill: Vec<u64>,
    lines: u32,
    /// The words of `spill` that belong to records.
    spilled: u32,
}

/// Where one membership bit and its counter are.
#[derive(Clone, Copy)]
struct Place {
    cell: usize,
    bit: usize,
    rank: u32,
    set: bool,
}

fn width(head: u64) -> usize {
    usize::from((head >> 32) as u8)
}

fn offset(head: u64) -> usize {
    (head & OFFSET) as usize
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

    #[inline]
    pub fn line(&self, line: usize) -> &Line {
        &self.words.as_chunks().0[line]
    }

    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        (0..self.lines as usize).map(|line| self.line(line))
    }

    pub fn spilled_words(&self) -> u64 {
        self.spilled.into()
    }

    #[inline]
    pub fn prefetch(&self, line: usize, heads_too: bool) {
        // Both ends, for an allocator that does not align a page to a cache line.
        prefetch(&self.line(line)[0]);
        prefetch(&self.line(line)[LINE_WORDS - 1]);
        if heads_too {
            prefetch(&self.words[self.head_at(line * LINE_CELLS)]);
        }
    }

    /// The counter of a bit, unless it is saturated.
    pub fn count(&self, line: usize, bit: usize) -> Option<u64> {
        let place = self.place(line, bit);
        let extra = match self.head(place.cell) {
            _ if !place.set => return Some(0),
            SATURATED => return None,
            head @ ..SPILLED => unary::extra(head, place.rank),
            head => packed::get(
                &self.spill[offset(head)..],
                width(head),
                place.rank as usize,
            ),
        };
        Some(u64::from(extra) + 1)
    }

    /// Adds one to a counter, and tells whether that set its bit.
    #[inline]
    pub fn increment(&mut self, line: usize, bit: usize, resize: Resize) -> bool {
        let place = self.place(line, bit);
        let head = self.head(place.cell);
        if unary::has_room(head) {
            self.set_head(place.cell, unary::increment(head, place.rank, !place.set));
            self.set_bit(place, true);
        } else {
            self.increment_crowded(place, resize);
        }
        !place.set
    }

    /// Takes one from a counter and tells whether that cleared its bit, or `None` where there is
    /// no counter to take from.
    #[inline]
    pub fn decrement(&mut self, line: usize, bit: usize, resize: Resize) -> Option<bool> {
        let place = self.place(line, bit);
        match self.head(place.cell) {
            _ if !place.set => None,
            SATURATED => None,
            head @ ..SPILLED => {
                let (head, last) = unary::decrement(head, place.rank);
                self.set_head(place.cell, head);
                self.set_bit(place, !last);
                Some(last)
            }
            _ => Some(self.decrement_spilled(place, resize)),
        }
    }

    #[cold]
    fn increment_crowded(&mut self, place: Place, resize: Resize) {
        let head = self.head(place.cell);
        if head == SATURATED {
            return self.set_bit(place, true);
        }
        if head > SATURATED && place.set && self.step_in_place(place, 1) {
            return;
        }
        self.recode(place, true, resize, |extras, len| {
            let rank = place.rank as usize;
            if place.set {
                extras[rank] = extras[rank].checked_add(1)?;
                return Some(len);
            }
            extras.copy_within(rank..len, rank + 1);
            extras[rank] = 0;
            Some(len + 1)
        });
    }

    #[cold]
    fn decrement_spilled(&mut self, place: Place, resize: Resize) -> bool {
        if self.step_in_place(place, -1) {
            return false;
        }
        self.recode(place, false, resize, |extras, len| {
            let rank = place.rank as usize;
            extras.copy_within(rank + 1..len, rank);
            Some(len - 1)
        });
        true
    }

    /// Changes a counter of a record, if the result neither vanishes nor needs more width.
    fn step_in_place(&mut self, place: Place, step: i32) -> bool {
        let head = self.head(place.cell);
        let (record, rank) = (&mut self.spill[offset(head)..], place.rank as usize);
        let old = packed::get(record, width(head), rank);
        old.checked_add_signed(step)
            .filter(|&new| new <= packed::largest(width(head)))
            .map(|new| packed::flip(record, width(head), rank, old ^ new))
            .is_some()
    }

    /// Gives a bit the value `set`, and writes its cell's counters afresh in the smaller code once
    /// `edit` has changed them and their number. If `edit` or `resize` refuses, the cell saturates.
    fn recode(
        &mut self,
        place: Place,
        set: bool,
        resize: Resize,
        edit: impl FnOnce(&mut [u32; CELL_BITS], usize) -> Option<usize>,
    ) {
        let (cell, head) = (place.cell, self.head(place.cell));
        let (len, old_words) = (self.counters(cell), self.record_words(cell));
        let mut extras = [0; CELL_BITS];
        if head < SPILLED {
            unary::decode(head, &mut extras[..len]);
        } else {
            for (rank, extra) in extras[..len].iter_mut().enumerate() {
                *extra = packed::get(&self.spill[offset(head)..], width(head), rank);
            }
        }
        let extras = edit(&mut extras, len).map(|len| &extras[..len]);
        let inline = extras.map_or(Some(SATURATED), unary::encode);
        self.set_bit(place, set);
        self.set_head(cell, inline.unwrap_or(SATURATED));
        self.spilled -= old_words as u32;

        let extras = extras.unwrap_or_default();
        let width = packed::width(extras);
        let words = packed::words(extras.len(), width);
        if inline.is_none() && resize(old_words, words) {
            let at = if words <= old_words {
                offset(head)
            } else {
                self.append(words)
            };
            let record = &mut self.spill[at..at + words];
            record.fill(0);
            for (rank, &extra) in extras.iter().enumerate() {
                packed::flip(record, width, rank, extra);
            }
            self.set_head(cell, SPILLED | (width as u64) << 32 | at as u64);
            self.spilled += words as u32;
        } else {
            resize(old_words, 0);
        }
        let spilled = self.spilled as usize;
        if self.spill.capacity() > spilled + spilled / 4 + Self::spare_words(self.lines.into()) {
            self.repack(0);
        }
    }

    /// Makes a place for a record at the end of the spill.
    fn append(&mut self, words: usize) -> usize {
        if self.spill.len() + words > self.spill.capacity() {
            self.repack(words);
        }
        self.spill.resize(self.spill.len() + words, 0);
        self.spill.len() - words
    }

    /// Closes the gaps in the spill, and leaves room for `words` and an eighth more.
    fn repack(&mut self, words: usize) {
        let needed = self.spilled as usize + words;
        let room = needed / 8 + Self::spare_words(self.lines.into());
        let mut spill = Vec::with_capacity(needed + room);
        for cell in 0..self.cells() {
            let head = self.head(cell);
            if head > SATURATED {
                self.set_head(cell, head & !OFFSET | spill.len() as u64);
                spill.extend_from_slice(&self.spill[offset(head)..][..self.record_words(cell)]);
            }
        }
        self.spill = spill;
    }

    /// The room that the spills of this many lines may have, however few their records.
    pub fn spare_words(lines: u64) -> usize {
        (lines / 64) as usize
    }

    /// Appends the stored form: `words` with every offset zero, then the records in the order of
    /// their cells, all little-endian. Where the records lie in memory leaves no trace in it.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let bits = &self.words[..self.head_at(0)];
        out.extend(bits.iter().flat_map(|word| word.to_le_bytes()));
        let heads = || (0..self.cells()).map(|cell| (cell, self.head(cell)));
        out.extend(heads().flat_map(|(_, head)| {
            (if head > SATURATED {
                head & !OFFSET
            } else {
                head
            })
            .to_le_bytes()
        }));
        for (cell, head) in heads().filter(|&(_, head)| head > SATURATED) {
            let record = &self.spill[offset(head)..][..self.record_words(cell)];
            out.extend(record.iter().flat_map(|word| word.to_le_bytes()));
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
        for cell in 0..page.cells() {
            let (head, counters) = (page.head(cell), page.counters(cell));
            if head < SPILLED && head.count_ones() as usize != counters {
                return None;
            }
            if head > SATURATED {
                let stray = head ^ SPILLED ^ (width(head) as u64) << 32;
                if stray != 0 || width(head) > packed::MAX_WIDTH || counters == 0 {
                    return None;
                }
                page.set_head(cell, head | u64::from(page.spilled));
                page.spilled += page.record_words(cell) as u32;
            }
        }
        (records.len() == page.spilled as usize).then(|| Self {
            spill: read(records),
            ..page
        })
    }

    #[inline]
    fn place(&self, line: usize, bit: usize) -> Place {
        let (cell, bit) = (line * LINE_CELLS + bit / CELL_BITS, bit % CELL_BITS);
        let bits = self.bits(cell);
        Place {
            cell,
            bit,
            rank: (bits & ((1 << bit) - 1)).count_ones(),
            set: bits >> bit & 1 == 1,
        }
    }

    #[inline]
    fn bits(&self, cell: usize) -> u128 {
        let [low, high] = self.words.as_chunks().0[cell];
        u128::from(high) << 64 | u128::from(low)
    }

    #[inline]
    fn set_bit(&mut self, place: Place, set: bool) {
        self.words[place.cell * 2 + place.bit / 64] ^=
            u64::from(set != place.set) << (place.bit % 64);
    }

    fn cells(&self) -> usize {
        self.lines as usize * LINE_CELLS
    }

    fn counters(&self, cell: usize) -> usize {
        self.bits(cell).count_ones() as usize
    }

    fn record_words(&self, cell: usize) -> usize {
        match self.head(cell) {
            ..SPILLED => 0,
            head => packed::words(self.counters(cell), width(head)),
        }
    }

    #[inline]
    fn head_at(&self, cell: usize) -> usize {
        self.lines as usize * LINE_WORDS + cell
    }

    #[inline]
    fn head(&self, cell: usize) -> u64 {
        self.words[self.head_at(cell)]
    }

    #[inline]
    fn set_head(&mut self, cell: usize, head: u64) {
        self.words[self.head_at(cell)] = head;
    }
}
