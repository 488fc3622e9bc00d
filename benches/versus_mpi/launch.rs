//! Starting one measurement, ours or Open MPI's.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lamellar::lamellae::launch::Job;

use crate::Outcome;
use crate::rows::{EMPTY, Row};

/// Tells a process of this program that it is a PE, and of which case.
pub const CASE_VARIABLE: &str = "LAMELLAR_BENCH_CASE";

pub const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

const OPEN_MPI: &str = "--allow-run-as-root --mca oob_tcp_if_include lo";
const ON_TCP: &str = "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo --mca osc pt2pt";

/// Runs `job` under a time limit, and returns its output.
pub fn output_of(what: &str, job: Job) -> Outcome<String> {
    let ended = job.timeout(Duration::from_secs(600)).capture()?;
    match ended.code {
        0 => Ok(ended.stdout),
        code => Err(format!("{what} ended with code {code}\n{}", ended.stderr).into()),
    }
}

fn measure(case: &str, job: Job) -> Outcome<f64> {
    let start = Instant::now();
    let output = output_of(case, job)?;
    if case == EMPTY {
        return Ok(start.elapsed().as_secs_f64() * 1e3);
    }
    figure_in(case, &output)
}

pub fn figure_in(case: &str, output: &str) -> Outcome<f64> {
    let figure = output.split_whitespace().nth(1).and_then(|word| word.parse().ok());
    Ok(figure.ok_or_else(|| format!("{case} printed no figure: {output:?}"))?)
}

/// Starts the program that is given as its argument, which starts its own PEs with default settings.
pub fn with_pes(pes: usize, network: Option<&str>) -> Job {
    let cleared = ["LAMELLAR_LAUNCHER", "LAMELLAR_MY_PE", "LAMELLAR_NUM_PES"]
        .map(|name| format!("--unset={name}"));
    let settings =
        [format!("LAMELLAR_PES={pes}"), format!("LAMELLAR_BACKEND={}", network.unwrap_or("auto"))];
    let mpiexec = format!("LAMELLAR_MPIEXEC=mpirun.openmpi {OPEN_MPI} {ON_TCP}");
    let over_mpi =
        ["LAMELLAR_PES_PER_HOST=1".into(), mpiexec].into_iter().filter(|_| network == Some("mpi"));
    Job::new("env", 1).args(cleared).args(settings).args(over_mpi)
}

/// Starts this program as the PEs of `case`.
pub fn own_job(case: &str, pes: usize, network: Option<&str>) -> Outcome<Job> {
    let job = with_pes(pes, network).args([format!("{CASE_VARIABLE}={case}")]);
    Ok(job.args([std::env::current_exe()?]))
}

pub fn ours(&Row { case, pes, network, .. }: &Row) -> Outcome<f64> {
    measure(case, own_job(case, pes, network)?)
}

pub fn is_crowded(pes: usize) -> Outcome<bool> {
    Ok(pes > std::thread::available_parallelism()?.get())
}

pub struct Mpi {
    peer: PathBuf,
    empty: PathBuf,
}

impl Mpi {
    pub fn build() -> Outcome<Self> {
        let compile = |name: &str, text: &str| -> Outcome<PathBuf> {
            let program = Path::new(SCRATCH).join(name);
            let source = program.with_extension("c");
            fs::write(&source, text)?;
            let compiler = Job::new("mpicc.openmpi", 1)
                .args(["-O3", "-march=native", "-o"])
                .args([&program, &source]);
            output_of("mpicc.openmpi (Debian's libopenmpi-dev)", compiler).map(|_| program)
        };
        let empty = "#include <mpi.h>\nint main(void) { MPI_Init(0, 0); return MPI_Finalize(); }\n";
        Ok(Self {
            peer: compile("mpi_peer", include_str!("mpi_peer.c"))?,
            empty: compile("mpi_empty", empty)?,
        })
    }

    pub fn run(&self, case: &str, &Row { pes, network, .. }: &Row) -> Outcome<f64> {
        let mut options = format!("{OPEN_MPI} -n {pes} ");
        options += match network {
            None => "--mca pml ob1 --mca btl vader,self --mca osc sm",
            Some(_) => ON_TCP,
        };
        if is_crowded(pes)? {
            options += " --oversubscribe --bind-to none --mca mpi_yield_when_idle 1";
        }
        let program = if case == EMPTY { &self.empty } else { &self.peer };
        measure(
            case,
            Job::new("mpirun.openmpi", 1).args(options.split(' ')).args([program]).args([case]),
        )
    }
}
