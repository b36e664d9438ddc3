//! A simulated cluster, which checks every guarantee of fan-out each millisecond.
//!
//! Every write stores the next integer, so a larger value is a newer one. Each node has a wall clock
//! and a steady clock of its own, and hears of a slot's move late.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::keys::{Data, State, View};
use crate::host::slot::{SLOTS, Slot, slot_of};
use crate::host::{Millis, Place};
use crate::hot::names::source_of;
use crate::hot::node::{Barrier, MAP_MAX_AGE, Node, Step, Turn};
use crate::hot::slots::{NodeId, SlotMap};
use crate::hot::wire::Message;

pub const NODES: usize = 3;
pub const LEASE: Millis = 200;
/// Slots move in blocks.
pub const BLOCKS: usize = 8;

pub fn block_of(name: &[u8]) -> usize {
    usize::from(slot_of(name)) / (SLOTS / BLOCKS)
}

fn id(node: usize) -> NodeId {
    [node as u8; 40]
}

#[derive(Default)]
pub struct Network {
    pub loss: f64,
    pub doubling: f64,
    /// The share of messages that take up to three leases.
    pub lateness: f64,
}

struct Server {
    node: Node,
    started_at: Millis,
    wall_offset: Millis,
    stalled_until: Millis,
    /// When it will have heard of the latest move of a slot.
    map_due: Option<Millis>,
    /// Each SYNC that waits, with the oldest value that it allows.
    syncs: Vec<(Place, Barrier, u64)>,
}

