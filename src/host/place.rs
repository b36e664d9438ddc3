//! The name of a key together with its database, for tables in module memory.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::{Ctx, OwnedStr, Str};

/// Cheap to clone. Look one up in a `hashbrown` map with a [`PlaceRef`], which allocates nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub db: i32,
    pub name: Rc<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PlaceRef<'a> {
    pub db: i32,
    pub name: &'a [u8],
}

impl Place {
    pub fn as_ref(&self) -> PlaceRef<'_> {
        let (db, name) = (self.db, &*self.name);
        PlaceRef { db, name }
    }

    /// For timer tasks: selects the database and gives the key's name.
    pub fn visit(&self, ctx: &Ctx) -> OwnedStr {
        ctx.select(self.db);
        OwnedStr::new(ctx, &self.name)
    }
}

impl<'a> PlaceRef<'a> {
    /// The key of this name in the selected database.
    #[inline]
    pub fn new(ctx: &Ctx, name: Str<'a>) -> Self {
        let (db, name) = (ctx.db(), name.bytes());
        Self { db, name }
    }

    pub fn to_place(self) -> Place {
        let (db, name) = (self.db, self.name.into());
        Place { db, name }
    }
}

impl Hash for Place {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.as_ref().hash(hasher);
    }
}

impl hashbrown::Equivalent<Place> for PlaceRef<'_> {
    fn equivalent(&self, place: &Place) -> bool {
        *self == place.as_ref()
    }
}
