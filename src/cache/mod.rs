//! CACHE: single-flight loading.