pub struct World {
    pub rng: SmallRng,
    pub network: Network,
    /// Bytes sent to each node.
    pub sent_bytes: [usize; NODES],
    pub syncs_passed: usize,
    pub copies_checked: usize,
    data: Data,
    servers: Vec<Server>,
    /// By time of arrival and serial number: sender, receiver, bytes.
    in_flight: BTreeMap<(Millis, u64), (usize, usize, Vec<u8>)>,
    /// The oldest value of each source that the SYNCs which have passed allow.
    floors: BTreeMap<Vec<u8>, u64>,
    serial: u64,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut world = Self {
            rng: SmallRng::seed_from_u64(seed),
            network: Network::default(),
            sent_bytes: [0; NODES],
            syncs_passed: 0,
            copies_checked: 0,
            data: Data {
                now: 0,
                owners: std::array::from_fn(|block| block % NODES),
                sources: BTreeMap::new(),
                copies: BTreeMap::new(),
                newest: BTreeMap::new(),
            },
            servers: Vec::new(),
            in_flight: BTreeMap::new(),
            floors: BTreeMap::new(),
            serial: 0,
        };
        for node in 0..NODES {
            let wall_offset = world.rng.random_range(1_000_000..2_000_000);
            let server = world.boot(node, wall_offset);
            world.servers.push(server);
        }
        world
    }

    fn boot(&mut self, node: usize, wall_offset: Millis) -> Server {
        let turn = Turn {
            steady: 0,
            wall: self.data.now + wall_offset,
            lease: LEASE,
        };
        let node = Node::new(self.map(node), turn, self.rng.random());
        Server {
            node,
            started_at: self.data.now,
            wall_offset,
            stalled_until: 0,
            map_due: None,
            syncs: Vec::new(),
        }
    }

    fn map(&self, me: usize) -> SlotMap {
        let size = (SLOTS / BLOCKS) as Slot;
        let ranges = (0..)
            .zip(self.data.owners)
            .map(|(block, node)| (id(node), block * size, block * size + size - 1));
        SlotMap::new(id(me), &ranges.collect::<Vec<_>>())
    }

    /// Gives a node the CPU. `None` if it is stalled.
    fn enter(&mut self, node: usize) -> Option<(&mut Server, Turn, View<'_>)> {
        let (now, server) = (self.data.now, &self.servers[node]);
        if server.stalled_until > now {
            return None;
        }
        let turn = Turn {
            steady: now - server.started_at,
            wall: now + server.wall_offset,
            lease: LEASE,
        };
        if self.servers[node]
            .map_due
            .take_if(|due| *due <= now)
            .is_some()
        {
            let map = self.map(node);
            self.servers[node].node.set_map(map, turn);
        }
        let view = View {
            data: &mut self.data,
            node,
            wall_offset: self.servers[node].wall_offset,
        };
        Some((&mut self.servers[node], turn, view))
    }

    pub fn owner(&self, name: &[u8]) -> usize {
        self.data.owners[block_of(name)]
    }

    /// Stores a new value, fresh for `life`, or deletes the key.
    pub fn write(&mut self, key: &Place, life: Option<Millis>, delete: bool, hinted: bool) {
        let Some((server, ..)) = self.enter(self.owner(&key.name)) else {
            return;
        };
        if hinted {
            server.node.source.hint(&key.name);
        }
        let (now, states) = (
            self.data.now,
            self.data.sources.entry(key.name.to_vec()).or_default(),
        );
        if let Some(last) = states.last_mut() {
            last.replaced_at = last.replaced_at.min(now);
        }
        if !delete {
            states.push(State {
                value: states.len() as u64,
                replaced_at: Millis::MAX,
                fresh_until: life.map(|life| now + life),
            });
        }
    }

    pub fn promote(&mut self, key: &Place, count: Option<usize>, duration: Millis) -> Vec<Slot> {
        let entered = self.enter(self.owner(&key.name));
        entered.map_or(Vec::new(), |(server, turn, _)| {
            server
                .node
                .promote(key, count, turn.steady + duration)
                .to_vec()
        })
    }

    pub fn demote(&mut self, key: &Place) {
        if let Some((server, turn, _)) = self.enter(self.owner(&key.name)) {
            server.node.source.demote(key, turn.steady);
        }
    }

    pub fn sync(&mut self, key: &Place) {
        let written = self.data.sources.get(&*key.name).map_or(0, Vec::len) as u64;
        let floor = self
            .data
            .current(&key.name)
            .map_or(written, |state| state.value);
        if let Some((server, turn, mut view)) = self.enter(self.owner(&key.name)) {
            let barrier = server.node.barrier(key, turn, &mut view);
            server.syncs.push((key.clone(), barrier, floor));
        }
    }

    pub fn stall(&mut self, node: usize, duration: Millis) {
        self.servers[node].stalled_until = self.data.now + duration;
    }

    /// The node keeps its keys, as with an AOF.
    pub fn restart(&mut self, node: usize) {
        self.servers[node] = self.boot(node, self.servers[node].wall_offset);
    }

    pub fn evict_copies(&mut self, node: usize) {
        self.data
            .copies
            .retain(|name, _| self.data.owners[block_of(name)] != node);
    }

    /// The two nodes concerned know at once, unless one is stalled, which rules the move out.
    pub fn move_block(&mut self, block: usize, to: usize) {
        let (now, from) = (self.data.now, self.data.owners[block]);
        if [from, to]
            .iter()
            .any(|&node| self.servers[node].stalled_until > now)
        {
            return;
        }
        self.data.owners[block] = to;
        for node in 0..NODES {
            let delay = if node == from || node == to {
                0
            } else {
                self.rng.random_range(0..=MAP_MAX_AGE)
            };
            let due = &mut self.servers[node].map_due;
            *due = Some(due.unwrap_or(Millis::MAX).min(now + delay));
            self.enter(node);
        }
    }

    /// Whether the copy has the source's value.
    pub fn is_current(&self, copy: &[u8]) -> bool {
        self.data.copy(copy)
            == self
                .data
                .current(&source_of(copy).unwrap())
                .map(|state| state.value)
    }

    pub fn is_quiet(&self) -> bool {
        let idle = |server: &Server| server.node.wake_at().is_none() && server.syncs.is_empty();
        self.servers.iter().all(idle)
            && self
                .data
                .copies
                .keys()
                .all(|name| self.data.copy(name).is_none())
    }

    pub fn run(&mut self, ms: Millis) {
        for _ in 0..ms {
            self.data.now += 1;
            while let Some(first) = self
                .in_flight
                .first_entry()
                .filter(|first| first.key().0 <= self.data.now)
            {
                let ((_, serial), (from, to, bytes)) = first.remove_entry();
                match self.enter(to) {
                    Some((server, turn, _)) => drop(server.node.receive(
                        id(from),
                        Message::decode(&bytes).unwrap(),
                        turn.steady,
                    )),
                    None => drop(
                        self.in_flight
                            .insert((self.servers[to].stalled_until, serial), (from, to, bytes)),
                    ),
                }
            }
            (0..NODES).for_each(|node| self.run_node(node));
            self.check();
        }
    }

    fn run_node(&mut self, node: usize) {
        let Some((server, turn, mut view)) = self.enter(node) else {
            return;
        };
        let mut outbox = Vec::new();
        for steps in 0.. {
            assert!(steps < 100, "a node never comes to rest");
            if server.node.wake_at().is_none_or(|at| at > turn.steady) {
                break;
            }
            match server.node.step(turn, &mut view) {
                Step::Send(to, message) if to == id(node) => {
                    drop(server.node.receive(to, message, turn.steady))
                }
                Step::Send(to, message) => outbox.push((usize::from(to[0]), message.encode())),
                Step::Worked | Step::Idle => {}
            }
        }
        let has_passed = |sync: &mut (Place, Barrier, u64)| {
            server.node.has_passed(&sync.0, &sync.1, turn.steady)
        };
        for (key, _, floor) in server.syncs.extract_if(.., has_passed).collect::<Vec<_>>() {
            let known = self.floors.entry(key.name.to_vec()).or_default();
            *known = floor.max(*known);
            self.syncs_passed += 1;
        }
        outbox
            .into_iter()
            .for_each(|(to, bytes)| self.send(node, to, bytes));
    }

    fn send(&mut self, from: usize, to: usize, bytes: Vec<u8>) {
        self.sent_bytes[to] += bytes.len();
        let times = usize::from(!self.rng.random_bool(self.network.loss))
            + usize::from(self.rng.random_bool(self.network.doubling));
        for _ in 0..times {
            let longest = if self.rng.random_bool(self.network.lateness) {
                3 * LEASE
            } else {
                3
            };
            self.serial += 1;
            let arrival = (
                self.data.now + self.rng.random_range(1..=longest),
                self.serial,
            );
            self.in_flight.insert(arrival, (from, to, bytes.clone()));
        }
    }

    fn check(&mut self) {
        let now = self.data.now;
        self.data.copies.retain(|_, copy| copy.1 >= now);
        for (name, &(value, _)) in &self.data.copies {
            let source = source_of(name).unwrap();
            let state = self.data.sources[&source][value as usize];
            assert!(
                now - LEASE <= state.replaced_at,
                "a copy is more than a lease behind"
            );
            assert!(
                state.fresh_until.is_none_or(|until| now <= until),
                "a copy outlived its source's freshness"
            );
            assert!(
                self.floors.get(&source).is_none_or(|&floor| floor <= value),
                "a copy is older than SYNC allows"
            );
            self.copies_checked += 1;
        }
    }
}
