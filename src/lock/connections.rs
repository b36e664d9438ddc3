//! What each connection has acquired: whether it holds any lock, and which ones end with it.
//!
//! A hold can end in many ways, some unannounced and some on other threads (a flush, a lazy free).
//! So nothing here is updated when one ends. Each hold keeps a [`Receipt`], and the connection
//! counts the receipts that have not been dropped.

use std::sync::{Arc, Weak};

use ahash::AHashMap;

use super::line::Forfeit;
use super::owner::Owner;
use super::queues;
use super::state::Hold;
use crate::host::{ClientId, Ctx, Followed, Global, PlaceRef, timer};

/// How many holds of a closed connection are given up in one step.
const BATCH: usize = 128;

/// Ordinary holds share their connection's receipt. An ephemeral hold has its own.
#[derive(Default)]
pub struct Receipt {
    _counted_in: Option<Arc<()>>,
}

#[derive(Default)]
struct Connection {
    ordinary: Arc<Receipt>,
    ephemeral: Arc<()>,
    /// Its ephemeral holds, among at most as many that have ended.
    ties: Vec<Tie>,
}

struct Tie {
    receipt: Weak<Receipt>,
    key: Followed,
    owner: Owner,
}

static CONNECTIONS: Global<AHashMap<ClientId, Connection>> = Global::new(AHashMap::new);

impl Tie {
    fn stands(&self) -> bool {
        self.receipt.strong_count() > 0
    }
}

impl Connection {
    fn ephemeral_holds(&self) -> usize {
        Arc::strong_count(&self.ephemeral) - 1
    }

    fn tie(&mut self, key: Followed, owner: &Owner) -> Arc<Receipt> {
        if self.ties.len() > 2 * self.ephemeral_holds() {
            self.ties.retain(Tie::stands);
        }
        let receipt = Arc::new(Receipt {
            _counted_in: Some(self.ephemeral.clone()),
        });
        self.ties.push(Tie {
            receipt: Arc::downgrade(&receipt),
            key,
            owner: owner.clone(),
        });
        receipt
    }
}

/// Records that `id` is the connection that last acquired the hold.
#[inline]
pub fn record(ctx: &Ctx, id: ClientId, place: PlaceRef<'_>, owner: &Owner, hold: &mut Hold) {
    let mut connections = CONNECTIONS.get(ctx);
    let connection = connections.entry(id).or_default();
    hold.receipt = Some(match hold.tied_to {
        Some(_) => connection.tie(Followed::new(ctx, place), owner),
        None => connection.ordinary.clone(),
    });
}

pub fn holds_a_lock(ctx: &Ctx, id: ClientId) -> bool {
    CONNECTIONS.get(ctx).get(&id).is_some_and(|connection| {
        Arc::strong_count(&connection.ordinary) > 1 || connection.ephemeral_holds() > 0
    })
}

pub fn ephemeral_holds(ctx: &Ctx, id: ClientId) -> usize {
    let connections = CONNECTIONS.get(ctx);
    connections.get(&id).map_or(0, Connection::ephemeral_holds)
}

pub fn close(ctx: &Ctx, id: ClientId) {
    let closed = CONNECTIONS.get(ctx).remove(&id);
    if let Some(connection) = closed {
        give_up(ctx, id, connection.ties);
    }
}

fn give_up(ctx: &Ctx, connection: ClientId, mut ties: Vec<Tie>) {
    let batch = ties.drain(ties.len().saturating_sub(BATCH)..);
    for tie in batch.filter(Tie::stands) {
        queues::forfeit(
            ctx,
            tie.key.place(ctx),
            tie.owner,
            Forfeit::Closed { connection },
        );
    }
    if !ties.is_empty() {
        timer::at_ungated(ctx, 0, move |ctx| give_up(ctx, connection, ties));
    }
}

pub fn forget(ctx: &Ctx) {
    CONNECTIONS.get(ctx).clear();
}
