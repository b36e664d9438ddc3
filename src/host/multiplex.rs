//! Finds out whether a blocked connection has more commands queued behind its wait.
//!
//! The API does not tell, so this reads CLIENT LIST. Commands that arrived after the wait show in
//! `qbuf`. Those that came in its packet show there up to Redis 7.4, in `argv-mem` on Redis 8, and
//! nowhere on Valkey. So on Valkey a connection that has once been seen to queue commands behind a
//! wait is taken to do so from then on.

use ahash::AHashSet;

use super::call::{Mode, Word};
use super::{ClientId, Ctx, Global};

static MULTIPLEXING: Global<AHashSet<ClientId>> = Global::new(AHashSet::new);

/// `own_bytes` is the length of the waiting command's words.
pub(super) fn has_commands_queued(ctx: &Ctx, client: ClientId, own_bytes: usize) -> bool {
    if MULTIPLEXING.get(ctx).contains(&client) {
        return true;
    }
    let words = [
        Word::Bytes(b"LIST"),
        Word::Bytes(b"ID"),
        Word::Int(client as i64),
    ];
    let Ok(reply) = ctx.call(Mode::Local, c"CLIENT", &words) else {
        return false;
    };
    let line = String::from_utf8_lossy(reply.bytes().unwrap_or_default());
    let field = |name: &str| -> Option<u64> {
        let mut fields = line.split_ascii_whitespace();
        fields
            .find_map(|field| field.strip_prefix(name))?
            .parse()
            .ok()
    };
    let queued = field("qbuf=") > Some(0) || field("argv-mem=") > Some(own_bytes as u64);
    let on_valkey = line.contains(" capa=");
    if queued && on_valkey {
        MULTIPLEXING.get(ctx).insert(client);
    }
    queued
}

pub(super) fn forget(ctx: &Ctx, client: ClientId) {
    MULTIPLEXING.get(ctx).remove(&client);
}
