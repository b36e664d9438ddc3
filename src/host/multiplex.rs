//! Finds out whether a blocked connection has more commands queued behind its wait.
//!
//! The API does not tell, so this reads CLIENT LIST. Commands that arrived after the wait show in
//! `qbuf`. Those that came in its packet show there up to Redis 7.4, in `argv-mem` on Redis 8, and
//! nowhere on Valkey. But a wait that was itself queued behind one cut short is known everywhere:
//! the connection has sent nothing since.

use ahash::AHashMap;

use super::call::{Mode, Word};
use super::{ClientId, Ctx, Global};

/// For each connection whose wait was cut short, the bytes that it had sent by then.
static SENT_AT_CUT: Global<AHashMap<ClientId, u64>> = Global::new(AHashMap::new);

/// `own_bytes` is the length of the waiting command's words.
pub(super) fn has_commands_queued(ctx: &Ctx, client: ClientId, own_bytes: usize) -> bool {
    let words = [
        Word::Bytes(b"LIST"),
        Word::Bytes(b"ID"),
        Word::Int(client as i64),
    ];
    let Ok(reply) = ctx.call(Mode::Local, c"CLIENT", &words) else {
        return false;
    };
    let line = String::from_utf8_lossy(reply.get().bytes().unwrap_or_default());
    let field = |name: &str| -> Option<u64> {
        let mut fields = line.split_ascii_whitespace();
        fields
            .find_map(|field| field.strip_prefix(name))?
            .parse()
            .ok()
    };
    let (sent, mut cuts) = (field("tot-net-in="), SENT_AT_CUT.get(ctx));
    let queued = field("qbuf=") > Some(0)
        || field("argv-mem=") > Some(own_bytes as u64)
        || (sent.is_some() && sent.as_ref() == cuts.get(&client));
    if let (true, Some(sent)) = (queued, sent) {
        cuts.insert(client, sent);
    }
    queued
}

pub(super) fn forget(ctx: &Ctx, client: ClientId) {
    SENT_AT_CUT.get(ctx).remove(&client);
}
