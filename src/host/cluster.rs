//! The cluster's slot map.
