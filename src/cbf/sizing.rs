//! How many lines and probes a layer needs.
//!
//! Replicas and the AOF repeat these sums when a filter grows, so they use only the operations
//! that IEEE 754 defines exactly (no `ln`, `exp` or `powi`), and are part of the stored format.

use serde::{Deserialize, Serialize};

use super::page::LINE_BITS;

/// The most bits that one item sets in its line.
pub const MAX_PROBES: u8 = 28;

/// The share of a line's bits that are set at capacity. The textbook's half is best when a clear
/// bit costs as much as a set one; here only set bits have counters, so sparser lines are cheaper.
const FILL: f64 = 0.285;

/// What the average layer has used of its error budget when it reaches capacity.
const USED_AT_CAPACITY: f64 = 5.0 / 6.0;

/// The most that a layer risks having, at capacity, a line that takes the rest of its budget.
const UNLUCKY: f64 = 1e-4;

/// A layer's geometry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub capacity: u64,
    pub lines: u64,
    pub probes: u8,
}

impl Shape {
    /// The same load on at most `lines` lines.
    pub fn cut_to(self, lines: u64) -> Self {
        let lines = lines.min(self.lines);
        let capacity = u128::from(self.capacity) * u128::from(lines) / u128::from(self.lines);
        Self {
            capacity: (capacity as u64).max(1),
            lines,
            ..self
        }
    }
}

/// The part of `error_rate` that the layer of this generation may use. The first has four fifths.
/// The shares of the others add up to the rest, and fall slowly enough for any number of layers.
pub fn budget(error_rate: f64, generation: u32) -> f64 {
    let n = f64::from(generation);
    match generation {
        0 => error_rate * 0.8,
        _ => error_rate * 0.2 * 4.0 / ((n + 3.0) * (n + 4.0)),
    }
}

/// The smallest layer that holds `capacity` distinct items within `budget`.
pub fn shape(capacity: u64, budget: f64) -> Shape {
    let target = budget * USED_AT_CAPACITY;
    let probes = (1..MAX_PROBES)
        .find(|&probes| power(FILL, probes) <= target)
        .unwrap_or(MAX_PROBES);
    // Items fall unevenly, so the budget must also cover three standard deviations. At low error
    // rates that is not enough, as one crowded line can outweigh all the others.
    let fits = |lines: u64| {
        let lines = lines as f64;
        let line = LineError::new(capacity as f64 / lines, probes, (budget - target) * lines);
        line.mean <= target
            && line.mean + 3.0 * (line.variance / lines).sqrt() <= budget
            && line.crowded * lines <= UNLUCKY
    };
    let mut too_few = capacity / 256;
    let mut lines = too_few + 1;
    while !fits(lines) {
        (too_few, lines) = (lines, lines * 2);
    }
    while lines - too_few > 1 + lines / 1024 {
        let middle = too_few.midpoint(lines);
        if fits(middle) {
            lines = middle;
        } else {
            too_few = middle;
        }
    }
    Shape {
        capacity,
        lines,
        probes,
    }
}

/// The error rate of a line that holds a Poisson number of items.
struct LineError {
    mean: f64,
    variance: f64,
    /// The chance that it is above a threshold.
    crowded: f64,
}

impl LineError {
    fn new(load: f64, probes: u8, threshold: f64) -> Self {
        let clear_after_item = power(1.0 - 1.0 / LINE_BITS as f64, probes);
        let (mut odds, mut clear) = (1.0, 1.0);
        let (mut total, mut sum, mut squares, mut above) = (1.0, 0.0, 0.0, 0.0);
        for items in 1..(load + 8.0 * load.sqrt()) as u32 + 40 {
            odds *= load / f64::from(items);
            clear *= clear_after_item;
            let error = power(1.0 - clear, probes);
            total += odds;
            sum += odds * error;
            squares += odds * error * error;
            above += if error > threshold { odds } else { 0.0 };
        }
        let mean = sum / total;
        Self {
            mean,
            variance: (squares / total - mean * mean).max(0.0),
            crowded: above / total,
        }
    }
}

fn power(base: f64, exponent: u8) -> f64 {
    (0..exponent).fold(1.0, |product, _| product * base)
}
