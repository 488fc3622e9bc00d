//! What several examples share: their command lines, and the files that they read.

pub mod command_line;
pub mod fields;
pub mod graph;
pub mod input;
pub mod lines;
pub mod program;
pub mod text;
