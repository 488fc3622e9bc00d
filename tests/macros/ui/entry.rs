#[lamellar::main]
fn main(world: lamellar::World) {}

#[lamellar::test]
async fn no_world() {}

#[lamellar::test]
async fn generic<T>(world: lamellar::World) {}

#[lamellar::test(ranks = 2)]
async fn unknown_argument(world: lamellar::World) {}

#[lamellar::test(pes = 2, pes = 3)]
async fn repeated_argument(world: lamellar::World) {}

#[lamellar::test(pes = [1, 0])]
async fn no_pes(world: lamellar::World) {}

#[lamellar::test(pes = [])]
async fn no_jobs(world: lamellar::World) {}
