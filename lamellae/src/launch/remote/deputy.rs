//! The launcher's stand-in on another host.

use std::process::ExitCode;
use std::time::Duration;
use std::{env, io};

use rustix::process::setpgid;
use rustix::stdio::{stdin, stdout};

use super::assignment::Assignment;
use super::flow::{self, Window};
use super::link::{Inbox, Outbox, PULSE};
use super::messages::{FromDeputy, GREETING, ToDeputy};
use crate::channel::Sender;
use crate::error::Context;
use crate::launch::crew::{Crew, Report};
use crate::launch::events::{Mailbox, Notice, Poller, Token};
use crate::launch::output::{Output, Pump, Sinks, Writer};
use crate::launch::signals::{self, Received, Signals};
use crate::launch::wording::name_signal;
use crate::launch::{Role, processes};
use crate::{Error, ErrorKind, Result};

/// Runs this host's part of a job, for the launcher at the other end of stdin and stdout. The PEs
/// are killed if stdin closes.
///
/// An [`Agent`](super::Agent) starts the program that calls this. As for
/// [`Job::run`](crate::launch::Job::run), the process must do nothing else.
///
/// # Errors
/// The system refused a thread. Any later failure is for the launcher to explain.
pub fn serve_host() -> Result<ExitCode> {
    // Some agents leave us on the launcher's terminal, but signals must come once, by the link.
    let _ = setpgid(None, None);
    signals::ignore_terminal(false);

    let (supervisor, sending) = Outbox::open(stdout(), PULSE).cannot("answer the launcher")?;
    supervisor.send(GREETING.into());
    let outcome = serve(&supervisor);
    supervisor.send(match &outcome {
        Ok(()) => FromDeputy::Finished.encode(),
        Err(error) => FromDeputy::Failed(error.to_string()).encode(),
    });
    supervisor.close();
    let _ = sending.join();
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn serve(supervisor: &Outbox) -> Result<()> {
    // There is no limit, since the launcher may be stopped for as long as its user likes.
    let mut inbox = Inbox::new(stdin(), Duration::MAX);
    let first = inbox.receive().ok().and_then(|body| Assignment::parse(&body));
    let Assignment { job, pes, directory, terminals } = first.ok_or_else(broken_link)?;
    env::set_current_dir(&directory).cannot(format_args!("enter {}", directory.display()))?;

    let set_up = "set up the launcher";
    let (poller, mailbox) = (Poller::new().cannot(set_up)?, Mailbox::new().cannot(set_up)?);
    let signals = Signals::take_over().cannot(set_up)?;
    poller.add(&mailbox, Token::Mailbox).cannot(set_up)?;
    poller.add(&signals, Token::Signals).cannot(set_up)?;
    let mut crew = Crew::new(&job, pes.clone(), Role::Owner, &poller).cannot(set_up)?;

    let ((mut window, output_taken), outbox) = (Window::new(), supervisor.clone());
    let sinks = Sinks::relaying(terminals, move |writer: &Writer, bytes: &[u8]| {
        outbox.send(FromDeputy::Output(writer.clone(), bytes.to_vec()).encode());
        window.sent(bytes.len());
    });
    let mut pump = Pump::new(sinks, mailbox.address()).cannot(set_up)?;
    let (pe_input, input) = io::pipe().cannot(set_up)?;
    let report = crew.start(&job, pe_input.into(), &mut pump, &mailbox)?;

    inbox.forward(0, Duration::MAX, mailbox.address()).cannot(set_up)?;
    let input = flow::receive_input(input, supervisor.clone()).cannot(set_up)?;
    let output = pump.start().cannot(set_up)?;
    let mut deputy = Deputy { supervisor, crew, input, output, output_taken };
    deputy.pass_on(report);
    loop {
        let ready = poller.wait(None).cannot("watch the PEs")?;
        for &token in &ready {
            deputy.attend(token)?;
        }
        for notice in mailbox.take_all() {
            match notice {
                Notice::Exited { id } => deputy.attend(Token::Exit(id as u32))?,
                Notice::Heard { frame, .. } => {
                    let message = frame.ok().and_then(|body| ToDeputy::parse(&body, &pes));
                    deputy.obey(message.ok_or_else(broken_link)?);
                }
                Notice::OutputFailed(error) => return Err(error).cannot("forward output"),
                Notice::OutputFinished => {
                    return deputy.output.join().map(drop).cannot("forward output");
                }
            }
        }
        // Last, since SIGCHLD does not say in which order children died.
        while let Some(received) = signals.receive() {
            deputy.take_signal(received)?;
        }
    }
}

fn broken_link() -> Error {
    Error::new(ErrorKind::PeerFailed, "the launch agent does not pass on its stdin unchanged")
}

struct Deputy<'a> {
    supervisor: &'a Outbox,
    crew: Crew<'a>,
    input: Sender<Vec<u8>>,
    output: Output,
    output_taken: Sender<usize>,
}

impl Deputy<'_> {
    fn attend(&mut self, token: Token) -> Result<()> {
        let report = self.crew.attend(token).cannot("watch the PEs")?;
        self.pass_on(report);
        Ok(())
    }

    fn obey(&mut self, message: ToDeputy) {
        match message {
            ToDeputy::Order(order) => {
                let report = self.crew.obey(&order);
                self.pass_on(report);
            }
            ToDeputy::Input(bytes) => _ = self.input.send(bytes),
            ToDeputy::OutputTaken(count) => _ = self.output_taken.send(count),
            ToDeputy::Finish => {
                self.crew.disband();
                self.output.finish(String::new());
            }
        }
    }

    fn take_signal(&mut self, received: Received) -> Result<()> {
        if let Received::Stop { signal, .. } = received {
            let message = format!("lamrun was stopped by {}", name_signal(signal.as_raw()));
            return Err(Error::new(ErrorKind::PeerFailed, message));
        }
        while let Some((pid, exit)) = processes::reap_any() {
            let report = self.crew.bury(pid, exit);
            self.pass_on(report);
        }
        Ok(())
    }

    fn pass_on(&self, report: Option<Report>) {
        if let Some(report) = report {
            self.supervisor.send(FromDeputy::Report(report).encode());
        }
    }
}
