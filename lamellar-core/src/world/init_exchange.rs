//! The first collective of a job. PE 0 checks that all PEs run one binary with matching settings, and
//! no PE can send a message before that. It then tells each PE the hosts of all, and which telemetry
//! to record.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::fingerprint::program_fingerprint;
use super::host::Placement;
use super::settings::Settings;
use crate::base::codec;
use crate::base::time::timeout;
use crate::collective::call::Call;
use crate::collective::call_table::multicasts;
use crate::collective::service::CollectiveService;
use crate::collective::signature::{Collective, Signature};
use crate::engine::Engine;
use crate::region::heap::Heap;
use crate::telemetry::Recorder;
use crate::telemetry::delivery::Reports;
use crate::transfer::{Channel, Step};
use crate::{Error, ErrorKind, Result, Team};

#[derive(Serialize, Deserialize)]
struct InitMessage {
    buffer_bytes: usize,
    host_id: u64,
    placement: Placement,
    is_vouched: bool,
    staged_len: usize,
}

/// A host's id, and how many consecutive PEs have it.
type Run = [u64; 2];

/// Records the host of every PE in the world's group.
fn set_hosts(call: &Call<'_>, runs: impl Iterator<Item = Run>) {
    call.team.group().learn_hosts(runs.flat_map(|[id, pes]| (0..pes).map(move |_| id)));
}

/// The shorter of the transport's lengths for this PE's two neighbours.
fn shortest_staged_len(engine: &Engine) -> usize {
    let neighbours = [engine.my_pe.wrapping_sub(1), engine.my_pe + 1].into_iter();
    let lens =
        neighbours.filter(|&pe| pe < engine.world.size()).map(|pe| engine.transport.staged_len(pe));
    lens.min().flatten().unwrap_or(0)
}

fn set_common_staged_len(call: &Call<'_>, len: usize) {
    call.team.engine().services.get::<CollectiveService>().common_staged_len.store(len, Relaxed);
}

fn start_recording(call: &Call<'_>, settings: &Settings, asked: Reports) {
    if asked.are_wanted() || settings.reports.summary {
        call.team.engine().timer.get_or_init(|| Box::new(Recorder::new(asked)));
    }
}

/// How much longer than PE 0 the other PEs wait, so that PE 0 can tell them who is absent.
const REPLY_DELAY: Duration = Duration::from_secs(1);

/// Returns the number of PEs, this one included, that compete for this one's cores.
pub(super) async fn exchange(
    world: &Team,
    settings: &Settings,
    placement: Placement,
) -> Result<usize> {
    let call = Call::begin(world, Signature::of(Collective::Start))?;
    let mine = InitMessage {
        buffer_bytes: settings.buffer_bytes,
        host_id: world.engine().host_id,
        placement,
        is_vouched: !settings.has_unvouched_transport,
        staged_len: shortest_staged_len(world.engine()),
    };
    let competitors = match world.my_pe() {
        0 => exchange_as_root(&call, mine, settings).await,
        _ => exchange_with_root(&call, &mine, settings).await,
    };
    let competitors = competitors.map_err(|error| call.fail(error))?;
    call.end(competitors).inspect(|_| multicasts::open_ring(world.engine()))
}

async fn exchange_with_root(
    call: &Call<'_>,
    mine: &InitMessage,
    settings: &Settings,
) -> Result<usize> {
    let limit = settings.joining.start_timeout;
    call.send(0, Step::Data, &program_fingerprint(settings.is_embedded)?.to_le_bytes());
    call.send_own(0, mine);
    let reply = timeout(limit.saturating_add(REPLY_DELAY), call.receive(0, Step::Data));
    let runs = reply.await.map_err(|_| absent(0, limit))??;
    set_hosts(call, runs.chunks(size_of::<Run>()).map(bytemuck::pod_read_unaligned));
    start_recording(call, settings, call.receive_own(0).await?);
    let (competitors, are_all_vouched, staged_len): (usize, bool, usize) =
        call.receive_own(0).await?;
    set_common_staged_len(call, staged_len);
    Heap::of(call.team.engine()).set_vouched(are_all_vouched && mine.is_vouched);
    Ok(competitors)
}

async fn exchange_as_root(
    call: &Call<'_>,
    mine: InitMessage,
    settings: &Settings,
) -> Result<usize> {
    let (start, limit) = (Instant::now(), settings.joining.start_timeout);
    let mut placements = vec![mine.placement];
    let (mut are_all_vouched, mut common_staged_len) = (mine.is_vouched, mine.staged_len);
    let mut runs: Vec<Run> = vec![[mine.host_id, 1]];
    for pe in 1..call.team.num_pes() {
        let program = program_fingerprint(settings.is_embedded)?;
        let arrival = timeout(limit.saturating_sub(start.elapsed()), call.receive(pe, Step::Data));
        if *arrival.await.map_err(|_| absent(pe, limit))?? != program.to_le_bytes() {
            let message = format!(
                "PE {pe} runs a different binary from PE 0; a job must run one build of one program"
            );
            return Err(Error::on_pe(ErrorKind::Mismatch, pe, message));
        }
        let InitMessage { buffer_bytes, host_id, placement, is_vouched, staged_len } =
            call.receive_own(pe).await?;
        if buffer_bytes != mine.buffer_bytes {
            let here = mine.buffer_bytes;
            let message = format!(
                "LAMELLAR_BUFFER_BYTES must agree, but is {here} on PE 0 and {buffer_bytes} on PE {pe}"
            );
            return Err(Error::on_pe(ErrorKind::Config, pe, message));
        }
        placements.push(placement);
        are_all_vouched &= is_vouched;
        common_staged_len = common_staged_len.min(staged_len);
        match runs.last_mut() {
            Some([id, pes]) if *id == host_id => *pes += 1,
            _ => runs.push([host_id, 1]),
        }
    }
    set_hosts(call, runs.iter().copied());
    Heap::of(call.team.engine()).set_vouched(are_all_vouched);
    set_common_staged_len(call, common_staged_len);
    let reports = settings.reports.checked()?;
    let asked = codec::encode_own(&reports);
    start_recording(call, settings, reports);

    let mut known = HashMap::new();
    let mut competitors_of = |placement| {
        *known
            .entry(placement)
            .or_insert_with(|| placements.iter().filter(|other| other.overlaps(placement)).count())
    };
    for (pe, placement) in placements.iter().enumerate().skip(1) {
        // Sent as bytes, so that `LAMELLAR_MAX_MESSAGE` does not apply.
        call.send(pe, Step::Data, bytemuck::cast_slice(&runs));
        call.send(pe, Step::Data, &asked);
        call.send_own(pe, &(competitors_of(placement), are_all_vouched, common_staged_len));
    }
    Ok(competitors_of(&placements[0]))
}

fn absent(pe: usize, limit: Duration) -> Error {
    Error::on_pe(
        ErrorKind::Timeout,
        pe,
        format!("PE {pe} did not join within {limit:?} (LAMELLAR_START_SECONDS)"),
    )
}
