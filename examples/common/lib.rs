//! What several examples share: how they end, and the formats that they read.

pub mod fields;
pub mod graph;
pub mod program;
pub mod text;
