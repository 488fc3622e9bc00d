//! Runs the workspace's programs as whole jobs, each under a time limit.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tempfile::{NamedTempFile, TempDir};

use super::{programs, setting_or};

/// The program in `tests/scenarios`.
pub const SCENARIOS: &str = "scenarios";

fn time_limit() -> Duration {
    Duration::from_secs(setting_or("LAMELLAR_TEST_JOB_SECONDS", 240))
}

/// A job that has not started yet.
pub struct Job(Command);

impl Job {
    /// The path of an example.
    pub fn program(name: &str) -> PathBuf {
        programs::example(name)
    }

    /// An example that starts its own PEs, on the backend under test.
    pub fn example(name: &str, pes: usize) -> Self {
        let job = Self::new(&Self::program(name)).env("LAMELLAR_PES", &pes.to_string());
        match env::var("LAMELLAR_TEST_EMULATOR") {
            Ok(emulator) => job.under(&[&emulator]),
            Err(_) => job,
        }
    }

    pub fn scenario(name: &str, pes: usize) -> Self {
        Self::example(SCENARIOS, pes).arg(name)
    }

    /// `lamrun -n PES`, to be followed by a program.
    pub fn lamrun(pes: usize) -> Self {
        Self::new(&programs::lamrun()).arg("-n").arg(pes.to_string()).in_processes()
    }

    pub fn new(program: &Path) -> Self {
        let mut command = Command::new(program);
        // A slow machine must not add a stall report to a job's output, and a hang should have one.
        command.env("LAMELLAR_STALL_SECONDS", (time_limit().as_secs() * 3 / 4).to_string());
        command.env_remove("LAMELLAR_PES").stdin(Stdio::null());
        Self(command)
    }

    /// Gives each PE a process under our own launcher, even if the backend under test would not.
    pub fn in_processes(self) -> Self {
        // `shmem` refuses pretend hosts.
        let other = if env::var_os("LAMELLAR_PES_PER_HOST").is_some() { "auto" } else { "shmem" };
        match env::var("LAMELLAR_BACKEND") {
            Ok(backend) if backend == "local" || backend == "mpi" => {
                self.env("LAMELLAR_BACKEND", other)
            }
            _ => self,
        }
    }

    /// Has `wrapper` start the job, whose command line follows the wrapper's own.
    pub fn under(self, wrapper: &[&str]) -> Self {
        let mut job = Self::new(Path::new(wrapper[0]));
        job.0.args(&wrapper[1..]).arg(self.0.get_program()).args(self.0.get_args());
        job.0.envs(self.0.get_envs().filter_map(|(name, value)| Some((name, value?))));
        job
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn stdin(mut self, input: impl Into<Stdio>) -> Self {
        self.0.stdin(input);
        self
    }

    pub fn start(mut self) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let scratch = TempDir::new().unwrap();
        self.0.stdout(stdout.as_file().try_clone().unwrap());
        self.0.stderr(stderr.as_file().try_clone().unwrap());
        self.0.env("TMPDIR", scratch.path()).env("XDG_RUNTIME_DIR", scratch.path());
        Running { child: self.0.spawn().unwrap(), start: Instant::now(), stdout, stderr, scratch }
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        self.start().finish()
    }
}

/// A job that is killed if it is dropped.
pub struct Running {
    child: Child,
    start: Instant,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    scratch: TempDir,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout_so_far(&self) -> String {
        text_of(&self.stdout)
    }

    pub fn stderr_so_far(&self) -> String {
        text_of(&self.stderr)
    }

    /// Sends SIGKILL to the process that was started, and to no other.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
    }

    /// Waits for the end, and checks that the job left no temporary file.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let status = loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                break status;
            }
            assert!(
                self.start.elapsed() < time_limit(),
                "the job hangs:\n{}",
                text_of(&self.stderr)
            );
            thread::sleep(Duration::from_millis(2));
        };
        let left_behind: Vec<_> = fs::read_dir(&self.scratch).unwrap().collect();
        assert!(left_behind.is_empty(), "{left_behind:?}");
        let (stdout, stderr) = (text_of(&self.stdout), text_of(&self.stderr));
        Outcome { status, stdout, stderr, elapsed: self.start.elapsed() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Neither does anything to a job that has finished.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

/// How a job ended.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

impl Outcome {
    /// Checks for exit code 0 and nothing on stderr, and returns stdout.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert!(self.status.success() && self.stderr.is_empty(), "{self:#?}");
        self.stdout
    }

    /// Checks for a failure with each of `words` on stderr.
    #[track_caller]
    pub fn expect_failure(self, words: &[&str]) -> Self {
        assert!(!self.status.success(), "{self:#?}");
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in {self:#?}");
        }
        self
    }
}
