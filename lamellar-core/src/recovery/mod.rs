//! Continuing, or shutting down, after PEs have failed.

pub(crate) mod final_quiesce;
pub(crate) mod membership;
pub(crate) mod service;
mod shrink;
