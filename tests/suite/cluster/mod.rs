mod launchers;
mod own_network;
mod rendezvous;
mod slurm;
