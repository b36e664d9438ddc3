//! FILTER's key, which is GETORLOAD's optional second key.
//!
//! For ACLs and slots the server takes the word after the first one spelled FILTER. (A handler that
//! reports its own keys would be exact, but Redis 8 and Valkey call such a one on their I/O threads,
//! and crash.) Only an origin's name can come before the option and be spelled so. The command filter
//! therefore quotes such a name, and the handler refuses a call in which it still misleads.

use super::options::{FILTER, ORIGIN, QUOTEDORIGIN};
use crate::host::filter::Seen;
use crate::host::slot::slot_of;
use crate::host::{Args, Ctx, Error, Result, Str};

/// The command's name, the key, a ttl, `ORIGIN filter` and the word that would be taken for a key.
const FEWEST_TO_MISLEAD: usize = 7;

/// The server compares C strings, which end at a NUL.
fn passes_for_filter(word: &[u8]) -> bool {
    let split = word.split_at_checked("FILTER".len());
    split.is_some_and(|(start, rest)| FILTER.spells(start) && matches!(rest, [] | [0, ..]))
}

/// Turns `ORIGIN filter` into `QUOTEDORIGIN 'filter`.
#[inline]
pub fn quote_origin(command: &mut Seen<'_>) {
    if command.is("cache.getorload") && command.words() >= FEWEST_TO_MISLEAD {
        quote(command);
    }
}

#[inline(never)]
fn quote(command: &mut Seen<'_>) {
    // Up to the FILTER option, each option has one value.
    let mut values = (3..command.words()).step_by(2);
    if let Some(at) =
        values.find(|&at| command.word(at - 1).is_some_and(|word| ORIGIN.spells(word)))
        && command.word(at).is_some_and(passes_for_filter)
    {
        let quoted = [b"'", command.word(at).unwrap_or_default()].concat();
        command.replace(at - 1, QUOTEDORIGIN.to_string().as_bytes());
        command.replace(at, &quoted);
    }
}

/// Makes sure that the server has checked the caller's right to `filter`, the key at `position`, and
/// checks its slot, which Redis 7.0 and Valkey do not.
pub fn check(
    ctx: &Ctx,
    args: &Args<'_>,
    name: Str<'_>,
    filter: Str<'_>,
    position: usize,
) -> Result {
    let before_option = &args.all()[1..position - 2];
    if before_option
        .iter()
        .any(|word| passes_for_filter(word.bytes()))
    {
        return Err(Error::new(
            "an ORIGIN named 'filter' must come after the FILTER option",
        ));
    }
    if ctx.in_cluster() && slot_of(name.bytes()) != slot_of(filter.bytes()) {
        return Err(Error::coded(
            "CROSSSLOT",
            "FILTER's key must hash to the same slot as the key",
        ));
    }
    Ok(())
}
