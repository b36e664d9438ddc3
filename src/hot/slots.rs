//! Which primary serves each slot, and in which slots the copies of a key go.

use std::net::SocketAddr;

use xxhash_rust::xxh3::xxh3_64;

use crate::host::slot::{SLOTS, Slot};

pub use crate::host::bus::NodeId;

/// The name of a server that is not in a cluster.
pub const LONE_NODE: NodeId = [b'0'; 40];

const UNASSIGNED: u16 = u16::MAX;

/// Odd, so that a walk visits every slot, and near `SLOTS` over the golden ratio, so that it meets
/// every range of slots early.
const STRIDE: usize = 10125;

/// One node's view of the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct SlotMap {
    me: NodeId,
    /// The nodes that serve a slot, sorted.
    primaries: Vec<NodeId>,
    /// For each slot, an index into `primaries`.
    owners: Vec<u16>,
}

impl SlotMap {
    /// A map from inclusive ranges of slots, each with its owner.
    pub fn new(me: NodeId, ranges: &[(NodeId, Slot, Slot)]) -> Self {
        let mut primaries: Vec<NodeId> = ranges.iter().map(|range| range.0).collect();
        primaries.sort_unstable();
        primaries.dedup();
        let mut owners = vec![UNASSIGNED; SLOTS];
        for &(node, first, last) in ranges {
            let index = primaries.partition_point(|other| *other < node) as u16;
            if let Some(range) = owners.get_mut(first.into()..=last.into()) {
                range.fill(index);
            }
        }
        Self {
            me,
            primaries,
            owners,
        }
    }

    /// The map of a server that is not in a cluster.
    pub fn lone() -> Self {
        Self::new(LONE_NODE, &[(LONE_NODE, 0, SLOTS as Slot - 1)])
    }

    /// Reads the text of CLUSTER NODES: the map, and the bus addresses of the linked primaries.
    pub fn parse(nodes: &str) -> Option<(Self, Vec<SocketAddr>)> {
        let mut me = None;
        let mut ranges = Vec::new();
        let mut buses = Vec::new();
        for line in nodes.lines() {
            let mut fields = line.split_ascii_whitespace();
            let node = NodeId::try_from(fields.next()?.as_bytes()).ok()?;
            let (address, flags, link) = (fields.next()?, fields.next()?, fields.nth(4)?);
            if flags.contains("myself") {
                me = Some(node);
            } else if flags.contains("master") && link == "connected" {
                buses.extend(bus_address(address));
            }
            // Slots in migration are listed a second time, in brackets, and do not parse.
            ranges.extend(fields.filter_map(|range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                Some((node, first.parse().ok()?, last.parse().ok()?))
            }));
        }
        Some((Self::new(me?, &ranges), buses))
    }

    pub fn me(&self) -> NodeId {
        self.me
    }

    pub fn owner(&self, slot: Slot) -> Option<&NodeId> {
        self.primaries
            .get(usize::from(self.owners[usize::from(slot)]))
    }

    pub fn is_mine(&self, slot: Slot) -> bool {
        self.owner(slot) == Some(&self.me)
    }

    pub fn has_primary(&self, node: &NodeId) -> bool {
        self.primaries.binary_search(node).is_ok()
    }

    /// Slots for at most `count` copies of `key`, each on a primary of its own.
    ///
    /// They are the first slots of each primary on a walk that depends on the key alone, so every
    /// node picks the same ones, a failover changes none, and resharding changes few.
    pub fn choose(&self, key: &[u8], count: usize) -> Vec<Slot> {
        let start = xxh3_64(key) as usize % SLOTS;
        let mut unused = vec![true; self.primaries.len()];
        (0..SLOTS)
            .map(|step| (start + step * STRIDE) % SLOTS)
            .filter(|&slot| {
                unused
                    .get_mut(usize::from(self.owners[slot]))
                    .is_some_and(std::mem::take)
            })
            .take(count.min(self.primaries.len()))
            .map(|slot| slot as Slot)
            .collect()
    }
}

/// From `ip:port@bus-port[,more]`.
fn bus_address(field: &str) -> Option<SocketAddr> {
    let (client, bus_port) = field.split(',').next()?.split_once('@')?;
    let (ip, _) = client.rsplit_once(':')?;
    Some(SocketAddr::new(ip.parse().ok()?, bus_port.parse().ok()?))
}
