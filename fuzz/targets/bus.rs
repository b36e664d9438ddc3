//! Cluster bus messages, one a record, delivered to a node that has promoted keys and holds copies.
//!
//! Whatever a peer sends, the node writes only copies of that peer's keys or its own, never for
//! longer than a lease, sends only messages that can be read, and comes to rest.

#![no_main]

use std::collections::BTreeMap;

use cacheguard::host::slot::slot_of;
use cacheguard::host::{Millis, Place};
use cacheguard::hot::keyspace::{Fresh, Keyspace, Standing, Write};
use cacheguard::hot::names::{copy_name, source_of};
use cacheguard::hot::node::{Node, Step, Turn};
use cacheguard::hot::slots::{NodeId, SlotMap};
use cacheguard::hot::wire::{Change, Message, Outcome, Reply, Request, Update, digest};
use cacheguard_fuzz::{START, join, records};

cacheguard_fuzz::target!(run, seeds);

const ME: NodeId = [b'a'; 40];
const PEER: NodeId = [b'b'; 40];
/// The slots from here up are the peer's.
const PEER_SLOTS: u16 = 8192;
const MY_KEY: &[u8] = b"b";
const PEER_KEY: &[u8] = b"a";
const LEASE: Millis = 400;
const BETWEEN_MESSAGES: Millis = 60;

/// The keys of database 0. In database 1 each name has another type, and database 2 is full.
struct Keys {
    now: Millis,
    copies: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Keyspace for Keys {
    fn read_source(&mut self, _: &Place, mut look: impl FnMut(Option<Fresh>)) {
        look(Some((&(self.now / 300).to_le_bytes(), None)));
    }

    fn standing(&mut self, db: i32, copy: &[u8]) -> Standing {
        match db {
            _ if slot_of(copy) >= PEER_SLOTS => Standing::Elsewhere,
            0 if self.copies.contains_key(copy) => Standing::String,
            0 | 2 => Standing::Nothing,
            1 => Standing::OtherType,
            _ => Standing::Elsewhere,
        }
    }

    fn digest(&mut self, _: i32, copy: &[u8]) -> Option<u128> {
        self.copies.get(copy).map(|value| digest(value))
    }

    fn is_full(&mut self, db: i32, _: &[u8]) -> bool {
        db == 2
    }

    fn write(&mut self, db: i32, copy: &[u8], write: Write) -> bool {
        let source = source_of(copy).expect("only a copy is written");
        assert!(db == 0 && slot_of(copy) < PEER_SLOTS);
        if let Write::Set(_, until) | Write::ExpireAt(until) = write {
            assert!(self.now < until && until <= self.now + LEASE);
            assert!(source == MY_KEY || slot_of(&source) >= PEER_SLOTS);
        }
        match write {
            Write::Set(value, _) => drop(self.copies.insert(copy.into(), value.into())),
            Write::ExpireAt(_) => assert!(self.copies.contains_key(copy)),
            Write::Delete => drop(self.copies.remove(copy)),
        }
        true
    }
}

struct Server {
    node: Node,
    keys: Keys,
}

fn turn(wall: Millis) -> Turn {
    Turn {
        steady: wall - START,
        wall,
        lease: LEASE,
    }
}

impl Server {
    fn new() -> Self {
        let map = SlotMap::new(ME, &[(ME, 0, PEER_SLOTS - 1), (PEER, PEER_SLOTS, 16383)]);
        let mut node = Node::new(map, turn(START), 0);
        node.promote(
            &Place {
                db: 0,
                name: MY_KEY.into(),
            },
            None,
            2 * LEASE,
        );
        Self {
            node,
            keys: Keys {
                now: START,
                copies: BTreeMap::new(),
            },
        }
    }

    /// Does all that is due, lets time pass, and gives what was sent to the peer.
    fn work(&mut self) -> Vec<Message> {
        let (turn, mut sent) = (turn(self.keys.now), Vec::new());
        for _ in 0..100 {
            match self.node.step(turn, &mut self.keys) {
                Step::Idle => {
                    self.keys.now += BETWEEN_MESSAGES;
                    return sent;
                }
                Step::Worked => {}
                Step::Send(ME, message) => drop(self.node.receive(ME, message, turn.steady)),
                Step::Send(_, message) => {
                    assert_eq!(Message::decode(&message.encode()).as_ref(), Ok(&message));
                    sent.push(message);
                }
            }
        }
        panic!("the node does not come to rest");
    }

    fn deliver(&mut self, bytes: &[u8]) -> bool {
        let Ok(message) = Message::decode(bytes) else {
            return false;
        };
        assert_eq!(Message::decode(&message.encode()).as_ref(), Ok(&message));
        self.node.receive(PEER, message, self.keys.now - START);
        true
    }
}

fn run(input: &[u8]) -> bool {
    let (mut server, mut accepted) = (Server::new(), true);
    for bytes in records(input).take(20) {
        server.work();
        accepted &= server.deliver(bytes);
    }
    server.work();
    accepted
}

/// A peer that answers each request with `outcome`, under the right id.
fn answering(outcome: Outcome) -> Vec<u8> {
    let (mut server, mut records) = (Server::new(), Vec::new());
    let mut reply = Reply {
        id: 0,
        ticket: 1,
        clock: START,
        outcomes: Vec::new(),
    };
    for _ in 0..16 {
        if let Some(Message::Request(request)) = server.work().pop() {
            (reply.id, reply.outcomes) = (request.id, vec![outcome; request.updates.len()]);
        }
        records.push(Message::Reply(reply.clone()).encode());
        server.deliver(records.last().unwrap());
    }
    join(&records)
}

/// A peer that stores, renews and removes a copy, each time with the right ticket.
fn sending(db: i32) -> Vec<u8> {
    let (mut server, mut records, mut ticket) = (Server::new(), Vec::new(), 0);
    let (value, until) = (b"value".to_vec(), START + LEASE);
    let renew = Change::Renew {
        digest: digest(&value),
        until,
    };
    let store = Change::Store {
        value: value.into(),
        until,
    };
    for (id, change) in (1..).zip([Change::Remove, renew.clone(), store, renew, Change::Remove]) {
        for message in server.work() {
            if let Message::Reply(reply) = message {
                ticket = reply.ticket;
            }
        }
        let updates = vec![Update {
            db,
            copy: copy_name(PEER_KEY, 7).into(),
            change,
        }];
        records.push(
            Message::Request(Request {
                id,
                ticket,
                updates,
            })
            .encode(),
        );
        server.deliver(records.last().unwrap());
    }
    let copy = copy_name(PEER_KEY, 7);
    assert_eq!(
        server.keys.copies.contains_key(&copy),
        db == 0,
        "the seed stores no copy"
    );
    join(&records)
}

fn seeds() -> Vec<Vec<u8>> {
    let outcomes = [
        Outcome::Held,
        Outcome::Gone,
        Outcome::NeedsValue,
        Outcome::Refused,
    ];
    outcomes
        .map(answering)
        .into_iter()
        .chain((0..4).map(sending))
        .collect()
}
