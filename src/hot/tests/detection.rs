use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::hot::Steady;
use crate::hot::detector::Detector;
use crate::hot::names::{MAX_KEY_BYTES, copy_name};

struct Traffic {
    detector: Detector,
    rng: SmallRng,
    now: Steady,
    skip: u64,
    samples: u64,
}

impl Traffic {
    fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        Self {
            detector: Detector::new(seed),
            now: rng.random_range(0..10_000),
            rng,
            skip: 0,
            samples: 0,
        }
    }

    /// Reads at `rate` a second for `ms`. `key` is given the number of each sampled read.
    fn run(&mut self, rate: u64, ms: u64, mut key: impl FnMut(&mut SmallRng, u64) -> Vec<u8>) {
        let (reads, mut read) = (rate * ms / 1000, self.skip);
        while read < reads {
            let now = self.now + (read * 1000 / rate) as Steady;
            read += 1 + u64::from(self.detector.sample(&key(&mut self.rng, read), now));
            self.samples += 1;
        }
        self.skip = read - reads;
        self.now += ms as Steady;
    }

    fn top(&mut self) -> Vec<(Vec<u8>, u64)> {
        let top = self.detector.top(10, self.now).into_iter();
        top.map(|(name, rate)| (name.to_vec(), rate)).collect()
    }
}

fn uniform(rng: &mut SmallRng, _: u64) -> Vec<u8> {
    format!("key:{}", rng.random_range(0..100_000)).into_bytes()
}

#[test]
fn a_twentieth_of_the_reads_shows_within_a_second_and_then_cools() {
    for (seed, rate) in (0..).zip([200, 5_000, 100_000, 3_000_000].repeat(3)) {
        let mut traffic = Traffic::new(seed);
        // The hot key starts on a quiet server in some runs, and on a busy one in others.
        traffic.run(rate, seed % 3 * 500, uniform);
        // A fixed pattern would fool a sampler with a fixed gap.
        traffic.run(rate, 1000, |rng, read| {
            if read % 20 == 0 {
                b"hot".to_vec()
            } else {
                uniform(rng, read)
            }
        });
        let (name, seen) = traffic.top().remove(0);
        assert_eq!(name, b"hot");
        assert!(
            seen.abs_diff(rate / 20) <= rate / 20 / 5,
            "{seen} of {rate}"
        );
        traffic.run(rate, 1000, uniform);
        assert!(traffic.top().iter().all(|(name, _)| name != b"hot"));
        traffic.run(0, 1000, uniform);
        assert_eq!(traffic.top(), []);
    }
}

#[test]
fn a_new_hot_key_displaces_a_crowd_of_warm_ones() {
    let warm = |rng: &mut SmallRng, _| format!("warm:{}", rng.random_range(0..1000)).into_bytes();
    let mut traffic = Traffic::new(1);
    traffic.run(500_000, 5000, warm);
    traffic.run(500_000, 300, |rng, read| {
        if read % 20 == 0 {
            b"hot".to_vec()
        } else {
            warm(rng, read)
        }
    });
    assert_eq!(traffic.top()[0].0, b"hot");
}

#[test]
fn nine_of_the_top_ten_of_a_zipf_million_are_found() {
    for exponent in [0.9, 1.0, 1.2] {
        let mut sum = 0.0;
        let cumulative: Vec<f64> = (1..=1_000_000)
            .map(|rank| {
                sum += f64::from(rank).powf(-exponent);
                sum
            })
            .collect();
        for seed in 0..8 {
            let mut traffic = Traffic::new(seed);
            traffic.run(1_000_000, 1500, |rng, _| {
                let draw = rng.random::<f64>() * sum;
                cumulative
                    .partition_point(|&below| below < draw)
                    .to_string()
                    .into_bytes()
            });
            let found = traffic
                .top()
                .iter()
                .filter(|(rank, _)| rank.len() == 1)
                .count();
            assert!(
                found >= 9,
                "{found} with exponent {exponent} and seed {seed}"
            );
        }
    }
}

#[test]
fn reads_of_copies_count_for_their_source() {
    let mut traffic = Traffic::new(1);
    traffic.run(1000, 1000, |rng, _| {
        copy_name(b"a{b}", rng.random_range(0..3))
    });
    let top = traffic.top();
    assert_eq!((top.len(), &top[0].0[..]), (1, &b"a{b}"[..]));
}

#[test]
fn memory_and_work_stay_bounded_under_long_names_and_heavy_load() {
    let mut traffic = Traffic::new(1);
    let mut repeat = None;
    traffic.run(10_000_000, 2000, |rng, read| {
        // Each is sampled twice, so that its name is kept.
        repeat.take().unwrap_or_else(|| {
            let mut name = uniform(rng, read);
            name.resize(
                rng.random_range(MAX_KEY_BYTES - 100..MAX_KEY_BYTES + 100),
                b'.',
            );
            repeat.insert(name).clone()
        })
    });
    assert!((700_000..1_000_000).contains(&traffic.detector.bytes()));
    assert!(traffic.samples < 300_000, "{}", traffic.samples);
}
