//! Commands that the module sends: to its own server, and to replicas and the AOF.

use std::ffi::CStr;
use std::io;
use std::marker::PhantomData;

use redis_module::raw;
use smallvec::SmallVec;

use super::{Ctx, Error, OK, OwnedStr, Result, Str, key};

/// One argument of such a command.
#[derive(Clone, Copy)]
pub enum Word<'a> {
    /// Shared with the server, not copied.
    Str(Str<'a>),
    Bytes(&'a [u8]),
    Int(i64),
}

/// Lends the words to `send` as server strings.
pub(super) fn with_vector<T>(
    words: &[Word<'_>],
    send: impl FnOnce(&[*mut raw::RedisModuleString]) -> T,
) -> T {
    let mut made = SmallVec::<[OwnedStr; 8]>::new();
    let mut vector = SmallVec::<[*mut raw::RedisModuleString; 8]>::new();
    for word in words {
        let string = match *word {
            Word::Str(string) => {
                vector.push(string.raw());
                continue;
            }
            Word::Bytes(bytes) => OwnedStr::copy_of(bytes),
            Word::Int(value) => OwnedStr::of_integer(value),
        };
        vector.push(string.as_str().raw());
        made.push(string);
    }
    send(&vector)
}

#[derive(Clone, Copy)]
pub enum Mode {
    /// For reads: nothing reaches replicas or the AOF.
    Local,
    /// The command's effects reach replicas and the AOF.
    Replicated,
    /// As `Local`, but fails with `StorageFull` if the running command's caller would get `-OOM`.
    UnlessFull,
    /// As `Local`, but replies with an error if the server is refusing its clients' writes. (Asked to
    /// fail instead, Valkey 9.1 crashes.)
    AsClient,
}

/// The reply to a called command, in RESP2.
pub struct Reply<'c>(*mut raw::RedisModuleCallReply, PhantomData<&'c Ctx>);

impl Ctx {
    /// Sends a result to replicas and the AOF, in the selected database.
    #[inline(always)]
    pub fn replicate(&self, command: &CStr, words: &[Str<'_>]) {
        let (ctx, name) = (self.raw, command.as_ptr());
        let word = |at: usize| words.get(at).map(|word| word.raw()).unwrap_or_default();
        // SAFETY: the context is live, and the arguments match the format; spare ones are ignored.
        // `Str` is a transparent pointer.
        let status = unsafe {
            // A letter for each word saves the reallocation that `v` costs.
            match [c"", c"s", c"ss", c"sss", c"ssss"].get(words.len()) {
                Some(format) => api!(RedisModule_Replicate(
                    ctx,
                    name,
                    format.as_ptr(),
                    word(0),
                    word(1),
                    word(2),
                    word(3)
                )),
                None => api!(RedisModule_Replicate(
                    ctx,
                    name,
                    c"v".as_ptr(),
                    words.as_ptr(),
                    words.len()
                )),
            }
        };
        assert!(status == OK, "cannot replicate {command:?}");
    }

    /// Sends the running command as it came. Only for one that reads no clock and draws nothing.
    #[inline]
    pub fn replicate_verbatim(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplicateVerbatim(self.raw)) };
    }

    /// Runs a command. An error means that the server would not run it, as for another node's key.
    pub fn call(&self, mode: Mode, command: &CStr, words: &[Word<'_>]) -> io::Result<Reply<'_>> {
        key::assert_none_open();
        let format = match mode {
            Mode::Local => c"v",
            Mode::Replicated => c"!v",
            Mode::UnlessFull => c"Mv",
            Mode::AsClient => c"SEv",
        };
        with_vector(words, |vector| {
            // SAFETY: the context is live, the arguments match the format, and no value is borrowed.
            let reply = unsafe {
                api!(RedisModule_Call(
                    self.raw,
                    command.as_ptr(),
                    format.as_ptr(),
                    vector.as_ptr(),
                    vector.len()
                ))
            };
            if reply.is_null() {
                return Err(io::Error::last_os_error());
            }
            Ok(Reply(reply, PhantomData))
        })
    }

    /// Refuses a server on which `rename-command` has taken away what the module calls or replicates.
    pub(super) fn require_commands(&self) -> Result {
        // With no arguments each is refused, either as unknown or for its arity.
        let unknown = |command: &&CStr| {
            (self.call(Mode::Local, command, &[]))
                .is_err_and(|refusal| refusal.kind() == io::ErrorKind::NotFound)
        };
        match [
            c"SET",
            c"DEL",
            c"PEXPIREAT",
            c"EXISTS",
            c"SETRANGE",
            c"TOUCH",
        ]
        .into_iter()
        .find(unknown)
        {
            Some(command) => Err(Error::new(format_args!(
                "cacheguard needs the command {command:?}, which has been renamed"
            ))),
            None => Ok(()),
        }
    }

    /// Whether SET would be refused now. Being over the limit does not say so, since eviction may
    /// only have paused; so the server is asked, with a write of no bytes to a key that it serves.
    #[inline]
    pub fn memory_is_full(&self, key: Str<'_>) -> bool {
        self.over_memory_limit()
            && (self.write_nothing(Mode::UnlessFull, key))
                .is_err_and(|refusal| refusal.kind() == io::ErrorKind::StorageFull)
    }

    /// Whether this node serves the key and takes writes: `min-replicas-to-write` is met, and the disk
    /// is not failing.
    pub fn accepts_writes(&self, key: Str<'_>) -> bool {
        // A key that is no string gives its own error, after the server has let the write through.
        self.write_nothing(Mode::AsClient, key).is_ok_and(|reply| {
            reply
                .bytes()
                .is_none_or(|error| error.starts_with(b"WRONGTYPE"))
        })
    }

    fn write_nothing(&self, mode: Mode, key: Str<'_>) -> io::Result<Reply<'_>> {
        self.call(
            mode,
            c"SETRANGE",
            &[Word::Str(key), Word::Int(0), Word::Bytes(b"")],
        )
    }

    /// Whether this node serves the key now. Opening a key does not check, so a timer task asks
    /// first, behind the gate.
    pub fn serves(&self, key: Str<'_>) -> bool {
        !self.in_cluster() || self.call(Mode::Local, c"EXISTS", &[Word::Str(key)]).is_ok()
    }
}

impl Reply<'_> {
    fn is(&self, kind: isize) -> bool {
        // SAFETY: the reply lives until `drop`.
        unsafe { api!(RedisModule_CallReplyType(self.0)) as isize == kind }
    }

    pub fn is_error(&self) -> bool {
        self.is(raw::REDISMODULE_REPLY_ERROR)
    }

    /// The bytes of a string, or the text of an error.
    pub fn bytes(&self) -> Option<&[u8]> {
        let mut len = 0;
        // SAFETY: the reply lives until `drop`, and both kinds have bytes.
        (self.is(raw::REDISMODULE_REPLY_STRING) || self.is_error()).then(|| unsafe {
            let start = api!(RedisModule_CallReplyStringPtr(self.0, &mut len));
            std::slice::from_raw_parts(start.cast(), len)
        })
    }
}

impl Drop for Reply<'_> {
    fn drop(&mut self) {
        // SAFETY: the reply is ours.
        unsafe { api!(RedisModule_FreeCallReply(self.0)) }
    }
}
