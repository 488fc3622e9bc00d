//! Jobs across hosts and under other launchers. None depends on `LAMELLAR_BACKEND`.

mod batch_jobs;
mod hosts;
mod launchers;
mod mpi;
mod own_network;
mod rendezvous;
mod slurm;
