//! LOCK: locks, shared locks and semaphores.
