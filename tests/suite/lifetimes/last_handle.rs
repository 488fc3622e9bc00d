//! Every kind of object ends once, after its last handle, wherever that is.

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::subject::{CONTENTS, KINDS, Kind, Subject};
use crate::support::{expect_error, next_pe, reversed, with_and_without_rdma};

/// Each kind, with each PE as the last to hold it.
fn cases(team: &Team) -> impl Iterator<Item = (Kind, usize)> {
    (0..team.num_pes()).flat_map(|holder| KINDS.map(|kind| (kind, holder)))
}

with_and_without_rdma!(pes = [1, 3], one_clone_on_any_pe_keeps_every_part);
async fn one_clone_on_any_pe_keeps_every_part(world: World) -> Result<()> {
    for (kind, holder) in cases(&world) {
        let (kept, mut watch) = Subject::held_by(&world, kind, holder).await?;
        let clone = kept.clone();
        drop(kept);
        watch.assert_alive().await?;
        if let Some(subject) = clone {
            subject.assert_usable().await;
        }
        watch.assert_dropped_once().await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, an_empty_sub_region_keeps_the_whole);
async fn an_empty_sub_region_keeps_the_whole(world: World) -> Result<()> {
    for kind in [Kind::Shared, Kind::OneSided] {
        let (kept, mut watch) = Subject::held_by(&world, kind, 1).await?;
        let end = match &kept {
            Some(Subject::Region(region)) => Some(region.sub_region(CONTENTS.len()..)?),
            _ => None,
        };
        drop(kept);
        watch.assert_alive().await?;
        drop(end);
        watch.assert_dropped_once().await?;
    }
    Ok(())
}

#[am]
struct Wander {
    subject: Subject,
    hops: usize,
}

impl ActiveMessage for Wander {
    type Output = ();

    async fn exec(self, cx: &AmContext) {
        self.subject.assert_usable().await;
        if let Some(hops) = self.hops.checked_sub(1) {
            let pe = (cx.my_pe() + hops) % cx.num_pes();
            cx.team().send(pe, Self { hops, ..self }).await.unwrap();
        }
    }
}

with_and_without_rdma!(pes = [1, 3], the_only_handle_is_in_flight);
async fn the_only_handle_is_in_flight(world: World) -> Result<()> {
    for (kind, holder) in cases(&world) {
        let (kept, watch) = Subject::held_by(&world, kind, holder).await?;
        if let Some(subject) = kept {
            world.send(next_pe(&world), Wander { subject, hops: 20 }).await?;
        }
        watch.assert_dropped_once().await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = [2, 5], messages_race_the_dropping_of_all_other_handles);
async fn messages_race_the_dropping_of_all_other_handles(world: World) -> Result<()> {
    for round in 0..60 {
        let (subject, watch) = Subject::new(&world, KINDS[round % KINDS.len()]).await?;
        let wander = Some(Wander { subject, hops: round % 11 });
        if let Some(wander) = wander.filter(|_| (round + world.my_pe()).is_multiple_of(2)) {
            world.send(next_pe(&world), wander).await?;
        }
        watch.assert_dropped_once().await?;
    }
    Ok(())
}

#[am]
struct Echo(Subject);

impl ActiveMessage for Echo {
    type Output = Subject;

    async fn exec(self, _: &AmContext) -> Subject {
        self.0.assert_usable().await;
        self.0
    }
}

with_and_without_rdma!(pes = [1, 3], a_reply_holds_its_handle_until_it_is_read_or_dropped);
async fn a_reply_holds_its_handle_until_it_is_read_or_dropped(world: World) -> Result<()> {
    for (kind, holder) in cases(&world) {
        for is_read in [false, true] {
            let (kept, mut watch) = Subject::held_by(&world, kind, holder).await?;
            let reply = kept.map(|subject| world.spawn(next_pe(&world), Echo(subject)));
            watch.assert_alive().await?;
            if let Some(reply) = reply.filter(|_| is_read) {
                reply.await?.assert_usable().await;
            }
            watch.assert_dropped_once().await?;
        }
    }
    Ok(())
}

with_and_without_rdma!(pes = [1, 3], outputs_that_nobody_awaits_release_their_handles);
async fn outputs_that_nobody_awaits_release_their_handles(world: World) -> Result<()> {
    for (kind, holder) in cases(&world) {
        let (kept, watch) = Subject::held_by(&world, kind, holder).await?;
        if let Some(subject) = kept {
            drop(world.spawn(next_pe(&world), Echo(subject.clone())));
            world.send(next_pe(&world), Echo(subject.clone())).await?;
            drop(world.send(next_pe(&world), Echo(subject.clone())));
            drop(world.spawn_all(Echo(subject)));
        }
        watch.assert_dropped_once().await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = [1, 3], spawn_all_counts_a_handle_for_each_pe);
async fn spawn_all_counts_a_handle_for_each_pe(world: World) -> Result<()> {
    for (kind, holder) in cases(&world) {
        let (kept, mut watch) = Subject::held_by(&world, kind, holder).await?;
        let replies = kept.map(|subject| world.spawn_all(Echo(subject)));
        watch.assert_alive().await?;
        let mut echoes = match replies {
            Some(replies) => replies.await?,
            None => Vec::new(),
        };
        for _ in 0..world.num_pes() {
            watch.assert_alive().await?;
            echoes.pop();
        }
        watch.assert_dropped_once().await?;
    }
    Ok(())
}

#[am]
struct PanicOnLastPe {
    subject: Subject,
    awaits_first: bool,
}

impl ActiveMessage for PanicOnLastPe {
    type Output = Subject;

    async fn exec(self, cx: &AmContext) -> Subject {
        if self.awaits_first {
            cx.team().spawn(0, Echo(self.subject.clone())).await.unwrap();
        }
        assert!(cx.my_pe() + 1 < cx.num_pes(), "as asked");
        self.subject
    }
}

with_and_without_rdma!(pes = [1, 3], a_handler_that_panics_releases_its_handle);
async fn a_handler_that_panics_releases_its_handle(world: World) -> Result<()> {
    let last = world.num_pes() - 1;
    for (kind, holder) in cases(&world) {
        let (kept, watch) = Subject::held_by(&world, kind, holder).await?;
        if let Some(subject) = kept {
            for awaits_first in [false, true] {
                let panic = || PanicOnLastPe { subject: subject.clone(), awaits_first };
                expect_error(world.spawn(last, panic()).await, ErrorKind::Panicked, "as asked");
                expect_error(world.spawn_all(panic()).await, ErrorKind::Panicked, "as asked");
            }
            world.send(last, PanicOnLastPe { subject, awaits_first: false }).await?;
        }
        expect_error(world.quiesce().await, ErrorKind::Panicked, "as asked");
        watch.assert_dropped_once().await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = 3, a_handle_is_refused_for_a_pe_outside_its_team);
async fn a_handle_is_refused_for_a_pe_outside_its_team(world: World) -> Result<()> {
    let pair = world.subteam(&[1, 0]).await?;
    for kind in KINDS {
        let (subject, watch) = match &pair {
            Some(pair) => Some(Subject::new(pair, kind).await?).unzip(),
            None => (None, None),
        };
        if let Some(subject) = &subject {
            let echo = || Echo(subject.clone());
            let error = expect_error(world.spawn(2, echo()).await, ErrorKind::InvalidPe, "outside");
            assert_eq!(error.pe(), Some(2));
            expect_error(world.send(2, echo()).await, ErrorKind::InvalidPe, "outside");
            expect_error(world.spawn_all(echo()).await, ErrorKind::InvalidPe, "outside");
            world.spawn(1, echo()).await?.assert_usable().await;
        }
        let everyone = reversed(&world).await?;
        expect_error(everyone.all_gather_value(subject).await, ErrorKind::InvalidPe, "outside");
        world.quiesce().await?;
        if let Some(watch) = watch {
            watch.assert_dropped_once().await?;
        }
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, a_reply_cannot_take_a_handle_outside_its_team);
async fn a_reply_cannot_take_a_handle_outside_its_team(world: World) -> Result<()> {
    let alone = Darc::new(&world, world.split(world.my_pe(), 0).await?).await?;
    let make = remote!(|_, alone: Darc<Team>| -> OneSidedMemoryRegion<u64> {
        OneSidedMemoryRegion::new(&alone, 1).unwrap()
    });
    expect_error(world.spawn(next_pe(&world), make).await, ErrorKind::InvalidPe, "outside");
    world.quiesce().await
}
