//! The cluster bus.

use std::ffi::c_char;
use std::mem::ManuallyDrop;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{FromRawFd, RawFd};

use redis_module::raw;

use super::command::conjure;
use super::{Ctx, OK};

/// A node's name in the cluster: 40 hex digits.
pub type NodeId = [u8; 40];

/// The server tells modules apart only if their names have nine letters. All others share the
/// message types, so this is one that they are unlikely to pick.
const MESSAGE_TYPE: u8 = 0xc6;

/// Has `on_message` called with the sender and the payload of each message to this module. It can
/// run inside a script or while loading, and must not touch keys.
pub fn listen<F: Fn(&Ctx, &NodeId, &[u8]) + Copy>(ctx: &Ctx, _on_message: F) {
    // SAFETY: the module is loading. Outside a cluster this does nothing.
    unsafe {
        api!(RedisModule_RegisterClusterMessageReceiver(
            ctx.raw,
            MESSAGE_TYPE,
            Some(receive::<F>)
        ))
    };
}

unsafe extern "C" fn receive<F: Fn(&Ctx, &NodeId, &[u8]) + Copy>(
    ctx: *mut raw::RedisModuleCtx,
    sender: *const c_char,
    _: u8,
    payload: *const u8,
    len: u32,
) {
    // SAFETY: the server holds its lock and passes a node's name, unterminated, and `len` bytes.
    // `listen` was given an `F`.
    unsafe {
        let payload = std::slice::from_raw_parts(payload, len as usize);
        Ctx::enter(ctx, |ctx| conjure::<F>()(ctx, &*sender.cast(), payload));
    }
}

/// Queues a message for another node, with no limit on the queue and no promise of delivery.
/// Returns false if there is no link.
pub fn send(ctx: &Ctx, node: &NodeId, payload: &[u8]) -> bool {
    let mut name = [0; size_of::<NodeId>() + 1];
    name[..node.len()].copy_from_slice(node);
    let len = payload.len().try_into().expect("messages are far smaller");
    // SAFETY: the context is live, the name is terminated, and the server copies the payload.
    let status = unsafe {
        api!(RedisModule_SendClusterMessage(
            ctx.raw,
            name.as_ptr().cast(),
            MESSAGE_TYPE,
            payload.as_ptr().cast(),
            len
        ))
    };
    status == OK
}

/// A search among the server's descriptors for its outgoing bus links.
///
/// Redis sets TCP_NODELAY on the links that it accepts, but not on those that it opens, and those
/// carry the modules' messages. Once a peer has answered a PING, its kernel delays the next ACK by
/// 40 ms, and Nagle's algorithm holds the next message back for as long. The module API gives no
/// access to a link, so the sockets are found by their peer's address.
#[derive(Default)]
pub struct LinkSweep {
    next: RawFd,
    found: usize,
}

impl LinkSweep {
    const DESCRIPTORS_PER_CALL: usize = 128;
    const LAST_DESCRIPTOR: RawFd = 1 << 16;

    /// Goes on with the search, which starts over when it has found a link to each of `buses`.
    pub fn disable_nagle(&mut self, _: &Ctx, buses: &[SocketAddr]) {
        for _ in 0..Self::DESCRIPTORS_PER_CALL {
            if self.found >= buses.len() || self.next > Self::LAST_DESCRIPTOR {
                *self = Self::default();
                return;
            }
            // SAFETY: the descriptor is never closed here, and asking for the peer of one that is
            // closed or is no socket only fails. Bus links close only under the server's lock.
            let socket = ManuallyDrop::new(unsafe { TcpStream::from_raw_fd(self.next) });
            if socket.peer_addr().is_ok_and(|peer| buses.contains(&peer)) {
                self.found += usize::from(socket.set_nodelay(true).is_ok());
            }
            self.next += 1;
        }
    }
}
