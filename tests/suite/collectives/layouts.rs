//! Teams whose members are on several pretend hosts.

use std::sync::mpsc;
use std::{env, thread};

use lamellar::lamellae::Lamellae;
use lamellar::{Backend, Result, Team, World, WorldBuilder};

use crate::support::PATIENCE;

pub const PES_PER_HOST: usize = 3;

pub fn on_hosts() -> WorldBuilder {
    let builder = World::builder().pes_per_host(PES_PER_HOST);
    match env::var("LAMELLAR_BACKEND") {
        // It serves only one host.
        Ok(backend) if backend == "shmem" => builder.backend(Backend::Auto),
        _ => builder,
    }
}

/// Runs `main` on a thread for each of `transports`, and gives the results in any order.
pub fn run_on<T: Send + 'static>(
    transports: Vec<impl Lamellae>,
    main: impl FnOnce(World) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let (sender, results) = mpsc::channel();
    let pes = transports.len();
    for transport in transports {
        let (sender, main) = (sender.clone(), main.clone());
        thread::spawn(move || sender.send(main(on_hosts().lamellae(transport).build().unwrap())));
    }
    drop(sender);
    (0..pes).map(|_| results.recv_timeout(PATIENCE).expect("a PE panicked or hangs")).collect()
}

/// The same PEs, dealt out so that neighbours in rank are on different hosts.
pub async fn interleaved(world: &Team) -> Result<Team> {
    world.split(0, world.my_pe() % PES_PER_HOST).await
}

/// Runs `test` on the world, on its PEs interleaved, and on a team with runs of ranks on each host.
pub async fn in_each_layout(world: &Team, test: impl AsyncFn(&Team) -> Result<()>) -> Result<()> {
    let is_last_on_host = world.my_pe() % PES_PER_HOST == PES_PER_HOST - 1;
    test(world).await?;
    test(&interleaved(world).await?).await?;
    test(&world.split(0, (!is_last_on_host).into()).await?).await
}

/// Makes two tests of an `async fn(&Team)`: on worlds of `pes`, and on hosts of 3, 3 and 1.
macro_rules! also_on_hosts {
    (pes = $pes:tt, $test:ident) => {
        mod $test {
            use lamellar::{Result, World};

            use crate::collectives::layouts;

            #[lamellar::test(pes = $pes)]
            async fn on_the_world(world: World) -> Result<()> {
                super::$test(&world).await
            }

            #[lamellar::test(pes = 7, builder = layouts::on_hosts())]
            async fn on_hosts(world: World) -> Result<()> {
                layouts::in_each_layout(&world, super::$test).await
            }
        }
    };
}
pub(super) use also_on_hosts;
