//! Finds the most-read keys of the last second, in fixed memory.
//!
//! Reads are sampled at random gaps, whose mean (the stride) follows the load: a quiet server
//! counts every read and a busy one takes 20,000 to 80,000 samples a second. A sample counts for
//! as many reads as the stride.
//!
//! Samples go into a set-associative Space-Saving table. A key that is not there takes the place
//! of the lowest rank in its set and inherits that rank, so no crowd of lukewarm keys can keep a
//! hot one out. Rates come from the key's own samples alone, kept for each fifth of a second.

use std::borrow::Cow;
use std::cmp::Reverse;

use ahash::AHashMap;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Steady;
use super::names::{MAX_COPY_BYTES, source_of};

const SETS: usize = 96;
const WAYS: usize = 8;

const PERIOD_MS: Steady = 200;
const PERIODS: usize = 5;

/// From this stride on, sampling adds about 1 % to a pipelined GET.
const CHEAP_STRIDE: u32 = 16;

/// With fewer samples than this, a rate would be mostly luck.
const MIN_SAMPLES: u64 = 8;

#[derive(Default)]
#[repr(C)]
struct Set {
    hashes: [u64; WAYS],
    ranks: [u32; WAYS],
    /// Whether the name is that of the key which now has the place.
    named: [bool; WAYS],
    reads: [[u32; PERIODS]; WAYS],
    names: [Vec<u8>; WAYS],
}

pub struct Detector {
    sets: Vec<Set>,
    seed: u64,
    rng: SmallRng,
    /// The number of the current period, counted from the start of the clock.
    period: Steady,
    /// The reads of this period, as far as the samples tell.
    reads: u32,
    /// Twice the reads of the last period: any more are a surge.
    expected: u32,
    stride: u32,
    /// The largest stride of each period.
    strides: [u32; PERIODS],
}

impl Detector {
    pub fn new(seed: u64) -> Self {
        Self {
            sets: std::iter::repeat_with(Set::default).take(SETS).collect(),
            seed,
            rng: SmallRng::seed_from_u64(seed),
            period: 0,
            reads: 0,
            expected: 0,
            stride: 1,
            strides: [1; PERIODS],
        }
    }

    /// Counts a sampled read, and returns how many reads to skip before the next sample.
    pub fn sample(&mut self, name: &[u8], now: Steady) -> u32 {
        // The gap that led here was drawn with the stride as it was before this period began.
        let weight = self.stride;
        self.advance(now);
        if name.len() <= MAX_COPY_BYTES {
            self.count(name, weight);
        }
        self.reads = self.reads.saturating_add(weight);
        self.set_stride(self.stride.max(self.fitting_stride()));
        self.rng.random_range(0..2 * self.stride - 1)
    }

    /// At most `count` keys with their reads a second, hottest first. Copies count for their source.
    pub fn top(&mut self, count: usize, now: Steady) -> Vec<(Cow<'_, [u8]>, u64)> {
        self.advance(now);
        let window_ms = (PERIODS as Steady - 1) * PERIOD_MS + now % PERIOD_MS;
        let stride = self.strides.into_iter().fold(1, u32::max);
        let floor = MIN_SAMPLES * u64::from(stride - 1);
        let mut totals = AHashMap::<Cow<[u8]>, u64>::new();
        let places = self.sets.iter().flat_map(|set| {
            let named = (0..WAYS).filter(|&way| set.named[way]);
            named.map(|way| (&set.names[way], &set.reads[way]))
        });
        for (name, reads) in places {
            let reads: u64 = reads.iter().copied().map(u64::from).sum();
            if reads > 0 {
                *totals
                    .entry(source_of(name).map_or(name.into(), Cow::Owned))
                    .or_default() += reads;
            }
        }
        let mut keys: Vec<_> = (totals.into_iter())
            .filter(|&(_, reads)| reads > floor)
            .map(|(name, reads)| (name, reads * 1000 / window_ms as u64))
            .collect();
        keys.sort_unstable_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
        keys.truncate(count);
        keys
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        let names = self.sets.iter().flat_map(|set| &set.names);
        size_of_val(&self.sets[..]) + names.map(Vec::capacity).sum::<usize>()
    }

    fn count(&mut self, name: &[u8], weight: u32) {
        let hash = xxh3_64_with_seed(name, self.seed);
        let column = self.column();
        let set = &mut self.sets[hash as usize % SETS];
        let known = set.hashes.iter().position(|&other| other == hash);
        let way = known.unwrap_or_else(|| {
            // One comparison for both the rank and the way leaves the processor no branch to guess.
            let ranked = (0..WAYS).map(|way| u64::from(set.ranks[way]) * WAYS as u64 + way as u64);
            let way = ranked.min().unwrap_or(0) as usize % WAYS;
            (set.hashes[way], set.named[way]) = (hash, false);
            set.reads[way] = [0; PERIODS];
            way
        });
        // Most keys are sampled once, and one sample can show only if it stands for one read.
        if !set.named[way] && (known.is_some() || weight == 1) {
            set.named[way] = true;
            set.names[way].clear();
            set.names[way].reserve_exact(name.len());
            set.names[way].extend_from_slice(name);
        }
        set.ranks[way] = set.ranks[way].saturating_add(weight);
        set.reads[way][column] = set.reads[way][column].saturating_add(weight);
    }

    /// Forgets the periods that have left the window, and fits the stride to the last one.
    #[inline]
    fn advance(&mut self, now: Steady) {
        let period = now / PERIOD_MS;
        self.period = self.period.max(period - PERIODS as Steady);
        while self.period < period {
            self.period += 1;
            let column = self.column();
            for set in &mut self.sets {
                for (rank, reads) in set.ranks.iter_mut().zip(&mut set.reads) {
                    *rank -= rank.div_ceil(4);
                    reads[column] = 0;
                }
            }
            self.strides[column] = 1;
            self.set_stride(self.fitting_stride());
            (self.expected, self.reads) = (self.reads.saturating_mul(2), 0);
        }
    }

    /// The stride for this period's reads. It rises quickly until a sample's cost is spread thin,
    /// sooner still in a surge, and from there slowly, since more samples rank close keys better.
    fn fitting_stride(&self) -> u32 {
        let surge = self.reads.saturating_sub(self.expected) / 512;
        let quick = surge.max(self.reads / 4096 + 1);
        quick.min(CHEAP_STRIDE).max(self.reads / 16384)
    }

    fn set_stride(&mut self, stride: u32) {
        self.stride = stride;
        self.strides[self.column()] = stride;
    }

    fn column(&self) -> usize {
        self.period as usize % PERIODS
    }
}
