//! The options of the HOT commands.

use crate::host::slot::SLOTS;
use crate::host::{Args, Millis, Result};

crate::keywords!(COUNT, COPIES, FOR, WAIT);

const DEFAULT_COUNT: usize = 10;
const DEFAULT_FOR: Millis = 60_000;

pub struct Promote {
    pub copies: Option<usize>,
    pub duration: Millis,
}

/// How many keys HOT.TOP lists.
pub fn top<W: AsRef<[u8]> + Copy>(args: &mut Args<'_, W>) -> Result<usize> {
    let mut count = DEFAULT_COUNT;
    while let Some(option) = args.option()? {
        match option {
            COUNT => count = args.number(1..=i32::MAX.into())? as usize,
            _ => return Err(args.unknown()),
        }
    }
    Ok(count)
}

pub fn promote<W: AsRef<[u8]> + Copy>(args: &mut Args<'_, W>) -> Result<Promote> {
    let mut options = Promote {
        copies: None,
        duration: DEFAULT_FOR,
    };
    while let Some(option) = args.option()? {
        match option {
            COPIES => options.copies = Some(args.number(1..=SLOTS as i64)? as usize),
            FOR => options.duration = args.millis(1)?,
            _ => return Err(args.unknown()),
        }
    }
    Ok(options)
}

/// How long HOT.SYNC waits.
pub fn sync<W: AsRef<[u8]> + Copy>(args: &mut Args<'_, W>) -> Result<Millis> {
    let mut wait = 0;
    while let Some(option) = args.option()? {
        match option {
            WAIT => wait = args.millis(0)?,
            _ => return Err(args.unknown()),
        }
    }
    Ok(wait)
}
