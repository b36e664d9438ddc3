//! Items in the order of their times, and then as they came.
//!
//! Each load adds a deadline and takes it out again, so a search of a tree of them all would be much
//! of a miss's cost. Here the items of one millisecond form a ring, and only the rings are in a tree:
//! the busier the server, the fewer of its loads touch that.

use std::collections::BTreeMap;

use slab::Slab;

use crate::host::Millis;

/// Names an item until that is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u32);

#[derive(Clone, Copy)]
struct Node {
    previous: u32,
    next: u32,
    /// An item, or in a ring's head its time.
    value: u64,
}

#[derive(Default)]
pub struct Agenda {
    nodes: Slab<Node>,
    /// The head of each ring, none of which is empty.
    rings: BTreeMap<Millis, u32>,
}

impl Agenda {
    #[inline]
    pub fn insert(&mut self, due: Millis, item: u64) -> Slot {
        let head = match self.rings.last_key_value() {
            Some((&latest, &head)) if latest == due => head,
            _ => self.ring(due),
        };
        let last = self.node(head).previous;
        let new = self.nodes.insert(Node {
            previous: last,
            next: head,
            value: item,
        }) as u32;
        self.node(last).next = new;
        self.node(head).previous = new;
        Slot(new)
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot) {
        let Node { previous, next, .. } = self.nodes.remove(slot.0 as usize);
        self.node(previous).next = next;
        self.node(next).previous = previous;
        if previous == next {
            let due = self.nodes.remove(next as usize).value;
            self.rings.remove(&(due as Millis));
        }
    }

    #[inline]
    pub fn first_due(&self) -> Option<Millis> {
        self.rings.first_key_value().map(|(&due, _)| due)
    }

    pub fn first(&self) -> Option<(Millis, Slot, u64)> {
        let (&due, &head) = self.rings.first_key_value()?;
        let first = self.nodes[head as usize].next;
        Some((due, Slot(first), self.nodes[first as usize].value))
    }

    fn ring(&mut self, due: Millis) -> u32 {
        *self.rings.entry(due).or_insert_with(|| {
            let head = self.nodes.vacant_key() as u32;
            self.nodes.insert(Node {
                previous: head,
                next: head,
                value: due as u64,
            });
            head
        })
    }

    #[inline]
    fn node(&mut self, index: u32) -> &mut Node {
        &mut self.nodes[index as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::seq::IteratorRandom;
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    use super::Agenda;

    #[test]
    fn it_keeps_the_order_of_a_sorted_map() {
        let mut rng = SmallRng::seed_from_u64(1);
        let (mut agenda, mut model) = (Agenda::default(), BTreeMap::new());
        for item in 0..100_000 {
            if rng.random_range(0..40) >= model.len() {
                let due = rng.random_range(0..12);
                model.insert((due, item), agenda.insert(due, item));
            } else {
                let any = *model.keys().choose(&mut rng).unwrap();
                agenda.remove(model.remove(&any).unwrap());
            }
            let first = model.iter().next();
            let first = first.map(|(&(due, item), &slot)| (due, slot, item));
            assert_eq!(agenda.first(), first);
            assert_eq!(agenda.first_due(), first.map(|(due, ..)| due));
            assert_eq!(agenda.nodes.len(), model.len() + agenda.rings.len());
        }
    }
}
