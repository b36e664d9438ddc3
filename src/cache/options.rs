//! The options of the CACHE commands.

use super::origin::Limits;
use super::settings;
use super::state::{Invalidation, Lifetime};
use crate::host::args::{EX, PX, integer_in, required_ttl};
use crate::host::{Args, Error, Keyword, Millis, Result};

crate::keywords!(
    JITTER, STALE, LEASE, WAIT, FILTER, ORIGIN, MAXLOADS, MAXRATE, TRIP
);
crate::keywords!(QUOTEDORIGIN, VERSION, BACKOFF, GRACE, AGAIN, NX, XX);

const MAX_ORIGIN_NAME: usize = 128;
/// An origin remembers this many failing keys at most.
const MAX_TRIP: i64 = 10_000;

/// GETORLOAD's options.
pub struct Read<'a, W> {
    pub lifetime: Lifetime,
    pub lease: Millis,
    pub wait: Millis,
    pub filter: Option<Filter<W>>,
    pub origin: Option<&'a [u8]>,
    pub limits: Limits,
}

pub struct Filter<W> {
    pub key: W,
    pub key_position: usize,
    pub item: W,
}

#[inline]
pub fn read<'a, W: AsRef<[u8]> + Copy>(args: &mut Args<'a, W>) -> Result<Read<'a, W>> {
    let (mut ttl, mut jitter, mut stale) = (None, None, 0);
    let (mut lease, mut wait) = (settings::LEASE.get(), 0);
    let (mut filter, mut origin, mut limits) = (None, None, Limits::default());
    while let Some(option) = args.option()? {
        match option {
            EX | PX => ttl = Some(args.ttl()?),
            JITTER => jitter = Some(percent(args)?),
            STALE => stale = args.millis(0)?,
            LEASE => lease = args.millis(1)?,
            WAIT => wait = args.millis(0)?,
            FILTER => {
                let (key, key_position) = (args.word("filter-key for FILTER")?, args.position());
                filter = Some(Filter {
                    key,
                    key_position,
                    item: args.word("item for FILTER")?,
                });
            }
            ORIGIN | QUOTEDORIGIN => {
                if origin.is_some() {
                    return Err(Error::new("ORIGIN is given twice"));
                }
                let rest = args.rest();
                args.value()?;
                // See `second_key`.
                let name = rest[0].as_ref().get(usize::from(option == QUOTEDORIGIN)..);
                origin = Some(origin_name(name.unwrap_or_default())?);
            }
            MAXLOADS => limits.max_loads = Some(args.number(1..=u32::MAX.into())? as u32),
            MAXRATE => limits.max_rate = Some(args.number(1..=u32::MAX.into())? as u32),
            TRIP => limits.trip = Some(args.number(1..=MAX_TRIP)? as u32),
            _ => return Err(args.unknown()),
        }
    }
    if origin.is_none() && limits != Limits::default() {
        let limit = [MAXLOADS, MAXRATE]
            .into_iter()
            .find(|&limit| args.given(limit));
        return Err(Error::new(format_args!(
            "{} needs ORIGIN",
            limit.unwrap_or(TRIP)
        )));
    }
    Ok(Read {
        lifetime: lifetime(ttl, jitter, stale)?,
        lease,
        wait,
        filter,
        origin,
        limits,
    })
}

/// The options of every other command, each of which takes a few.
#[derive(Default)]
pub struct Options {
    pub ttl: Option<Millis>,
    jitter: Option<u8>,
    stale: Millis,
    pub backoff: Option<Millis>,
    pub invalidation: Invalidation,
    /// NX gives false, and XX true.
    pub if_value: Option<bool>,
}

impl Options {
    #[inline(always)]
    pub fn parse<W: AsRef<[u8]> + Copy>(
        args: &mut Args<'_, W>,
        allowed: &[Keyword],
    ) -> Result<Self> {
        let mut options = Self::default();
        while let Some(option) = args.option()? {
            match option {
                _ if !allowed.contains(&option) => return Err(args.unknown()),
                EX | PX => options.ttl = Some(args.ttl()?),
                JITTER => options.jitter = Some(percent(args)?),
                STALE => options.stale = args.millis(0)?,
                BACKOFF => options.backoff = Some(args.millis(0)?),
                GRACE => options.invalidation.grace = Some(args.millis(0)?),
                AGAIN => options.invalidation.again = Some(args.millis(0)?),
                VERSION => options.invalidation.version = Some(args.number(0..=i64::MAX)?),
                NX | XX => {
                    args.not_both(NX, XX)?;
                    options.if_value = Some(option == XX);
                }
                _ => return Err(args.unknown()),
            }
        }
        Ok(options)
    }

    #[inline]
    pub fn lifetime(&self) -> Result<Lifetime> {
        lifetime(self.ttl, self.jitter, self.stale)
    }

    pub fn version(&self) -> Option<i64> {
        self.invalidation.version
    }
}

#[inline]
fn lifetime(ttl: Option<Millis>, jitter: Option<u8>, stale: Millis) -> Result<Lifetime> {
    let jitter_percent = jitter.unwrap_or_else(|| settings::JITTER.get() as u8);
    Ok(Lifetime {
        ttl: required_ttl(ttl)?,
        jitter_percent,
        stale,
    })
}

/// `10` or `10%`.
fn percent<W: AsRef<[u8]> + Copy>(args: &mut Args<'_, W>) -> Result<u8> {
    let word = args.value()?;
    let digits = word.as_ref().strip_suffix(b"%").unwrap_or(word.as_ref());
    Ok(integer_in(digits, JITTER, 0..=100)? as u8)
}

pub fn origin_name<W: AsRef<[u8]>>(name: W) -> Result<W> {
    if name.as_ref().len() > MAX_ORIGIN_NAME {
        return Err(Error::new(format_args!(
            "an ORIGIN name has {MAX_ORIGIN_NAME} bytes at most"
        )));
    }
    Ok(name)
}
