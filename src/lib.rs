//! A distributed runtime.
