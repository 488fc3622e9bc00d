//! Averaging vectors over a graph of PEs, with no barrier.
//!
//! Each PE stores its vector in a [`Segment`], pushes it one-sidedly to a few neighbours, and
//! reduces whatever has reached it.
//!
//! ```
//! use lamellar::World;
//! use lamellar::gossip::{Graph, Mode, Reduction, Segment};
//!
//! #[lamellar::main]
//! async fn main(world: World) -> lamellar::Result<()> {
//!     let mut model = vec![world.my_pe() as f32; 1000];
//!     let reduction = Reduction::AverageWithOwn;
//!     let mut segment = Segment::new(&world, 1000, Graph::Halton, reduction, Mode::Acknowledged).await?;
//!     for _ in 0..50 {
//!         segment.store(0, &model, 1.0)?;
//!         segment.push().await?;
//!         segment.reduce(&mut model).await?;
//!     }
//!     assert!((model[0] - (world.num_pes() - 1) as f32 / 2.0).abs() < 1e-3);
//!     Ok(())
//! }
//! ```

mod edge;
mod graph;
mod joining;
mod reduction;
mod segment;

pub use graph::Graph;
pub use reduction::{Arrival, Float, Reduction};
pub use segment::{Reduced, Segment};

/// Who waits for whom. In no mode does a reduce see part of a push.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Nobody waits. A push replaces the edge's last one, if that has not been reduced.
    Asynchronous,
    /// A reduce waits for the next push of every in-neighbour that has not ended.
    ///
    /// Two pushes can queue on an edge. A third replaces the second, and then one later reduce goes
    /// without. So equal numbers of pushes and reduces never hang.
    Notify,
    /// As `Notify`, and a push waits until the edge's last one has been reduced.
    Acknowledged,
}
