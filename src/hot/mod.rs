//! HOT: hot-key detection and fan-out.
