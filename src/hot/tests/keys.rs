//! The keys of the simulated cluster, and one node's view of them.

use std::collections::BTreeMap;

use super::world::{BLOCKS, block_of};
use crate::host::{Millis, Place};
use crate::hot::keyspace::{Fresh, Keyspace, Standing, Write};
use crate::hot::wire;

/// One write of a source. Times are the world's.
#[derive(Clone, Copy)]
pub struct State {
    pub value: u64,
    pub replaced_at: Millis,
    pub fresh_until: Option<Millis>,
}

/// The keys of all nodes. A key is on the node that owns its block.
pub struct Data {
    pub now: Millis,
    pub owners: [usize; BLOCKS],
    /// Each source's writes. A delete replaces the last and adds none.
    pub sources: BTreeMap<Vec<u8>, Vec<State>>,
    /// Each copy's value, and the last moment of its life.
    pub copies: BTreeMap<Vec<u8>, (u64, Millis)>,
    /// The newest value that each node has written to each copy.
    pub newest: BTreeMap<(usize, Vec<u8>), u64>,
}

impl Data {
    pub fn current(&self, source: &[u8]) -> Option<State> {
        let state = *self.sources.get(source)?.last()?;
        (state.replaced_at > self.now && state.fresh_until.is_none_or(|until| until >= self.now))
            .then_some(state)
    }

    pub fn copy(&self, name: &[u8]) -> Option<u64> {
        self.copies
            .get(name)
            .filter(|copy| copy.1 >= self.now)
            .map(|copy| copy.0)
    }
}

pub struct View<'a> {
    pub data: &'a mut Data,
    pub node: usize,
    pub wall_offset: Millis,
}

impl Keyspace for View<'_> {
    fn read_source(&mut self, key: &Place, mut look: impl FnMut(Option<Fresh>)) {
        let served = self.data.owners[block_of(&key.name)] == self.node;
        match self.data.current(&key.name).filter(|_| served) {
            Some(state) => look(Some((
                &state.value.to_le_bytes(),
                state.fresh_until.map(|until| until + self.wall_offset),
            ))),
            None => look(None),
        }
    }

    fn standing(&mut self, _: i32, copy: &[u8]) -> Standing {
        match self.data.copy(copy) {
            _ if self.data.owners[block_of(copy)] != self.node => Standing::Elsewhere,
            Some(_) => Standing::String,
            None => Standing::Nothing,
        }
    }

    fn digest(&mut self, _: i32, copy: &[u8]) -> Option<u128> {
        self.data
            .copy(copy)
            .map(|value| wire::digest(&value.to_le_bytes()))
    }

    fn is_full(&mut self, _: i32, _: &[u8]) -> bool {
        false
    }

    fn write(&mut self, _: i32, copy: &[u8], write: Write) -> bool {
        match write {
            Write::Set(value, until) => {
                let value = u64::from_le_bytes(value.try_into().unwrap());
                let before = self.data.newest.insert((self.node, copy.to_vec()), value);
                assert!(
                    before <= Some(value),
                    "a copy went back from {before:?} to {value}"
                );
                self.data
                    .copies
                    .insert(copy.to_vec(), (value, until - self.wall_offset));
            }
            Write::ExpireAt(until) => {
                self.data.copies.get_mut(copy).unwrap().1 = until - self.wall_offset
            }
            Write::Delete => drop(self.data.copies.remove(copy)),
        }
        true
    }
}
