//! Rust as people write it: captures, errors of any type, iterators that are not `Send`, and clap.

use std::process::ExitCode;
use std::rc::Rc;

use anyhow::Context;
use lamellar::prelude::*;
use lamellar::{Backend, Error, ErrorKind, Result};

use crate::support::{Job, expect_error, next_pe};

#[test]
fn main_may_borrow_or_consume_what_it_captures() {
    let (builder, name) = (|| World::builder().backend(Backend::Local).pes(2), String::from("a"));
    let copy = name.clone();
    let borrows = builder().run(async move |world| assert_eq!(copy.len(), world.num_pes() - 1));
    let consumes = builder().run(async move |world| {
        assert_eq!(world.all_gather_value(name).await?, ["a", "a"]);
        anyhow::Ok(())
    });
    assert_eq!([borrows, consumes], [ExitCode::SUCCESS; 2]);
}

#[am]
struct Parse(String);

impl ActiveMessage for Parse {
    type Output = anyhow::Result<u8>;

    async fn exec(self, _: &AmContext) -> anyhow::Result<u8> {
        self.0.parse().with_context(|| format!("cannot parse {:?}", self.0))
    }
}

#[lamellar::test(pes = 2)]
async fn a_handler_may_return_any_error(world: World) -> anyhow::Result<()> {
    let (next, expected) = (next_pe(&world), "cannot parse \"x\": invalid digit found in string");
    assert_eq!(world.spawn(next, Parse("7".into())).await??, 7);
    assert_eq!(world.spawn(next, Parse("x".into())).await?.unwrap_err().to_string(), expected);
    let all = world.spawn_all(Parse("1".into())).await?;
    assert_eq!(all.into_iter().sum::<anyhow::Result<u8>>()?, 2);

    let open = remote!(|_| -> std::result::Result<u64, Box<dyn std::error::Error + Send + Sync>> {
        Ok(std::fs::metadata("/missing")?.len())
    });
    let error = world.spawn(next, open).await?.unwrap_err();
    assert_eq!(error.downcast_ref::<Error>().map(Error::kind), Some(ErrorKind::Io));

    let own = remote!(|_| -> Result<()> { Err(Error::other(std::fmt::Error)) });
    expect_error(world.spawn(next, own).await?, ErrorKind::Other, "formatting");

    world.send(next, Parse("x".into())).await?;
    expect_error(world.quiesce().await, ErrorKind::HandlerFailed, expected);
    drop(world.spawn(next, Parse("x".into())));
    expect_error(world.quiesce().await, ErrorKind::HandlerFailed, expected);
    Ok(())
}

#[lamellar::test(pes = 2)]
async fn main_may_pass_an_iterator_that_is_not_send(world: World) -> Result<()> {
    let (counts, step) = (DistMap::new(&world, |count, more| *count += more).await?, Rc::new(3));
    counts.batch_merge(lamellar::on_this_thread((0..100_000).map(|key| (key % 9, *step)))).await?;
    world.barrier().await?;
    assert_eq!(counts.get(8).await?, Some(2 * 3 * 11_111));
    Ok(())
}

#[test]
fn help_and_usage_errors_are_printed_once() {
    let help = Job::example("word_count", 3).arg("--help").run().expect_success();
    assert_eq!(help.matches("Usage:").count(), 1);
    let refused =
        Job::example("word_count", 3).arg("--nothing").run().expect_failure(&["--nothing"]);
    assert_eq!((refused.stderr.matches("Usage:").count(), refused.status.code()), (1, Some(2)));
}
