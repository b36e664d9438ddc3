//! The server as the command families need it.
