//! Tests of the runtime as a user sees it: through `lamellar::`, the examples and `lamrun`.
//!
//! `LAMELLAR_BACKEND` picks the backend, and `--include-ignored` adds the slow tests and those on
//! real data. CI repeats each test on every backend, unless it is in `cluster`, `simulation` or a
//! module called `parsing`.

mod support;

mod actors;
mod arrays;
mod attachments;
mod barrier;
mod checkpoints;
mod closures;
mod cluster;
mod collectives;
mod containers;
mod detached;
mod embedding;
mod encoding;
mod everyday;
mod examples;
mod failures;
mod files;
mod gossip;
mod gossip_sgd;
mod graphs;
mod heat;
mod kmer_count;
mod layers;
mod leaving;
mod lifetimes;
mod maps;
mod messages;
mod panics;
mod progress;
mod quiescence;
mod regions;
mod registry;
mod resources;
mod settings;
mod shutdown;
mod simulation;
mod sizes;
mod sort_and_rank;
mod stalls;
mod survival;
mod tasks;
mod teams;
mod telemetry;
mod transfers;
mod unawaited;
mod visits;
