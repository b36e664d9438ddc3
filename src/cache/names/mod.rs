//! Old readers: a plain GET of an entry becomes CACHE.GET.
//!
//! The command filter has no database, so it asks an index of the names of all entries. Each entry
//! holds a 53-bit keyed hash of its name there for as long as it exists. The index is only a hint:
//! CACHE.GET answers any other key as GET does.

mod brief;
mod lasting;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use lazy_static::lazy_static;

use super::settings::GET_FILTER;
use crate::host::filter::Seen;

/// Seven bytes, never zero, with the bits of [`WHERE`] clear.
type Hash = u64;

/// Two bits that no table uses: 0 for no name, [`LASTING`], or [`BRIEF`] and the seat.
const WHERE: u32 = 30;
const LASTING: u64 = 1;
const BRIEF: u64 = 2;

#[inline]
fn hash_of(name: &[u8]) -> Hash {
    lazy_static! {
        static ref HASHER: ahash::RandomState = ahash::RandomState::new();
    }
    HASHER.hash_one(name) >> 8 & !(3 << WHERE) | 1 << (WHERE - 1)
}

/// Whether a part of the index may have names, so that GET can pass it by. A count would take an
/// atomic instruction for each name, so this holds for a number of GETs and is then checked.
struct InUse(AtomicU32);

static BRIEF_IN_USE: InUse = InUse(AtomicU32::new(0));
static LASTING_IN_USE: InUse = InUse(AtomicU32::new(0));

impl InUse {
    #[inline]
    fn renew(&self) {
        self.0.store(1 << 14, Relaxed);
    }

    #[inline]
    fn get(&self, has_names: fn() -> bool) -> bool {
        let left = self.0.load(Relaxed);
        match left {
            0 => {}
            1 if has_names() => self.renew(),
            _ => self.0.store(left - 1, Relaxed),
        }
        left > 0
    }
}

/// An entry's place in the index.
pub struct Name([u8; 7]);

impl Name {
    pub const NONE: Self = Self([0; 7]);

    #[inline]
    fn parts(&self) -> (Hash, u64) {
        let [a, b, c, d, e, f, g] = self.0;
        let bits = u64::from_le_bytes([a, b, c, d, e, f, g, 0]);
        (bits & !(3 << WHERE), bits >> WHERE & 3)
    }

    /// Only under the server's lock. `brief` says that the entry is likely to go soon.
    #[inline]
    pub fn set(&mut self, name: &[u8], brief: bool) {
        let (hash, (old, place)) = (hash_of(name), self.parts());
        if hash == old && (brief || place == LASTING) {
            return;
        }
        let place = if brief && let Some(seat) = brief::add(hash) {
            BRIEF_IN_USE.renew();
            BRIEF + seat as u64
        } else {
            lasting::add(hash);
            LASTING_IN_USE.renew();
            LASTING
        };
        let [bytes @ .., _] = (hash | place << WHERE).to_le_bytes();
        *self = Self(bytes);
    }
}

impl Drop for Name {
    #[inline]
    fn drop(&mut self) {
        match self.parts() {
            (_, 0) => {}
            (hash, LASTING) => lasting::remove(hash),
            (hash, place) => brief::remove(hash, (place - BRIEF) as usize),
        }
    }
}

#[inline]
fn is_indexed<'a>(name: impl FnOnce() -> Option<&'a [u8]>) -> bool {
    let in_brief = BRIEF_IN_USE.get(|| brief::count() > 0);
    let in_lasting = LASTING_IN_USE.get(|| lasting::counts().any(|count| count > 0));
    (in_brief || in_lasting)
        && (name().map(hash_of))
            .is_some_and(|hash| in_brief && brief::has(hash) || in_lasting && lasting::has(hash))
}

/// The number of entries on this node.
pub fn count() -> u64 {
    (brief::count() + lasting::counts().sum::<usize>()) as u64
}

#[inline]
pub fn redirect_get(command: &mut Seen<'_>) {
    if command.is("get")
        && GET_FILTER.is_on()
        && is_indexed(|| command.word(1))
        // With a second argument, GET must stay the error that it is.
        && command.words() == 2
    {
        command.rename("CACHE.GET");
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::{Name, count, is_indexed};

    #[test]
    fn a_name_is_indexed_for_as_long_as_an_entry_has_it() {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut entries: Vec<Vec<Name>> = (0..20_000).map(|_| Vec::new()).collect();
        // Growth, decline, and a rest in which only the checks keep the index in use.
        for (steps, adds, changes) in [(100_000, 3, 1), (300_000, 1, 1), (50_000, 0, 0)] {
            for _ in 0..steps {
                let number = rng.random_range(0..entries.len());
                let (name, named) = (number.to_le_bytes(), &mut entries[number]);
                assert_eq!(is_indexed(|| Some(&name)), !named.is_empty());
                if rng.random_ratio(adds, 5) {
                    named.push(Name::NONE);
                } else if rng.random_ratio(3 * changes, 4) {
                    named.pop();
                }
                if let Some(last) = named.last_mut().filter(|_| changes > 0) {
                    last.set(&name, rng.random());
                }
            }
            assert_eq!(count(), entries.iter().flatten().count() as u64);
        }
        entries.clear();
        (0..1 << 14).for_each(|_| assert!(!is_indexed(|| Some(&[0; 8]))));
        assert!(!is_indexed(|| panic!("an empty index is asked")));
    }
}
