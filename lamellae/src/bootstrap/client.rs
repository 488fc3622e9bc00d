//! A PE's connection to `lamrun`.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Signal, getpid, kill_process};

use super::timed::Timed;
use super::variables::Variables;
use crate::contract::{Bootstrap, Context, Error, Result};
use crate::control::{
    LAUNCHER_VARIABLE, MAX_PAYLOAD, MY_PE_VARIABLE, NUM_PES_VARIABLE, Reply, Request, check_payload,
};
use crate::sys::newer_std::truncated;
use crate::sys::{CloseOnFork, Receiver, Sender, channel, helper_thread, unix_socket};

/// How long a failing PE waits for a launcher that does not answer, such as a stopped one.
const ANNOUNCE_LIMIT: Duration = Duration::from_secs(5);
/// The launcher closes the oldest connection that has no rank, so a flood can evict a PE's.
const CLAIM_ATTEMPTS: usize = 10;

pub(super) struct Client {
    my_pe: usize,
    num_pes: usize,
    /// Locked for writing only: the listening thread is the one reader.
    stream: Mutex<Arc<CloseOnFork<UnixStream>>>,
    gathered: Mutex<Receiver<Result<Vec<Vec<u8>>>>>,
    /// Separate from `gathered`, so that one thread can announce while another gathers.
    acks: Mutex<Receiver<()>>,
}

impl Client {
    pub(super) fn connect(variables: &Variables) -> Result<Self> {
        let number = |name| {
            let value = variables.text(name).unwrap_or_default();
            let problem = format!("{LAUNCHER_VARIABLE} is set, so {name} must be a number");
            value.parse().map_err(|_| Error::config(format!("{problem}, not {value:?}")))
        };
        let (my_pe, num_pes) = (number(MY_PE_VARIABLE)?, number(NUM_PES_VARIABLE)?);
        let socket = variables.text(LAUNCHER_VARIABLE).unwrap_or_default();
        let stream = Arc::new(claim(socket, my_pe, num_pes)?);
        let (gathered_sender, gathered) = channel();
        let (ack_sender, acks) = channel();
        let reader = Arc::clone(&stream);
        let listen = move || listen(&reader, num_pes, &gathered_sender, &ack_sender);
        helper_thread::spawn("lamellar-launcher", listen)
            .cannot("start the thread that watches the launcher")?;
        let (stream, gathered, acks) = (Mutex::new(stream), Mutex::new(gathered), Mutex::new(acks));
        Ok(Self { my_pe, num_pes, stream, gathered, acks })
    }

    fn request(&self, request: &Request) -> io::Result<()> {
        write_request(&self.stream.lock(), request)
    }
}

impl Bootstrap for Client {
    fn my_pe(&self) -> usize {
        self.my_pe
    }

    fn num_pes(&self) -> usize {
        self.num_pes
    }

    fn all_gather(&self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        check_payload(mine)?;
        let gathered = self.gathered.lock();
        // The launcher enforces the limit, since it knows which PEs are missing.
        self.request(&Request::Gather { mine: mine.to_vec(), limit })
            .cannot("write to the launcher")?;
        gathered.recv().map_err(io::Error::other).cannot("hear from the launcher")?
    }

    fn announce_failure(&self, reason: &str) {
        let reason = truncated(reason, MAX_PAYLOAD).to_owned();
        let acks = self.acks.lock();
        // Sockets are not ordered against each other, so only the ack shows that ours came first.
        if self.request(&Request::Announce { reason }).is_ok() {
            let _ = acks.recv_timeout(ANNOUNCE_LIMIT);
        }
    }
}

fn claim(socket: &str, pe: usize, num_pes: usize) -> Result<CloseOnFork<UnixStream>> {
    let mut attempts = 1;
    loop {
        let stream = unix_socket::connect(socket)
            .cannot(format_args!("reach the launcher that {LAUNCHER_VARIABLE} names"))?;
        let request = Request::Claim { pe, num_pes };
        match write_request(&stream, &request).and_then(|()| read_reply(&stream, num_pes)) {
            Ok(Reply::Failed(refusal)) => return Err(refusal),
            Ok(_) => return Ok(stream),
            Err(_) if attempts < CLAIM_ATTEMPTS => attempts += 1,
            Err(error) => {
                return Err(error).cannot(format_args!("claim PE {pe} from the launcher"));
            }
        }
    }
}

/// Hands on the launcher's replies, and ends this process when the launcher has gone: the
/// parent-death signal does not reach through a wrapper such as `sh -c`.
fn listen(
    stream: &UnixStream,
    num_pes: usize,
    gathered: &Sender<Result<Vec<Vec<u8>>>>,
    acks: &Sender<()>,
) {
    while let Ok(reply) = read_reply(stream, num_pes) {
        match reply {
            Reply::Ack => _ = acks.send(()),
            Reply::Gathered(parts) => _ = gathered.send(Ok(parts)),
            Reply::Failed(error) => _ = gathered.send(Err(error)),
        }
    }
    let _ = kill_process(getpid(), Signal::KILL);
}

fn write_request(stream: &UnixStream, request: &Request) -> io::Result<()> {
    Timed::new(stream, Duration::MAX).write_all(&request.to_frame())
}

fn read_reply(mut stream: &UnixStream, num_pes: usize) -> io::Result<Reply> {
    Reply::read(&mut stream, num_pes.max(1), MAX_PAYLOAD).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => io::Error::other("its reply is malformed"),
        _ => io::Error::other("it hung up"),
    })
}
