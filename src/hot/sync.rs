//! The clients that wait in HOT.SYNC.

use std::collections::BTreeMap;

use ahash::AHashMap;

use super::driver::{DRIVER, steady, timer_time};
use super::node::{Barrier, Node};
use crate::host::timer::{self, TimerId};
use crate::host::waiters::{self, WaiterId, Waiting};
use crate::host::{Ctx, Place};

pub static WAITING: Waiting = Waiting {
    timed_out: |ctx| ctx.reply_flag(false),
    left: |ctx, key, id| DRIVER.get(ctx).syncs.forget(ctx, key, id),
};

fn answer(ctx: &Ctx, ids: &[WaiterId]) {
    waiters::answer(ctx, ids, 0, |ctx| ctx.reply_flag(true));
}

/// A key's barriers pass in the order in which they were made.
#[derive(Default)]
pub struct Syncs(AHashMap<Place, BTreeMap<WaiterId, (Barrier, TimerId)>>);

impl Syncs {
    /// Answers a blocked client once its barrier has passed.
    pub fn wait(&mut self, ctx: &Ctx, key: Place, id: WaiterId, barrier: Barrier) {
        let queue = self.0.entry(key.clone()).or_default();
        let due = timer_time(ctx, barrier.check_at(steady()) + 1);
        let timer = timer::at_ungated(ctx, due, move |ctx| {
            let driver = &mut *DRIVER.get(ctx);
            if driver.node.has_passed(&key, &barrier, steady()) {
                driver.syncs.forget(ctx, &key, id);
                answer(ctx, &[id]);
            } else {
                driver.syncs.wait(ctx, key, id, barrier);
            }
        });
        queue.insert(id, (barrier, timer));
    }

    /// Answers those whom a holder's reply about `key` has let through.
    pub fn release(&mut self, ctx: &Ctx, node: &Node, key: &Place) {
        let mut passed = Vec::new();
        while let Some((&id, (barrier, _))) = self.0.get(key).and_then(BTreeMap::first_key_value)
            && node.has_passed(key, barrier, steady())
        {
            self.forget(ctx, key, id);
            passed.push(id);
        }
        if !passed.is_empty() {
            answer(ctx, &passed);
        }
    }

    fn forget(&mut self, ctx: &Ctx, key: &Place, id: WaiterId) {
        let Some(queue) = self.0.get_mut(key) else {
            return;
        };
        if let Some((_, timer)) = queue.remove(&id) {
            timer::cancel(ctx, timer);
        }
        if queue.is_empty() {
            self.0.remove(key);
        }
    }
}
