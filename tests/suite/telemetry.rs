//! Statistics, timelines and `tracing`.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{Result, sim};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::Job;

#[am]
struct Word(u64);

impl ActiveMessage for Word {
    type Output = ();

    async fn exec(self, _: &AmContext) {}
}

struct Sink;

impl Actor for Sink {
    type Message = u32;
    type Reply = ();

    fn handle(&mut self, _: u32, _: &mut ActorContext<'_, Self>) {}
}

#[lamellar::test(pes = 3)]
async fn traffic_is_counted_by_destination_and_type(world: World) -> Result<()> {
    let (next, sinks) = ((world.my_pe() + 1) % 3, ActorGroup::new(&world, Sink).await?);
    for word in 0..500 {
        world.send(next, Word(word)).await?;
    }
    for word in 0..7 {
        world.spawn(world.my_pe(), Word(word)).await?;
    }
    sinks.sender().send_all((0..900).map(|update| (next, update))).await?;
    let stats = world.stats();

    let (words, updates) =
        (stats.by_type["suite::telemetry::Word"], stats.by_type["suite::telemetry::Sink"]);
    assert_eq!((words.messages, words.bytes), (507, 500 * 10 + 7 * 14));
    assert_eq!((updates.messages, stats.by_type["(replies)"].messages), (900, 7));
    let (there, here) = (stats.by_destination[&next], stats.by_destination[&world.my_pe()]);
    assert_eq!((there.messages, here.messages, here.batches), (1400, 14, 14));
    assert_eq!((stats.sent.messages, stats.by_destination.len()), (1414, 2));
    assert!(0.0 < here.fill() && here.fill() < 0.01 && stats.times.is_none(), "{stats}");
    Ok(())
}

#[am]
struct Nap;

impl ActiveMessage for Nap {
    type Output = ();

