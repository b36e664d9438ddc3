//! Lets work that is put off find its key again, whichever databases SWAPDB has swapped meanwhile.

use ahash::AHashMap;

use super::{Ctx, Global, Place, PlaceRef};

/// A set of keys is known by the database in which it began. Those never swapped are not listed.
#[derive(Default)]
struct Swaps {
    began_in: AHashMap<i32, i32>,
    now_in: AHashMap<i32, i32>,
}

static SWAPS: Global<Swaps> = Global::new(Swaps::default);

fn look_up(map: &AHashMap<i32, i32>, db: i32) -> i32 {
    map.get(&db).copied().unwrap_or(db)
}

pub(super) fn note(ctx: &Ctx, one: i32, other: i32) {
    let swaps = &mut *SWAPS.get(ctx);
    let moves = [(one, other), (other, one)].map(|(from, to)| (look_up(&swaps.began_in, from), to));
    for (began_in, db) in moves {
        swaps.began_in.insert(db, began_in);
        swaps.now_in.insert(began_in, db);
    }
}

/// A key that is followed from database to database.
pub struct Followed(Place);

impl Followed {
    pub fn new(ctx: &Ctx, place: PlaceRef<'_>) -> Self {
        let db = look_up(&SWAPS.get(ctx).began_in, place.db);
        Self(PlaceRef { db, ..place }.to_place())
    }

    /// Where it is now.
    pub fn place(&self, ctx: &Ctx) -> Place {
        let (db, name) = (
            look_up(&SWAPS.get(ctx).now_in, self.0.db),
            self.0.name.clone(),
        );
        Place { db, name }
    }
}
