//! Large allocations.
