//! A layer: a blocked counting Bloom filter of fixed size that knows its own error rate.
//!
//! An item's hash picks one line, and `probes` bits in it. A stranger therefore passes a line with
//! `n` bits set with a chance of exactly `(n / 512) ^ probes`, and the layer keeps the sum of those
//! chances as a whole number, which is the same on every machine and after every reload.

use super::page::{LINE_BITS, LINE_BYTES, Line, PAGE_LINES, Page, Resize, spare_words};
use super::sizing::{self, MAX_PROBES, Shape};

/// A chance of 1, as a whole number.
const CERTAIN: f64 = (1u64 << 62) as f64;

/// By the number of probes and of set bits, the chance of passing a line. Zero only when empty.
static CHANCE: [[u64; LINE_BITS + 1]; MAX_PROBES as usize + 1] = {
    let mut table = [[0; LINE_BITS + 1]; MAX_PROBES as usize + 1];
    let mut set = 1;
    while set <= LINE_BITS {
        let (mut probes, mut chance) = (0, CERTAIN);
        while probes < table.len() {
            table[probes][set] = if chance < 1.0 { 1 } else { chance as u64 };
            chance *= set as f64 / LINE_BITS as f64;
            probes += 1;
        }
        set += 1;
    }
    table
};

#[derive(Clone)]
pub struct Layer {
    pub shape: Shape,
    /// How many layers the filter had made before this one.
    pub generation: u32,
    /// Adds less deletes.
    pub items: u64,
    pub pages: Vec<Page>,
    /// The sum of `CHANCE` over the lines.
    chances: u128,
    /// The most that `chances` may be.
    budget: u128,
}

impl Layer {
    /// A layer that is yet to be given its pages.
    pub fn without_pages(shape: Shape, generation: u32, error_rate: f64) -> Self {
        let budget = sizing::budget(error_rate, generation) * CERTAIN * shape.lines as f64;
        Self {
            shape,
            generation,
            items: 0,
            pages: Vec::new(),
            chances: 0,
            budget: budget as u128,
        }
    }

    pub fn new(shape: Shape, generation: u32, error_rate: f64) -> Self {
        let mut layer = Self::without_pages(shape, generation, error_rate);
        while let Some(lines) = layer.next_page_lines() {
            layer.pages.push(Page::new(lines));
        }
        layer.pages.shrink_to_fit();
        layer
    }

    /// The memory of a layer with no records in its spills. The sizes of the structs are written
    /// out because every platform must reach the same sum.
    pub fn bytes(lines: u64) -> u64 {
        let pages = lines.div_ceil(PAGE_LINES as u64);
        96 + 48 * pages + LINE_BYTES * lines + 8 * spare_words(lines) as u64
    }

    /// The length of the first page that is missing.
    #[inline(always)]
    pub fn next_page_lines(&self) -> Option<usize> {
        let present = (self.pages.len() * PAGE_LINES) as u64;
        (present < self.shape.lines)
            .then(|| (self.shape.lines - present).min(PAGE_LINES as u64) as usize)
    }

    pub fn push_page(&mut self, page: Page) {
        let chances = page.lines().map(|line| self.chance(set_bits(line)));
        self.chances += chances.sum::<u128>();
        self.pages.push(page);
        if self.next_page_lines().is_none() {
            self.pages.shrink_to_fit();
        }
    }

    pub fn error_rate(&self) -> f64 {
        self.chances as f64 / CERTAIN / self.shape.lines as f64
    }

    pub fn is_empty(&self) -> bool {
        self.chances == 0
    }

    #[inline(always)]
    pub fn prefetch_counters(&self, hash: u64) {
        let (page, line) = self.locate(hash);
        self.pages[page].prefetch_heads(line);
    }

    #[inline(always)]
    pub fn line(&self, hash: u64) -> &Line {
        let (page, line) = self.locate(hash);
        self.pages[page].line(line)
    }

    #[inline(always)]
    pub fn contains(&self, hash: u64) -> bool {
        self.line_contains(self.line(hash), hash)
    }

    /// As `contains`, given the item's line.
    #[inline(always)]
    pub fn line_contains(&self, line: &Line, hash: u64) -> bool {
        let all = probes(hash, self.shape).fold(1, |all, bit| all & line[bit / 64] >> (bit % 64));
        all == 1
    }

    pub fn count(&self, hash: u64) -> u64 {
        let (page, line) = self.locate(hash);
        probes(hash, self.shape)
            .filter_map(|bit| self.pages[page].count(line, bit))
            .fold(self.items.max(1), u64::min)
    }

    /// Counts the item and tells whether it is new. With `keep_budget`, a new item that could take
    /// the layer past its error budget is left out, and the answer is `None`.
    #[inline(always)]
    pub fn add(&mut self, hash: u64, keep_budget: bool, resize: Resize) -> Option<bool> {
        let (page, line) = self.locate(hash);
        let before = set_bits(self.pages[page].line(line));
        let others = self.chances - self.chance(before);
        let at_worst = (before + usize::from(self.shape.probes)).min(LINE_BITS);
        if keep_budget && others + self.chance(at_worst) > self.budget && !self.contains(hash) {
            return None;
        }
        let after = before + self.pages[page].increment(line, probes(hash, self.shape), resize);
        self.chances = others + self.chance(after);
        self.items = self.items.saturating_add(1);
        Some(after > before)
    }

    /// Uncounts an item that the layer contains, unless all its counters are saturated.
    #[inline(always)]
    pub fn remove(&mut self, hash: u64, resize: Resize) -> bool {
        let (page, line) = self.locate(hash);
        let page = &mut self.pages[page];
        let before = set_bits(page.line(line));
        let Some(cleared) = page.decrement(line, probes(hash, self.shape), resize) else {
            return false;
        };
        self.chances -= self.chance(before) - self.chance(before - cleared);
        self.items = self.items.saturating_sub(1);
        true
    }

    /// The item's page, and its line in that page.
    #[inline(always)]
    fn locate(&self, hash: u64) -> (usize, usize) {
        let line = ((u128::from(hash) * u128::from(self.shape.lines)) >> 64) as usize;
        (line / PAGE_LINES, line % PAGE_LINES)
    }

    #[inline(always)]
    fn chance(&self, set_bits: usize) -> u128 {
        CHANCE[usize::from(self.shape.probes)][set_bits].into()
    }
}

#[inline(always)]
fn set_bits(line: &Line) -> usize {
    line.iter().map(|word| word.count_ones() as usize).sum()
}

/// The item's bits in its line: nine fresh bits each, from a stream of draws seeded with the hash.
/// Double hashing has too few patterns in so small a space to reach low error rates.
#[inline(always)]
fn probes(hash: u64, shape: Shape) -> impl Iterator<Item = usize> {
    const BITS: u32 = LINE_BITS.ilog2();
    let mut state = hash;
    // The bits not yet used, under a one that marks their end.
    let mut draw = move || {
        state = state.wrapping_add(0xa076_1d64_78bd_642f);
        let product = u128::from(state) * u128::from(state ^ 0xe703_7ed1_a0b4_28db);
        (product >> 64) as u64 ^ product as u64 | 1 << 63
    };
    let mut pool = draw();
    (0..shape.probes).map(move |_| {
        if pool == 1 {
            pool = draw();
        }
        let bit = pool as usize % LINE_BITS;
        pool >>= BITS;
        bit
    })
}
