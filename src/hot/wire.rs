//! What nodes say to each other: one version byte, then a `Message` in the module's codec.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::names::source_of;
use crate::host::{Millis, codec};

const VERSION: u8 = 1;

/// The most updates in one request.
pub const MAX_UPDATES: usize = 128;

/// A holder's permission to send it one request. See `holder`.
pub type Ticket = u64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    Request(Request),
    Reply(Reply),
}

/// From a source's node to a holder. With no updates it is a probe, which only asks for a reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: u64,
    pub ticket: Ticket,
    pub updates: Vec<Update>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub db: i32,
    pub copy: ByteBuf,
    pub change: Change,
}

/// Each `until` is a time on the holder's wall clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Store {
        value: ByteBuf,
        until: Millis,
    },
    /// Moves the deadline, if the copy's value has this digest.
    Renew {
        digest: u128,
        until: Millis,
    },
    Remove,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub id: u64,
    /// For the next request.
    pub ticket: Ticket,
    /// The holder's wall clock, read before this was sent.
    pub clock: Millis,
    /// One for each update, or none if the request's ticket was not the current one.
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// The copy has the value that was sent.
    Held,
    /// There is no copy, and none is wanted.
    Gone,
    /// A renewal found another value, or none.
    NeedsValue,
    /// Nothing is known about the copy: the nodes disagree on who serves a slot, or it is moving.
    Refused,
}

/// Why a message was dropped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    UnknownVersion,
    Malformed,
    /// It is aimed at a key that has not the name of a copy.
    NotACopy,
}

/// The fingerprint of a value, the same on every node.
pub fn digest(value: &[u8]) -> u128 {
    xxhash_rust::xxh3::xxh3_128(value)
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        codec::encode(&(VERSION, self))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let body = match bytes {
            [VERSION, body @ ..] => body,
            [] => return Err(Fault::Malformed),
            _ => return Err(Fault::UnknownVersion),
        };
        let message = codec::decode(body).map_err(|_| Fault::Malformed)?;
        if let Self::Request(Request { updates, .. }) = &message {
            if updates.len() > MAX_UPDATES {
                return Err(Fault::Malformed);
            }
            if updates
                .iter()
                .any(|update| source_of(&update.copy).is_none())
            {
                return Err(Fault::NotACopy);
            }
        }
        Ok(message)
    }
}
