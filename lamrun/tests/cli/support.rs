//! Running jobs under a time limit, and using this test binary as a PE.

use std::ffi::OsString;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use lamellae::bootstrap::{Bootstrap, detect};
use lamellae::launch::{Captured, Job};
use rustix::process::{Pid, Signal, kill_process};

/// For anything that should happen at once.
pub const LIMIT: Duration = Duration::from_secs(60);
pub const LAMRUN: &str = env!("CARGO_BIN_EXE_lamrun");

/// Says that a test is left out for want of `what`, or fails if `LAMELLAR_TEST_SKIP_NOTHING` is set.
pub fn skip(what: &str) {
    assert!(std::env::var_os("LAMELLAR_TEST_SKIP_NOTHING").is_none(), "this test needs {what}");
    // Not `eprintln`, which the harness captures.
    let _ = writeln!(std::io::stderr(), "skipped a test that needs {what}");
}

/// A command with piped streams, and none of the settings or ignored signals of the test run.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"LAMELLAR_") {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // SAFETY: `signal` may be called between fork and exec, and installs no handler here.
    unsafe {
        command.pre_exec(|| {
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGUSR1, libc::SIGUSR2]
            {
                libc::signal(signal, libc::SIG_DFL);
            }
            Ok(())
        })
    };
    command
}

/// `lamrun` with `options`, which are split at spaces.
pub fn lamrun(options: &str) -> Command {
    let mut command = command(LAMRUN);
    command.args(options.split_whitespace());
    command
}

/// `lamrun` with shells as PEs. `script` finds its rank in `$pe`.
pub fn shells(options: &str, script: &str) -> Command {
    let mut command = lamrun(options);
    command.args(["sh", "-c", &format!("pe=$LAMELLAR_MY_PE; {script}")]);
    command
}

/// A shell that runs `script`, in which `$0` is `lamrun`.
pub fn in_shell(script: &str) -> Command {
    let mut command = command("sh");
    command.args(["-c", script, LAMRUN]);
    command
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if it was killed.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn assert_ended(&self, code: i32, stderr: &str) {
        assert_eq!((self.code, &*self.stderr), (Some(code), stderr));
    }

    /// The lines of a successful job, in an order that does not depend on timing.
    #[track_caller]
    pub fn sorted_lines(&self) -> Vec<&str> {
        self.assert_ended(0, "");
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

pub fn run(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

/// A process that is killed if the test fails.
pub struct Running {
    child: Child,
    pub stdout: Collector,
    pub stderr: Collector,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let stdout = Collector::new(child.stdout.take());
        let stderr = Collector::new(child.stderr.take());
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn input(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        eventually("the launcher exits", || self.child.try_wait().unwrap().is_some());
        let code = self.child.wait().unwrap().code();
        Finished { code, stdout: self.stdout.all(), stderr: self.stderr.all() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads a stream in the background.
pub struct Collector {
    chunks: Receiver<Vec<u8>>,
    seen: Vec<u8>,
}

impl Collector {
    pub fn new(stream: Option<impl Read + Send + 'static>) -> Self {
        let (sender, chunks) = channel();
        if let Some(mut stream) = stream {
            thread::spawn(move || {
                let mut buffer = [0; 1 << 16];
                while let Ok(count @ 1..) = stream.read(&mut buffer)
                    && sender.send(buffer[..count].to_vec()).is_ok()
                {}
            });
        }
        Self { chunks, seen: Vec::new() }
    }

    /// Waits until `text` has appeared `count` times, and returns everything so far.
    #[track_caller]
    pub fn wait_for(&mut self, count: usize, text: &str) -> String {
        while self.text().matches(text).count() < count {
            assert!(self.more(), "ended without {count} of {text:?}: {:?}", self.text());
        }
        self.text()
    }

    #[track_caller]
    pub fn all(&mut self) -> String {
        while self.more() {}
        self.text()
    }

    #[track_caller]
    fn more(&mut self) -> bool {
        match self.chunks.recv_timeout(LIMIT) {
            Ok(chunk) => self.seen.extend(chunk),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => panic!("no more output after {:?}", self.text()),
        }
        true
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.seen).into_owned()
    }
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LIMIT, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// The process ids in lines of the form `pid 123`.
pub fn pids(output: &str) -> Vec<Pid> {
    let numbers = output.lines().filter_map(|line| Some(line.split_once("pid ")?.1.trim()));
    numbers.map(|number| Pid::from_raw(number.parse().unwrap()).unwrap()).collect()
}

/// A zombie counts as dead: not every container's first process reaps them.
pub fn is_alive(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid()))
        .is_ok_and(|status| !status.contains("State:\tZ"))
}

/// Whether this process is a PE that [`this_test`] started.
pub fn in_pe() -> bool {
    std::env::args().any(|argument| argument == PE_MARKER)
}

const PE_MARKER: &str = "--skip=this process is a PE";

/// In a PE, runs `body` and exits with the code that it returns. Elsewhere does nothing.
pub fn as_pe(body: impl FnOnce(&dyn Bootstrap) -> i32) {
    if in_pe() {
        std::process::exit(body(detect(&Default::default()).unwrap().unwrap()));
    }
}

/// The command line that runs the calling test again, and no other.
pub fn this_test() -> Vec<OsString> {
    let test = thread::current().name().unwrap().to_owned();
    let arguments = [&*test, "--exact", "--nocapture", "--quiet", PE_MARKER].map(OsString::from);
    [std::env::current_exe().unwrap().into()].into_iter().chain(arguments).collect()
}

/// Runs shells as PEs. In `script`, `$pe` is the rank and `"$@"` runs the calling test.
pub fn capture(num_pes: usize, script: &str) -> Captured {
    let job = Job::new("sh", num_pes).args(["-c", &format!("pe=$LAMELLAR_MY_PE; {script}"), "sh"]);
    job.args(this_test()).timeout(LIMIT).capture().unwrap()
}

/// Runs the calling test as `num_pes` PEs.
pub fn capture_this_test(num_pes: usize) -> Captured {
    capture(num_pes, r#"exec "$@""#)
}

#[track_caller]
pub fn assert_captured(job: &Captured, code: u8, stderr: &str) {
    assert_eq!((job.code, &*job.stderr), (code, stderr));
}
