//! One host of a large job, with a mock launcher that counts its requests.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use super::{Pmi1, Protocol, Reply};

const LIMIT: Duration = Duration::from_secs(120);

struct Launcher {
    job: String,
    values: Mutex<HashMap<String, String>>,
    barrier: Barrier,
    gets: AtomicUsize,
}

impl Launcher {
    /// A PE of another host has given what PE 0 has.
    fn serve(&self, mut stream: &UnixStream) {
        for line in BufReader::new(stream).lines().map(Result::unwrap) {
            let request = Reply::parse(line.as_bytes()).unwrap();
            let key = request.get("key").unwrap_or_default();
            let reply = match line.split([' ', '=']).nth(1).unwrap() {
                "init" => "response_to_init".to_owned(),
                "get_maxes" => "maxes vallen_max=1024".to_owned(),
                "get_my_kvsname" => format!("my_kvsname kvsname={}", self.job),
                "put" => {
                    self.values
                        .lock()
                        .unwrap()
                        .insert(key.into(), request.get("value").unwrap().into());
                    "put_result".to_owned()
                }
                "barrier_in" => {
                    self.barrier.wait();
                    "barrier_out".to_owned()
                }
                "get" => {
                    self.gets.fetch_add(1, Relaxed);
                    let (values, round) =
                        (self.values.lock().unwrap(), key.split('-').nth(1).unwrap());
                    let value =
                        values.get(key).unwrap_or(&values[&format!("lamellar-{round}-0-0")]);
                    format!("get_result value={value}")
                }
                _ => return,
            };
            stream.write_all(format!("cmd={reply}\n").as_bytes()).unwrap();
        }
    }
}

/// Runs two gathers among the first `here` PEs, and gives the number of values that they have asked for.
fn count_gets(job: &str, here: usize, num_pes: usize, mark: u8) -> usize {
    let (job, values, gets) =
        (format!("{job}-{}", std::process::id()), Mutex::default(), AtomicUsize::new(0));
    let launcher = &Launcher { job, values, barrier: Barrier::new(here), gets };
    thread::scope(|scope| {
        for pe in 0..here {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let mut ours: &'static UnixStream = Box::leak(Box::new(ours));
            scope.spawn(move || launcher.serve(&theirs));
            scope.spawn(move || {
                let mut client = Pmi1::greet(AsFd::as_fd(ours), pe, num_pes, LIMIT).unwrap();
                let outcomes = [0, 1].map(|round| client.gather(&[mark, round, pe as u8], LIMIT));
                ours.write_all(b"cmd=finalize\n").unwrap();
                for (round, all) in (0..).zip(outcomes) {
                    let expected =
                        (0..num_pes).map(|pe| [mark, round, if pe < here { pe as u8 } else { 0 }]);
                    assert!(all.unwrap().into_iter().eq(expected));
                }
            });
        }
    });
    launcher.gets.load(Relaxed)
}

#[test]
fn a_host_of_128_pes_reads_each_of_8192_values_once() {
    assert_eq!(count_gets("large", 128, 8192, 0), 2 * 8192);
}

#[test]
fn another_job_of_the_same_name_gives_none_of_its_values() {
    assert_eq!(count_gets("twin", 3, 5, 1), 2 * 5);
    assert_eq!(count_gets("twin", 3, 5, 2), 2 * 5 * 3);
}
