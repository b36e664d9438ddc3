//! A page's spill: the counters of the cells that have outgrown their heads.
//!
//! About one cell in a hundred is here in a full filter, and all of them once every item has been
//! added twice. So the spill is a dense array, and no table: a record that grows moves to its end,
//! and the gaps are closed when the end is reached.

use super::{Page, Place, SATURATED, SPILLED};
use crate::cbf::counters::{CELL_BITS, packed, unary};

/// A word of a record, with its share of the gaps and the room: at most a quarter more.
pub const SPILL_WORD_BYTES: u64 = 10;

const OFFSET: u64 = u32::MAX as u64;

/// Told that a record is to go from one number of words to another. It may refuse a larger one.
pub type Resize<'a> = &'a mut dyn FnMut(usize, usize) -> bool;

/// The room that the spills of this many lines may have, however few their records.
pub fn spare_words(lines: u64) -> usize {
    (lines / 32) as usize
}

fn head_of(width: usize, offset: usize) -> u64 {
    SPILLED | (width as u64) << 32 | offset as u64
}

fn width(head: u64) -> usize {
    usize::from((head >> 32) as u8)
}

fn offset(head: u64) -> usize {
    (head & OFFSET) as usize
}

pub(super) fn without_offset(head: u64) -> u64 {
    if head < SPILLED { head } else { head & !OFFSET }
}

impl Page {
    pub fn spilled_words(&self) -> u64 {
        self.spilled.into()
    }

    /// The extra of any counter in the cell of `place`, which is not saturated.
    #[inline]
    pub(super) fn extra(&self, head: u64, place: Place, rank: u32) -> u32 {
        match head {
            ..SPILLED => place.code(head).extra(rank),
            _ => packed::get(&self.spill[offset(head)..], width(head), rank as usize),
        }
    }

    #[inline(never)]
    pub(super) fn increment_crowded(&mut self, line: usize, place: Place, resize: Resize) {
        let (head, rank) = (self.head(place.cell(line)), place.rank as usize);
        let done = match head {
            ..SPILLED => false,
            SATURATED => true,
            _ if place.set => self.step_in_place(head, rank, 1),
            _ => self.insert_in_place(head, place),
        };
        if !done {
            self.recode(line, place, resize, |extras, len| {
                if place.set {
                    extras[rank] = extras[rank].checked_add(1)?;
                    return Some(len);
                }
                extras.copy_within(rank..len, rank + 1);
                extras[rank] = 0;
                Some(len + 1)
            });
        }
        place.write(self.line_mut(line).0, true);
        self.trim();
    }

    /// Tells whether the counter is gone.
    #[inline(never)]
    pub(super) fn decrement_spilled(&mut self, line: usize, place: Place, resize: Resize) -> bool {
        let rank = place.rank as usize;
        if self.step_in_place(self.head(place.cell(line)), rank, -1) {
            return false;
        }
        self.recode(line, place, resize, |extras, len| {
            extras.copy_within(rank + 1..len, rank);
            Some(len - 1)
        });
        place.write(self.line_mut(line).0, false);
        self.trim();
        true
    }

    /// Changes a counter of a record, if the result neither vanishes nor needs more width.
    fn step_in_place(&mut self, head: u64, rank: usize, step: i32) -> bool {
        let record = &mut self.spill[offset(head)..];
        let old = packed::get(record, width(head), rank);
        old.checked_add_signed(step)
            .filter(|&new| new <= packed::largest(width(head)))
            .map(|new| packed::flip(record, width(head), rank, old ^ new))
            .is_some()
    }

    /// Puts a new counter in a record, if its last word has the room.
    fn insert_in_place(&mut self, head: u64, place: Place) -> bool {
        let (counters, width) = (place.counters as usize, width(head));
        let words = packed::words(counters, width);
        let fits = packed::words(counters + 1, width) == words;
        if fits {
            let record = &mut self.spill[offset(head)..][..words];
            packed::insert_zero(record, width, place.rank as usize);
        }
        fits
    }

    /// Writes a cell's counters afresh, in the smaller code, once `edit` has changed them and their
    /// number. If `edit` or `resize` refuses, the cell saturates.
    fn recode(
        &mut self,
        line: usize,
        place: Place,
        resize: Resize,
        edit: impl FnOnce(&mut [u32; CELL_BITS], usize) -> Option<usize>,
    ) {
        let cell = place.cell(line);
        let (head, old_words) = (self.head(cell), self.record_words(cell));
        let mut extras = [0; CELL_BITS];
        for rank in 0..place.counters {
            extras[rank as usize] = self.extra(head, place, rank);
        }
        let extras = edit(&mut extras, place.counters as usize).map(|len| &extras[..len]);
        let inline = extras.map_or(Some(SATURATED), unary::encode);
        self.set_head(cell, inline.unwrap_or(SATURATED));
        self.spilled -= old_words as u32;

        let extras = extras.unwrap_or_default();
        let width = packed::width(extras);
        let words = packed::words(extras.len(), width);
        if inline.is_some() || !resize(old_words, words) {
            resize(old_words, 0);
            return;
        }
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
        self.set_head(cell, head_of(width, at));
        self.spilled += words as u32;
    }

    /// Makes a place for a record at the end of the spill.
    fn append(&mut self, words: usize) -> usize {
        if self.spill.len() + words > self.spill.capacity() {
            let needed = self.spilled as usize + words;
            let room = self.capacity_for(needed).saturating_sub(self.spill.len());
            // Closing the gaps reads every head of the page, so a few are left open.
            if room >= words + (self.capacity_for(needed) - needed) / 2 {
                self.spill.reserve_exact(room);
            } else {
                self.repack(words);
            }
        }
        self.spill.resize(self.spill.len() + words, 0);
        self.spill.len() - words
    }

    /// Keeps the spill within the size that is accounted for it.
    fn trim(&mut self) {
        let spilled = self.spilled as usize;
        if self.spill.capacity() > spilled + spilled / 4 + spare_words(self.lines.into()) {
            self.repack(0);
        }
    }

    fn capacity_for(&self, words: usize) -> usize {
        words + words / 8 + spare_words(self.lines.into())
    }

    /// Closes the gaps in the spill, and leaves room for `words` more.
    fn repack(&mut self, words: usize) {
        let mut spill = Vec::with_capacity(self.capacity_for(self.spilled as usize + words));
        let mut cell = 0;
        while let Some(skipped) = self.words[self.head_at(cell)..]
            .iter()
            .position(|&head| head > SATURATED)
        {
            cell += skipped;
            let moved = head_of(width(self.head(cell)), spill.len());
            spill.extend_from_slice(self.record(cell));
            self.set_head(cell, moved);
            cell += 1;
        }
        self.spill = spill;
    }

    /// While decoding: checks a stored head, and points it at the words after the last record.
    pub(super) fn place_next_record(&mut self, cell: usize) -> bool {
        let (head, width) = (self.head(cell), width(self.head(cell)));
        self.set_head(cell, head_of(width, self.spilled as usize));
        self.spilled += self.record_words(cell) as u32;
        head == head_of(width, 0) && width <= packed::MAX_WIDTH && self.counters(cell) > 0
    }

    pub(super) fn record(&self, cell: usize) -> &[u64] {
        &self.spill[offset(self.head(cell))..][..self.record_words(cell)]
    }

    fn record_words(&self, cell: usize) -> usize {
        match self.head(cell) {
            ..SPILLED => 0,
            head => packed::words(self.counters(cell) as usize, width(head)),
        }
    }
}
