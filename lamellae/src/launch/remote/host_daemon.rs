//! The daemon that runs the PEs of another host for the supervisor.

use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use rustix::process::{Signal, setpgid};
use rustix::stdio::{stdin, stdout};

use super::assignment::Assignment;
use super::flow::{self, Window};
use super::link::{FrameReceiver, FrameSender, HEARTBEAT};
use super::messages::{FromDaemon, GREETING, ToDaemon};
use crate::contract::{Context, Error, ErrorKind, Result};
use crate::control::name_signal;
use crate::launch::events::{EventQueue, LaunchEvent, Poller, Token};
use crate::launch::local_procs::{HostCommand, HostStatus, LocalProcs};
use crate::launch::output::{Forwarder, Output, Sinks, Writer};
use crate::launch::signals::{self, Received, Signals};
use crate::launch::{Role, processes};
use crate::sys::Sender;

/// Runs this host's part of a job, for the launcher at the other end of stdin and stdout. The PEs
/// are killed if stdin closes.
///
/// An [`Agent`](super::Agent) starts the program that calls this. As for
/// [`Job::run`](crate::launch::Job::run), the process must do nothing else.
///
/// # Errors
/// The system refused a thread. Any later failure is for the launcher to explain.
pub fn serve_host() -> Result<ExitCode> {
    // Leave the terminal's process group, so that signals arrive only once, over the link.
    let _ = setpgid(None, None);
    signals::ignore_group_signals(false);

    let (supervisor, sending) =
        FrameSender::open(stdout(), HEARTBEAT).cannot("answer the launcher")?;
    supervisor.send(GREETING.into());
    let outcome = serve(&supervisor);
    supervisor.send(match &outcome {
        Ok(()) => FromDaemon::Finished.encode(),
        Err(error) => FromDaemon::Failed(error.to_string()).encode(),
    });
    supervisor.close();
    let _ = sending.join();
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve(supervisor: &FrameSender) -> Result<()> {
    // No timeout, since the user may suspend the launcher for any time.
    let mut receiver = FrameReceiver::new(stdin(), Duration::MAX);
    let first = receiver.receive().ok().and_then(|body| Assignment::parse(&body));
    let Assignment { job, pes, directory, terminals, is_slurm_task } =
        first.ok_or_else(broken_link)?;
    env::set_current_dir(&directory).cannot(format_args!("enter {}", directory.display()))?;

    let set_up = "set up the launcher";
    let poller = Poller::new().cannot(set_up)?;
    let events = EventQueue::new(&poller).cannot(set_up)?;
    let signals = Signals::take_over(&poller).cannot(set_up)?;
    let mut procs = LocalProcs::new(&job, pes.clone(), Role::Standalone, &poller).cannot(set_up)?;

    let ((mut window, output_taken), sender) = (Window::new(), supervisor.clone());
    let sinks = Sinks::relaying(terminals, move |writer: &Writer, bytes: &[u8]| {
        sender.send(FromDaemon::Output(writer.clone(), bytes.to_vec()).encode());
        window.sent(bytes.len());
    });
    let mut forwarder = Forwarder::new(sinks, events.sender()).cannot(set_up)?;
    let (pe_input, input) = io::pipe().cannot(set_up)?;
    let status = procs.start(&job, pe_input.into(), &mut forwarder, &events)?;

    receiver.forward(0, Duration::MAX, events.sender()).cannot(set_up)?;
    let input = flow::receive_input(input, supervisor.clone()).cannot(set_up)?;
    let output = forwarder.start().cannot(set_up)?;
    let mut daemon = HostDaemon { supervisor, procs, input, output, output_taken, is_slurm_task };
    daemon.send_status(status);
    loop {
        for token in poller.wait(None).cannot("watch the PEs")? {
            daemon.on_ready(token)?;
        }
        for event in events.take_all() {
            match event {
                LaunchEvent::Exited { id } => daemon.on_ready(Token::Exit(id as u32))?,
                LaunchEvent::Frame { frame, .. } => {
                    let message = frame.ok().and_then(|body| ToDaemon::parse(&body, &pes));
                    daemon.execute(message.ok_or_else(broken_link)?);
                }
                LaunchEvent::OutputFailed(error) => return Err(error).cannot("forward output"),
                LaunchEvent::OutputFinished => {
                    daemon.output.join().cannot("forward output")?;
                    return Ok(());
                }
            }
        }
        // Last, since SIGCHLD does not say in which order children died.
        while let Some(received) = signals.receive() {
            daemon.take_signal(received)?;
        }
    }
}

fn broken_link() -> Error {
    Error::new(ErrorKind::PeerFailed, "the launch agent does not pass on its stdin unchanged")
}

struct HostDaemon<'a> {
    supervisor: &'a FrameSender,
    procs: LocalProcs<'a>,
    input: Sender<Vec<u8>>,
    output: Output,
    output_taken: Sender<usize>,
    is_slurm_task: bool,
}

impl HostDaemon<'_> {
    fn on_ready(&mut self, token: Token) -> Result<()> {
        let status = self.procs.on_ready(token).cannot("watch the PEs")?;
        self.send_status(status);
        Ok(())
    }

    fn execute(&mut self, message: ToDaemon) {
        match message {
            ToDaemon::Command(command) => {
                let status = self.procs.execute(&command);
                self.send_status(status);
            }
            ToDaemon::Input(bytes) => _ = self.input.send(bytes),
            ToDaemon::OutputTaken(count) => _ = self.output_taken.send(count),
            ToDaemon::Finish => {
                self.procs.shut_down();
                self.output.finish(String::new());
            }
        }
    }

    fn take_signal(&mut self, received: Received) -> Result<()> {
        match received {
            Received::Stop { signal: Signal::TERM, .. } if self.is_slurm_task => {
                self.send_status(Some(HostStatus::Terminated));
            }
            Received::Stop { signal, .. } => {
                let message = format!("lamrun was stopped by {}", name_signal(signal.as_raw()));
                return Err(Error::new(ErrorKind::PeerFailed, message));
            }
            Received::Warning(signal) => _ = self.procs.execute(&HostCommand::Signal(signal)),
            Received::ChildExited => {
                while let Some((pid, exit)) = processes::reap_any() {
                    let status = self.procs.mark_reaped(pid, exit);
                    self.send_status(status);
                }
            }
        }
        Ok(())
    }

    fn send_status(&self, status: Option<HostStatus>) {
        if let Some(status) = status {
            self.supervisor.send(FromDaemon::Status(status).encode());
        }
    }
}
