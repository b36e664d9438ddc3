//! Keeps held locks through eviction, from which the server exempts no key.
//!
//! A lock is copied as it leaves its key. If the `evicted` event follows, the copy is set aside, and
//! the timer or the next command on the lock writes it back. Writing it back inside the event would
//! reach replicas before the eviction's own DEL. Replicas and the AOF are told of the copy instead,
//! so that a failover or a restart in between writes it back too.
//!
//! A lock comes back *pinned*: its key has no TTL, so no `volatile-*` policy takes it again. A sweeper
//! deletes the key in the server's stead.
//!
//! The table of locks set aside needs no limit: each entry stands for a key that was just removed.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;

use super::format::{self, Change};
use super::state::Lock;
use super::transaction::transact;
use super::value::{self, Standing};
use super::{FENCES, queues, stats};
use crate::host::key::Class;
use crate::host::{Ctx, Followed, Global, Millis, OwnedStr, Place, PlaceRef, Str, events, timer};

/// An `allkeys-*` policy can take the same locks again and again. This bounds the work.
const WRITES_PER_MS: usize = 50;
/// How soon a lock is tried again when the cluster would not serve its key.
const RETRY: Millis = 100;

/// How often a pinned lock is looked at, to see whether its holds have run out.
const SWEEP: Millis = 1000;

#[derive(Default)]
struct Evicted {
    last_unlinked: Option<(Place, Lock)>,
    aside: HashMap<Place, Lock, ahash::RandomState>,
}

static EVICTED: Global<Evicted> = Global::new(Evicted::default);

/// Keeps a copy of a held lock that is leaving its key, for an `evicted` event that may follow.
pub fn note_unlinked(ctx: &Ctx, place: PlaceRef<'_>, held: Option<&Lock>) {
    let copy = held.map(|lock| (place.to_place(), lock.clone()));
    let last = &mut EVICTED.get(ctx).last_unlinked;
    if last.is_none() && copy.is_some() {
        events::watch_evictions(ctx);
        timer::at_ungated(ctx, 0, |ctx| EVICTED.get(ctx).last_unlinked = None);
    }
    *last = copy;
}

pub fn set_aside(ctx: &Ctx, evicted_key: PlaceRef<'_>) {
    let mut evicted = EVICTED.get(ctx);
    let last = evicted.last_unlinked.take();
    if let Some((place, lock)) = last.filter(|(place, _)| place.as_ref() == evicted_key) {
        stats::RESCUED.add(1);
        let name = OwnedStr::new(ctx, &place.name);
        value::replicate(ctx, name.as_str(), Change::Aside(&format::encode(&lock)));
        let delay = evicted.aside.len() / WRITES_PER_MS;
        write_back_after(ctx, delay as Millis, place.clone());
        evicted.aside.insert(place, lock);
    }
}

/// Follows the primary in setting a lock aside, or with `None` in being done with it.
pub fn copy_aside(ctx: &Ctx, place: PlaceRef<'_>, lock: Option<Lock>) {
    let aside = &mut EVICTED.get(ctx).aside;
    let Some(lock) = lock else {
        aside.remove(&place);
        return;
    };
    lock.holders
        .iter()
        .for_each(|(_, hold)| FENCES.observe(hold.fence));
    aside.insert(place.to_place(), lock);
    if ctx.is_primary() {
        write_back_after(ctx, 0, place.to_place());
    }
}

/// For a promotion.
pub fn write_back_all(ctx: &Ctx) {
    for place in EVICTED.get(ctx).aside.keys() {
        write_back_after(ctx, 0, place.clone());
    }
}

fn write_back_after(ctx: &Ctx, delay: Millis, place: Place) {
    timer::at(ctx, ctx.now() + delay, move |ctx| {
        let name = place.visit(ctx);
        let name = name.as_str();
        write_back_if(ctx, name, || ctx.serves(name));
        if count(ctx) == 0 {
            EVICTED.get(ctx).aside.shrink_to_fit();
        }
    });
}

