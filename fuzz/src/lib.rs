//! What the fuzz targets share.

use std::{fs, iter, path::Path};

use cacheguard::host::Millis;

/// The time at which every input starts.
pub const START: Millis = 1_800_000_000_000;

/// Unlike a length prefix, a separator survives the mutations that insert or delete bytes.
const SEPARATOR: &[u8] = b"|~|";

/// The records of an input. There is always one at least.
pub fn records(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = Some(input);
    iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes
            .windows(SEPARATOR.len())
            .position(|at| at == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// The input that has these records.
pub fn join(records: &[Vec<u8>]) -> Vec<u8> {
    records.join(SEPARATOR)
}

/// Adds the seeds to the target's corpus. `run` must accept each, or it would lead nowhere.
pub fn sow(target: &str, seeds: Vec<Vec<u8>>, run: fn(&[u8]) -> bool) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("corpus")
        .join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        assert!(
            run(seed),
            "seed {number} is refused: {}",
            seed.escape_ascii()
        );
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Makes a fuzz target of `run`, which tells whether the module accepted the input.
#[macro_export]
macro_rules! target {
    ($run:ident, $seeds:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::sow(env!("CARGO_BIN_NAME"), $seeds(), $run),
            |input: &[u8]| {
                $run(input);
            }
        );
    };
}
