//! The two writes that take memory, held to this node's limits and replicated as they turned out.

use std::cell::Cell;

use super::filter::{Allowance, Plan};
use super::format::Value;
use super::options::Reservation;
use super::replay::Change;
use super::{GROWTH_REFUSED, MAX_FILTER_SIZE};
use crate::host::{Ctx, Error, Millis, Result, Str, memory};

/// How long a filter goes without asking again for the memory for a layer. Asking is slow.
const MEMORY_RETRY: Millis = 100;

/// Makes the filter for the key `name`, if it fits.
pub fn reserve(ctx: &Ctx, name: Str<'_>, reservation: Reservation) -> Result<Value> {
    let plan = Plan::new(reservation.settings, reservation.capacity);
    let (bytes, limit) = (plan.bytes(), MAX_FILTER_SIZE.get() as u64);
    let need = "this capacity and error-rate need";
    if bytes > limit {
        return Err(Error::new(format_args!(
            "{need} {bytes} bytes: cacheguard.max-filter-size is {limit}"
        )));
    }
    if !memory::has_room(ctx, bytes, 0) {
        return Err(Error::coded(
            "OOM",
            format_args!("{need} {bytes} bytes, more than are available"),
        ));
    }
    Change::Reserve(reservation).replicate(ctx, name, &[]);
    Ok(Value::empty(plan, reservation.guard))
}

/// Adds every item, and grows the filter as far as it may. If no limit came into it, the running
/// command is replicated as it came, provided that it is `repeatable`.
#[inline(always)]
pub fn add(
    ctx: &Ctx,
    name: Str<'_>,
    value: &mut Value,
    items: &[Str<'_>],
    repeatable: bool,
    answer: impl FnMut(bool),
) {
    let (limit, held) = (MAX_FILTER_SIZE.get() as u64, value.filter.bytes());
    let retry_at = Cell::from_mut(&mut value.short_of_memory_until);
    let has_memory = |bytes| {
        let granted = memory::has_room(ctx, bytes, held);
        retry_at.set(if granted { 0 } else { ctx.now() + MEMORY_RETRY });
        granted
    };
    let resting = retry_at.get() != 0 && ctx.now() < retry_at.get();
    let mut allowance = Allowance::new(limit, if resting { 0 } else { u32::MAX }, &has_memory);
    value.filter.add_each(items, &mut allowance, answer);
    if repeatable && !allowance.consulted {
        return ctx.replicate_verbatim();
    }
    let new_layers = allowance.new_layers;
    Change::Add { limit, new_layers }.replicate(ctx, name, items);
    GROWTH_REFUSED.add(allowance.refused.into());
}