    async fn exec(self, _: &AmContext) {
        sleep(Duration::from_secs(10)).await;
    }
}

#[lamellar::test(pes = 2, seeds = 0..1, builder = World::builder().stats(true).buffer_bytes(64 << 10))]
async fn waits_are_timed_by_their_kind(world: World) -> Result<()> {
    let seconds = || {
        let times = world.stats().times.unwrap();
        [times.collectives, times.other_waits, times.waiting_for_room]
            .map(|time| time.as_secs_f64().round() as u64)
    };
    if world.my_pe() == 1 {
        sleep(Duration::from_secs(3)).await;
        return world.barrier().await;
    }
    world.barrier().await?;
    futures::try_join!(world.spawn(1, Nap), world.spawn(1, Nap))?;
    assert_eq!(seconds(), [3, 10, 0]);
    let start = lamellar::time::now();
    while start + Duration::from_secs(1) > lamellar::time::now() {
        world.send(1, Nap).await?;
    }
    assert_eq!(seconds(), [3, 10, 10]);
    Ok(())
}

#[lamellar::test(pes = 1, builder = World::builder().stats(true))]
async fn handlers_are_timed_by_their_type(world: World) -> Result<()> {
    // One at a time: threads that share a batch each book a run, even one that found nothing left.
    world.spawn(0, remote!(|_| thread::sleep(Duration::from_millis(30)))).await?;
    world.spawn(0, Word(0)).await?;
    // A run is booked just after its last message has finished.
    while world.stats().times.unwrap().handlers_by_type.len() < 2 {
        sleep(Duration::from_millis(1)).await;
    }
    let times = world.stats().times.unwrap();
    let closure = times.handlers_by_type.iter().find(|(name, _)| name.contains("RemoteAtLine"));
    assert!(*closure.unwrap().1 >= Duration::from_millis(30), "{times:?}");
    assert_eq!(times.handlers, times.handlers_by_type.values().sum());
    Ok(())
}

#[test]
fn the_summary_shows_every_pe_and_the_imbalance() {
    let outcome = Job::scenario("lopsided", 4).env("LAMELLAR_STATS", "1").run();
    assert!(outcome.status.success() && outcome.stdout.is_empty(), "{outcome:#?}");
    let row = |name: &str| -> Vec<_> {
        let line = outcome.stderr.lines().find(|line| line.ends_with(name));
        line.unwrap_or_else(|| panic!("no {name} in {outcome:#?}")).split_whitespace().collect()
    };
    assert_eq!(outcome.stderr.matches("statistics of 4 PEs").count(), 1);
    assert_eq!([row("Errand")[0], row("  PE 2")[0]], ["600", "600"]);
    assert_eq!(row("messages sent")[..6], ["0", "150", "300", "PE", "3", "2.00"]);
    assert_eq!(row("messages received")[..6], ["0", "150", "600", "PE", "2", "4.00"]);
    assert_eq!(row("in handlers")[3..6], ["PE", "2", "4.00"]);
}

/// The names of each PE's spans. It checks that those on a track do not overlap.
fn spans_in(trace: &std::path::Path) -> BTreeMap<String, String> {
    let trace: Value = serde_json::from_slice(&fs::read(trace).unwrap()).unwrap();
    let (mut spans, mut ends, mut pe) = (BTreeMap::<_, String>::new(), BTreeMap::new(), "");
    for event in trace["traceEvents"].as_array().unwrap() {
        let nanos = |field: &str| (event[field].as_f64().unwrap() * 1e3).round() as u64;
        if event["name"] == "process_name" {
            pe = event["args"]["name"].as_str().unwrap();
        } else if event["ph"] == "X" {
            let earlier = ends.insert(event["tid"].as_u64().unwrap(), nanos("ts") + nanos("dur"));
            assert!(earlier <= Some(nanos("ts")), "{event}");
            *spans.entry(pe.to_owned()).or_default() +=
                &format!("{} {}\n", event["name"], event["args"]);
        }
    }
    spans
}

#[test]
fn one_trace_has_the_spans_of_every_pe() {
    let folder = TempDir::new().unwrap();
    let trace = folder.path().join("Trace Of Job.json");
    Job::scenario("lopsided", 4)
        .env("LAMELLAR_TRACE", trace.to_str().unwrap())
        .run()
        .expect_success();
    let spans = spans_in(&trace);
    assert_eq!(Vec::from_iter(spans.keys()), ["PE 0", "PE 1", "PE 2", "PE 3"]);
    assert!(
        spans
            .values()
            .all(|names| names.contains(r#""barrier" {"at":"tests/scenarios/telemetry.rs:"#))
    );
    assert!(
        spans.iter().all(|(pe, names)| names.contains("Errand") == (pe == "PE 2")),
        "{spans:?}"
    );
}

#[test]
fn survivors_write_the_trace_without_pe_0() {
    let folder = TempDir::new().unwrap();
    let trace = folder.path().join("trace.json");
    let builder = World::builder().backend(lamellar::Backend::Sim).pes(3).trace(&trace);
    let code = builder.run(async |world| {
        sim::kill(0, Duration::from_secs(1));
        while world.barrier().await.is_ok() {
            sleep(Duration::from_millis(300)).await;
        }
        world.shrink().await.map(drop)
    });
    assert_eq!(code, std::process::ExitCode::SUCCESS);
    assert_eq!(Vec::from_iter(spans_in(&trace).into_keys()), ["PE 1", "PE 2"]);
}

#[test]
fn a_trace_that_cannot_be_written_fails_the_job() {
    let job = |path| Job::example("hello", 2).env("LAMELLAR_TRACE", path).run();
    let early = job("/no/such/folder/trace").expect_failure(&["/no/such/folder", "LAMELLAR_TRACE"]);
    assert_eq!(early.stdout, "");
    job("/dev/full").expect_failure(&["No space left", "LAMELLAR_TRACE"]);
}

#[test]
fn a_subscriber_gets_events_and_warnings_in_place_of_stderr() {
    let events = Job::scenario("subscribe", 1).run().expect_success();
    for event in ["INFO lamellar message=joined", "WARN lamellar message=PE 0 has been stalled"] {
        assert!(events.contains(event), "{events}");
    }
}

#[test]
fn a_logger_gets_warnings_in_place_of_stderr() {
    let lines = Job::scenario("set-logger", 1).run().expect_success();
    assert!(lines.starts_with("WARN lamellar PE 0 has been stalled"), "{lines}");
}
