//! The four MPIs that the sweep is measured beside.

use std::fs;
use std::path::{Path, PathBuf};

use lamellar::lamellae::launch::Job;

use crate::Outcome;
use crate::launch::{SCRATCH, is_crowded, output_of};

const OPEN_MPI_CROWDED: &str = "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1";
const OPEN_MPI_TCP: &str = "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo";

pub struct Peer {
    pub name: &'static str,
    /// The folder and the packages of a conda-forge environment, or `None` for Debian's Open MPI.
    conda: Option<(&'static str, &'static str)>,
    // The options of `mpirun`: always, then by network, then by whether each PE has a core.
    always: &'static str,
    shared_memory: &'static str,
    tcp: &'static str,
    roomy: &'static str,
    crowded: &'static str,
}

const OPEN_MPI_4: Peer = Peer {
    name: "Open MPI 4.1",
    conda: None,
    always: "--allow-run-as-root",
    shared_memory: "--mca pml ob1 --mca btl vader,self",
    tcp: OPEN_MPI_TCP,
    roomy: "",
    crowded: OPEN_MPI_CROWDED,
};

const OPEN_MPI_5: Peer = Peer {
    name: "Open MPI 5",
    conda: Some(("openmpi-5", "openmpi=5 ucx")),

    shared_memory: "--mca pml ob1 --mca btl sm,self",
    ..OPEN_MPI_4
};

pub const PEERS: [Peer; 4] = [
    OPEN_MPI_4,
    OPEN_MPI_5,
    Peer {
        name: "Open MPI 5 on UCX",
        shared_memory: "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
            -x UCX_TLS=sm,self",
        tcp: "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
            -x UCX_TLS=tcp,self -x UCX_NET_DEVICES=lo",
        ..OPEN_MPI_5
    },
    Peer {
        name: "MPICH 5",
        conda: Some(("mpich-5", "mpich>=5")),
        always: "",
        shared_memory: "",
        tcp: "-genv MPIR_CVAR_NOLOCAL 1 -genv UCX_TLS tcp,self",
        roomy: "-bind-to core",
        crowded: "",
    },
];

impl Peer {
    fn tool(&self, name: &str) -> PathBuf {
        match self.conda {
            Some((folder, _)) => Path::new(SCRATCH).join(folder).join("bin").join(name),
            None => format!("{name}.openmpi").into(),
        }
    }

    fn program(&self) -> PathBuf {
        Path::new(SCRATCH).join(format!("sweep-{}", self.conda.unwrap_or(("debian", "")).0))
    }

    /// Installs this MPI if it comes from conda-forge, and compiles the sweep with it.
    pub fn build(&self) -> Outcome<()> {
        if let Some((folder, packages)) = self.conda
            && !self.tool("mpicc").exists()
        {
            let install = Job::new("micromamba", 1)
                .args(["create", "-q", "-y", "-c", "conda-forge", "-p"])
                .args([Path::new(SCRATCH).join(folder)]);
            output_of("micromamba", install.args(packages.split(' ')))?;
        }
        let source = Path::new(SCRATCH).join("mpi_sweep.c");
        fs::write(&source, include_str!("mpi_sweep.c"))?;
        let mut compiler =
            Job::new(self.tool("mpicc"), 1).env("OMPI_CC", "cc").env("MPICH_CC", "cc");
        if let Some((folder, _)) = self.conda {
            compiler = compiler.args([format!("-Wl,-rpath,{SCRATCH}/{folder}/lib")]);
        }
        let compiler = compiler.args(["-O3", "-march=native", "-o"]).args([self.program(), source]);
        output_of(&format!("the `mpicc` of {}", self.name), compiler).map(drop)
    }

    pub fn job(&self, pes: usize, uses_tcp: bool, arguments: &str) -> Outcome<Job> {
        let network = if uses_tcp { self.tcp } else { self.shared_memory };
        let binding = if is_crowded(pes)? { self.crowded } else { self.roomy };
        let options = format!("-n {pes} {} {network} {binding}", self.always);
        // Open MPI 5 refuses the loopback interface unless there is no other.
        let only_loopback = ["-rn", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];
        let job = Job::new("unshare", 1).args(only_loopback).args([self.tool("mpirun")]);
        let job = job.args(options.split_whitespace());
        Ok(job.args([self.program()]).args(arguments.split(' ')))
    }
}
