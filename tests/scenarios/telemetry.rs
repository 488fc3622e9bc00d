//! Jobs whose statistics and events are known.

use std::fmt::Debug;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use lamellar::Result;
use lamellar::prelude::*;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

#[am]
struct Errand;

impl ActiveMessage for Errand {
    type Output = ();

    async fn exec(self, _: &AmContext) {}
}

/// PE 2 gets a hundred messages from PE 1, two hundred from itself, and so on.
pub async fn lopsided(world: World) -> Result<()> {
    for _ in 0..100 * world.my_pe() {
        world.send(2, Errand).await?;
    }
    world.barrier().await
}

static HAS_WARNED: AtomicBool = AtomicBool::new(false);

struct Printer;

impl Subscriber for Printer {
    fn event(&self, event: &Event<'_>) {
        let mut line = format!("{} {}", event.metadata().level(), event.metadata().target());
        event
            .record(&mut |field: &Field, value: &dyn Debug| line += &format!(" {field}={value:?}"));
        println!("{line}");
        HAS_WARNED.fetch_or(*event.metadata().level() == Level::WARN, Ordering::SeqCst);
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

/// Stalls until its subscriber has been told so.
pub fn subscribe() -> ExitCode {
    tracing::subscriber::set_global_default(Printer).unwrap();
    stall_until_warned()
}

impl log::Log for Printer {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        println!("{} {} {}", record.level(), record.target(), record.args());
        HAS_WARNED.store(true, Ordering::SeqCst);
    }

    fn flush(&self) {}
}

/// The same, with a logger of the `log` crate.
pub fn set_logger() -> ExitCode {
    log::set_logger(&Printer).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    stall_until_warned()
}

fn stall_until_warned() -> ExitCode {
    World::builder().stall_timeout(Duration::from_millis(50)).run(async |world| {
        let stall = remote!(|_| {
            while !HAS_WARNED.load(Ordering::SeqCst) {
                thread::sleep(Duration::from_millis(5));
            }
        });
        world.spawn(0, stall).await
    })
}
