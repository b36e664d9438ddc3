//! The arguments of `CBF.RESERVE`.

use serde::{Deserialize, Serialize};

use super::filter::{ERROR_RATES, MAX_CAPACITY, MAX_EXPANSION, Settings};
use crate::host::{Args, Error, Result};

crate::keywords!(EXPANSION, NONSCALING, GUARD);

/// All that makes a new filter.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub settings: Settings,
    pub capacity: u64,
    pub guard: bool,
}

impl Reservation {
    /// Reads the words after the key.
    pub fn parse<W: AsRef<[u8]> + Copy>(args: &mut Args<'_, W>, seed: u64) -> Result<Self> {
        let error_rate = error_rate(args.word("error-rate")?.as_ref())?;
        let capacity = args.integer("capacity", 1..=MAX_CAPACITY as i64)? as u64;
        let mut expansion = 2;
        while let Some(option) = args.option()? {
            match option {
                EXPANSION => expansion = args.number(1..=MAX_EXPANSION.into())? as u16,
                NONSCALING => expansion = 0,
                GUARD => {}
                _ => return Err(args.unknown()),
            }
        }
        args.not_both(EXPANSION, NONSCALING)?;
        Ok(Self {
            settings: Settings {
                error_rate,
                expansion,
                seed,
            },
            capacity,
            guard: args.given(GUARD),
        })
    }

    pub fn is_valid(&self) -> bool {
        self.settings.is_valid() && (1..=MAX_CAPACITY).contains(&self.capacity)
    }
}

fn error_rate(word: &[u8]) -> Result<f64> {
    let rate = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    rate.filter(|rate| ERROR_RATES.contains(rate))
        .ok_or_else(|| {
            let ((least, most), word) = (ERROR_RATES.into_inner(), Error::quote(word));
            Error::new(format_args!(
                "error-rate must be a number from {least:e} to {most}, such as 0.01, not {word}"
            ))
        })
}
