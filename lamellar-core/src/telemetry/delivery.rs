//! Gathering statistics and timelines on PE 0 as the world shuts down.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Recorder;
use crate::base::log::{print_error, warn};
use crate::base::stats::Stats;
use crate::collective::call::Call;
use crate::engine::Engine;
use crate::{Error, ErrorKind, Result};

/// The reports to produce at shutdown. PE 0 decides for all, since launchers differ in which
/// environment variables they forward.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reports {
    pub(crate) summary: bool,
    pub(crate) trace: Option<OsString>,
}

impl Reports {
    pub(crate) fn are_wanted(&self) -> bool {
        self.summary || self.trace.is_some()
    }

    /// Checks the trace path before the job does any work. An existing trace is kept until shutdown.
    pub(crate) fn checked(&self) -> Result<Self> {
        let check = |path: &OsString| {
            let opened = File::options().append(true).create(true).open(path);
            // The program may change its working directory.
            let absolute = opened.and_then(|_| std::path::absolute(path));
            absolute.map(PathBuf::into_os_string).map_err(|cause| unwritable(path, &cause))
        };
        Ok(Self { trace: self.trace.as_ref().map(check).transpose()?, ..*self })
    }
}

fn unwritable(path: impl AsRef<Path>, cause: &io::Error) -> Error {
    let path = path.as_ref().display();
    Error::new(ErrorKind::Config, format!("cannot write {path} (LAMELLAR_TRACE): {cause}"))
}

fn own_part(recorder: &Recorder, engine: &Engine, zero: Duration) -> (Stats, String) {
    let timeline = recorder.records.lock().timeline.take();
    let events = timeline.map(|timeline| timeline.into_json(engine.my_pe, zero));
    (super::stats(engine), events.unwrap_or_default())
}

/// The last step of shutting down. Gives an error if the trace could not be written.
pub(crate) async fn deliver_reports(call: &Call<'_>) -> Option<Error> {
    let recorder =
        Recorder::of(call.team.engine()).filter(|recorder| recorder.reports.are_wanted())?;
    let delivered = match call.team.my_pe() {
        0 => collect_parts(call, recorder).await,
        _ => contribute(call, recorder).await,
    };
    // The program's work is done, so a PE that fails now does not fail the job.
    delivered.err().filter(|error| error.kind() != ErrorKind::PeerFailed)
}

async fn contribute(call: &Call<'_>, recorder: &Recorder) -> Result<()> {
    let zero = call.receive_own(0).await?;
    call.send_own(0, &own_part(recorder, call.team.engine(), zero));
    Ok(())
}

/// Asks one member at a time, so that PE 0 never holds all the timelines at once.
async fn collect_parts(call: &Call<'_>, recorder: &Recorder) -> Result<()> {
    let epoch = recorder.records.lock().timeline.as_ref().map(|timeline| timeline.epoch());
    let zero = epoch.unwrap_or_default();
    let path = recorder.reports.trace.as_ref();
    let mut file = path.map(File::create);
    let mut write = |text: &str| {
        if let Some(Ok(open)) = &mut file
            && let Err(cause) = open.write_all(text.as_bytes())
        {
            file = Some(Err(cause));
        }
    };
    let (stats, events) = own_part(recorder, call.team.engine(), zero);
    let mut all = vec![stats];
    write("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n");
    write(&events);
    for rank in 1..call.team.num_pes() {
        call.send_own(rank, &zero);
        match call.receive_own::<(Stats, String)>(rank).await {
            Ok((stats, events)) => {
                all.push(stats);
                write(",\n");
                write(&events);
            }
            Err(error) => {
                warn(&format_args!("only {rank} PEs have reported, since {error}"));
                break;
            }
        }
    }
    write("\n]}\n");
    if recorder.reports.summary {
        print_error(&Stats::summary(&all));
    }
    match path.zip(file) {
        Some((path, Err(cause))) => Err(unwritable(path, &cause)),
        _ => Ok(()),
    }
}
