//! Jobs across hosts and under other launchers. None depends on `LAMELLAR_BACKEND`.

mod hosts;
mod launchers;
mod own_network;
mod rendezvous;
mod slurm;
