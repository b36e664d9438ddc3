//! The options of LOCK.ACQUIRE and LOCK.EXTEND.

use super::state::Mode;
use super::{MAX_HOLDERS, owner};
use crate::host::args::{EX, PX, required_ttl};
use crate::host::{Args, Error, Millis, Result};

crate::keywords!(OWNER, WAIT, SHARED, PERMITS, REENTRANT, EPHEMERAL);

pub struct Acquire<W> {
    pub ttl: Millis,
    pub owner: Option<W>,
    pub wait: Millis,
    pub mode: Mode,
    pub reentrant: bool,
    pub ephemeral: bool,
}

/// Reads what follows the key.
#[inline]
pub fn acquire<W: AsRef<[u8]> + Copy>(args: &mut Args<'_, W>) -> Result<Acquire<W>> {
    let (mut ttl, mut owner, mut wait, mut mode) = (None, None, 0, Mode::Exclusive);
    let (mut reentrant, mut ephemeral) = (false, false);
    while let Some(option) = args.option()? {
        match option {
            EX | PX => ttl = Some(args.ttl()?),
            OWNER => owner = Some(checked_owner(args.value()?)?),
            WAIT => wait = args.millis(0)?,
            SHARED => mode = Mode::Shared,
            PERMITS => mode = Mode::Permits(args.number(1..=MAX_HOLDERS.get())? as u32),
            REENTRANT => reentrant = true,
            EPHEMERAL => ephemeral = true,
            _ => return Err(args.unknown()),
        }
    }
    args.not_both(SHARED, PERMITS)?;
    Ok(Acquire {
        ttl: required_ttl(ttl)?,
        owner,
        wait,
        mode,
        reentrant,
        ephemeral,
    })
}

/// Reads what follows the key and the owner, and gives the ttl.
pub fn extend<W: AsRef<[u8]> + Copy>(args: &mut Args<'_, W>) -> Result<Millis> {
    let mut ttl = None;
    while let Some(option) = args.option()? {
        match option {
            EX | PX => ttl = Some(args.ttl()?),
            _ => return Err(args.unknown()),
        }
    }
    required_ttl(ttl)
}

fn checked_owner<W: AsRef<[u8]>>(owner: W) -> Result<W> {
    let (len, (least, most)) = (owner.as_ref().len(), owner::LENGTHS.into_inner());
    if !owner::LENGTHS.contains(&len) {
        return Err(Error::new(format_args!(
            "OWNER must have from {least} to {most} bytes, not {len}"
        )));
    }
    Ok(owner)
}
