//! CBF: a counting Bloom filter.
