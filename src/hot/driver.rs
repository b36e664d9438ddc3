//! Runs the protocol in the server: its clocks, its timer, the bus and the slot map.

use super::keyspace::ServerKeys;
use super::node::{MAP_MAX_AGE, Node, Step, Turn};
use super::slots::{LONE_NODE, NodeId, SlotMap};
use super::sync::Syncs;
use super::wire::{Fault, Message};
use super::{LEASE, Steady};
use crate::host::bus::{self, LinkSweep};
use crate::host::call::{Mode, Word};
use crate::host::events::Event;
use crate::host::info::{Counter, Info};
use crate::host::timer::{self, Alarm};
use crate::host::{Ctx, Global, Millis, clock};

/// An idle node still follows the slot map, so that SYNC knows since when a slot has been here.
const IDLE_MAP_POLL: Steady = 1000;

static SENT: Counter = Counter::new("hot_messages_sent");
static SENT_BYTES: Counter = Counter::new("hot_bytes_sent");
static MALFORMED: Counter = Counter::new("hot_dropped_malformed");
static UNKNOWN_VERSION: Counter = Counter::new("hot_dropped_unknown_version");
static NOT_A_COPY: Counter = Counter::new("hot_dropped_not_a_copy");

pub static DRIVER: Global<Driver> = Global::new(Driver::new);

pub fn steady() -> Steady {
    clock::steady_micros() / 1000
}

pub fn turn() -> Turn {
    Turn {
        steady: steady(),
        wall: clock::wall_micros() / 1000,
        lease: LEASE.get(),
    }
}

/// The timer's time for a time on the steady clock.
pub fn timer_time(ctx: &Ctx, at: Steady) -> Millis {
    ctx.now() + (at - steady()).max(0)
}

pub struct Driver {
    pub node: Node,
    pub syncs: Syncs,
    /// When the slot map is too old to use. `None` outside a cluster.
    map_expires: Option<Steady>,
    sweep: LinkSweep,
    alarm: Alarm,
}

impl Driver {
    fn new() -> Self {
        Self {
            node: Node::new(SlotMap::lone(), turn(), rand::random()),
            syncs: Syncs::default(),
            map_expires: None,
            sweep: LinkSweep::default(),
            alarm: Alarm::default(),
        }
    }

    /// Forgets every promotion, for a start or a change of role.
    pub fn reset(&mut self, ctx: &Ctx) {
        let map = if ctx.in_cluster() {
            SlotMap::new(LONE_NODE, &[])
        } else {
            SlotMap::lone()
        };
        let old = std::mem::replace(&mut self.node, Node::new(map, turn(), ctx.random()));
        self.node.counts = old.counts;
        self.map_expires = ctx.in_cluster().then_some(0);
        self.alarm.clear(ctx);
        self.distrust_map(ctx);
    }

    /// For when the slot map may be about to change.
    pub fn distrust_map(&mut self, ctx: &Ctx) {
        if self.map_expires.is_some() && ctx.is_primary() {
            self.map_expires = Some(0);
            self.wake(ctx, 0);
        }
    }

    /// The clocks, for work with a slot map that is recent enough.
    pub fn begin(&mut self, ctx: &Ctx) -> Turn {
        let now = steady();
        if self.map_expires.is_some_and(|expires| expires <= now) {
            self.map_expires = Some(now + MAP_MAX_AGE);
            self.read_map(ctx);
        }
        turn()
    }

    fn read_map(&mut self, ctx: &Ctx) {
        let reply = ctx.call(Mode::Local, c"CLUSTER", &[Word::Bytes(b"NODES")]);
        let text = reply.as_ref().ok().and_then(|reply| reply.bytes());
        if let Some((map, buses)) =
            text.and_then(|text| SlotMap::parse(&String::from_utf8_lossy(text)))
        {
            self.node.set_map(map, turn());
            if self.node.wake_at().is_some() {
                self.sweep.disable_nagle(ctx, &buses);
            }
        }
    }

    /// Sets the timer for the node's next work.
    pub fn schedule(&mut self, ctx: &Ctx) {
        let poll_at = self.map_expires.map(|expires| expires + IDLE_MAP_POLL);
        if let Some(at) = self.node.wake_at().into_iter().chain(poll_at).min() {
            self.wake(ctx, timer_time(ctx, at));
        }
    }

    fn wake(&mut self, ctx: &Ctx, due: Millis) {
        let step = |ctx: &Ctx| DRIVER.get(ctx).step(ctx);
        (self.alarm).ring_by(ctx, due, |due| timer::at(ctx, due, step));
    }

    fn step(&mut self, ctx: &Ctx) {
        self.alarm.clear(ctx);
        let turn = self.begin(ctx);
        match self.node.step(turn, &mut ServerKeys(ctx)) {
            Step::Send(node, message) if node == self.node.map().me() => {
                self.receive(ctx, node, message)
            }
            Step::Send(node, message) => {
                let bytes = message.encode();
                if bus::send(ctx, &node, &bytes) {
                    SENT.add(1);
                    SENT_BYTES.add(bytes.len() as u64);
                }
            }
            Step::Worked | Step::Idle => {}
        }
        self.schedule(ctx);
    }

    fn receive(&mut self, ctx: &Ctx, sender: NodeId, message: Message) {
        for key in self.node.receive(sender, message, steady()) {
            self.syncs.release(ctx, &self.node, &key);
        }
    }
}

/// May run inside a script or while loading, so it leaves all keys to the timer.
pub fn on_message(ctx: &Ctx, sender: &NodeId, bytes: &[u8]) {
    match Message::decode(bytes) {
        Err(Fault::Malformed) => MALFORMED.add(1),
        Err(Fault::UnknownVersion) => UNKNOWN_VERSION.add(1),
        Err(Fault::NotACopy) => NOT_A_COPY.add(1),
        Ok(message) if ctx.is_primary() => {
            let mut driver = DRIVER.get(ctx);
            driver.receive(ctx, *sender, message);
            driver.schedule(ctx);
        }
        Ok(_) => {}
    }
}

pub fn on_event(ctx: &Ctx, event: Event<'_>) {
    match event {
        Event::Promoted | Event::Demoted => DRIVER.get(ctx).reset(ctx),
        Event::Flushed { .. } | Event::Swapped(..) if ctx.is_primary() => {
            let mut driver = DRIVER.get(ctx);
            if matches!(event, Event::Swapped(..)) {
                driver.node.inherit(turn());
            }
            driver.node.source.hint_all();
            driver.schedule(ctx);
        }
        _ => {}
    }
}

pub fn report(ctx: &Ctx, info: &mut Info) {
    let driver = DRIVER.get(ctx);
    let (source, counts) = (&driver.node.source, &driver.node.counts);
    info.field("hot_promoted", source.promoted(steady()).count() as u64);
    info.field("hot_silent_holders", source.silent_holders() as u64);
    for counter in [
        &SENT,
        &SENT_BYTES,
        &MALFORMED,
        &UNKNOWN_VERSION,
        &NOT_A_COPY,
    ] {
        info.counter(counter);
    }
    info.field("hot_refused_wrong_type", counts.wrong_type);
    info.field("hot_refused_wrong_node", counts.refused);
    info.field("hot_refused_no_memory", counts.no_memory);
}