/// Puts a lock that was set aside back at its key, which the running command names.
#[inline]
pub fn write_back(ctx: &Ctx, name: Str<'_>) {
    if count(ctx) > 0 && !ctx.is_replay() {
        write_back_if(ctx, name, || true);
    }
}

/// `served` is asked with the lock in place, since a migrating slot serves only the keys that it has.
#[cold]
pub fn write_back_if(ctx: &Ctx, name: Str<'_>, served: impl FnOnce() -> bool) {
    let place = PlaceRef::new(ctx, name);
    let Some((place, mut lock)) = EVICTED.get(ctx).aside.remove_entry(&place) else {
        return;
    };
    stats::EXPIRED.add(lock.holders.lapse(ctx.now()) as u64);
    let mut key = ctx.write(name);
    // What has been written since stays, as it would have replaced the lock. But SET NX would have
    // failed, and a string with a TTL is open to eviction under every policy.
    let room = matches!(
        value::standing(&key),
        Ok(Standing::Free | Standing::External)
    );
    if room && !lock.holders.is_empty() {
        Change::Pin.apply(&mut lock);
        key.set_value(Box::new(lock));
        drop(key);
        let served = served();
        key = ctx.write(name);
        let lock = key.value_mut::<Lock>().expect("it has no TTL");
        if !served {
            write_back_after(ctx, RETRY, place.clone());
            EVICTED.get(ctx).aside.insert(place, std::mem::take(lock));
            return key.delete();
        }
        Change::all_of(lock).for_each(|change| value::replicate(ctx, name, change));
        sweep_if_pinned(ctx, place.as_ref(), lock);
        key.commit(&[(Class::Module, value::APPLY)]);
        queues::wake(ctx, place.as_ref());
    }
    value::replicate(ctx, name, Change::Aside(&[]));
}

/// Makes sure that a pinned lock has its sweeper. Replicas keep one too, for their promotion.
pub fn sweep_if_pinned(ctx: &Ctx, place: PlaceRef<'_>, lock: &Lock) {
    if let Some(pin) = lock.pinned.as_ref().filter(|pin| Arc::weak_count(pin) == 0) {
        sweep_later(ctx, Followed::new(ctx, place), Arc::downgrade(pin));
    }
}

fn sweep_later(ctx: &Ctx, key: Followed, pin: Weak<()>) {
    timer::at_ungated(ctx, ctx.now() + SWEEP, move |ctx| {
        if pin.strong_count() == 0 {
            return;
        }
        if ctx.may_write() {
            let name = key.place(ctx).visit(ctx);
            if ctx.accepts_writes(name.as_str()) {
                // Another type at the key means that the lock has moved away.
                transact(ctx, name.as_str(), |_| ()).ok();
            }
        }
        sweep_later(ctx, key, pin);
    });
}

/// Shows `read` the lock that was set aside, if there is one.
pub fn inspect<T>(ctx: &Ctx, place: PlaceRef<'_>, read: impl FnOnce(Option<&Lock>) -> T) -> T {
    read(EVICTED.get(ctx).aside.get(&place))
}

#[inline]
pub fn count(ctx: &Ctx) -> usize {
    EVICTED.get(ctx).aside.len()
}

/// Drops the locks of one database, or of all.
pub fn forget(ctx: &Ctx, db: Option<i32>) {
    let aside = &mut EVICTED.get(ctx).aside;
    aside.retain(|place, _| db.is_some_and(|db| db != place.db));
}

/// Follows the other keys to the databases that SWAPDB has put them in.
pub fn renumber(ctx: &Ctx, new_db: impl Fn(i32) -> i32) {
    let aside = &mut EVICTED.get(ctx).aside;
    for (mut place, lock) in std::mem::take(aside) {
        place.db = new_db(place.db);
        if ctx.is_primary() {
            write_back_after(ctx, 0, place.clone());
        }
        aside.insert(place, lock);
    }
}
