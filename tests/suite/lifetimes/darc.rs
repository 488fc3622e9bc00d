//! What a `Darc` does beyond living and ending as a region does.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use super::subject::{KINDS, Subject, Witness};
use crate::support::{block_until, expect_error, next_pe, reversed, with_and_without_rdma};

with_and_without_rdma!(pes = [1, 3], a_handle_derefs_to_the_value_where_it_is);
async fn a_handle_derefs_to_the_value_where_it_is(world: World) -> Result<()> {
    let name_of = |pe| format!("PE {pe}");
    let name = Darc::new(&world, name_of(world.my_pe())).await?;
    let read =
        remote!(|_, name: Darc<String>| -> (String, Darc<String>) { (String::clone(&name), name) });
    for (pe, (there, returned)) in world.spawn_all(read).await?.into_iter().enumerate() {
        assert_eq!(there, name_of(pe));
        assert_eq!(format!("{returned:?}"), format!("Darc({:?})", name_of(world.my_pe())));
    }
    Ok(())
}

with_and_without_rdma!(pes = [1, 4], handlers_and_clones_share_one_value);
async fn handlers_and_clones_share_one_value(world: World) -> Result<()> {
    let hits = Darc::new(&world, AtomicU64::new(0)).await?;
    assert!(std::ptr::eq(&*hits, &*hits.clone()));
    for index in 0..100 * world.num_pes() {
        let hit = remote!(|_, hits: &Darc<AtomicU64>| _ = hits.fetch_add(1, SeqCst));
        world.send(index % world.num_pes(), hit).await?;
    }
    world.quiesce().await?;
    assert_eq!(hits.load(SeqCst), 100 * world.num_pes() as u64);
    Ok(())
}

with_and_without_rdma!(pes = 3, a_darc_keeps_its_team);
async fn a_darc_keeps_its_team(world: World) -> Result<()> {
    let darc = Darc::new(&reversed(&world).await?, world.my_pe()).await?;
    world.quiesce().await?;
    assert_eq!(Darc::team(&darc).all_gather_value(*darc).await?, [2, 1, 0]);
    Ok(())
}

with_and_without_rdma!(pes = 3, values_of_different_types_are_a_mismatch);
async fn values_of_different_types_are_a_mismatch(world: World) -> Result<()> {
    let (team, drops) = (reversed(&world).await?, Arc::<AtomicUsize>::default());
    let witness = Witness(drops.clone());
    let made = match team.my_pe() {
        1 => Darc::new(&team, Some(witness)).await.map(drop),
        _ => Darc::new(&team, witness).await.map(drop),
    };
    expect_error(made, ErrorKind::Mismatch, "Darc");
    assert_eq!(drops.load(SeqCst), 1);
    Ok(())
}

with_and_without_rdma!(pes = [1, 3], a_value_is_dropped_without_a_quiesce);
async fn a_value_is_dropped_without_a_quiesce(world: World) -> Result<()> {
    let drops = Darc::new(&world, Witness::default()).await?.0.clone();
    block_until("the value is dropped", || drops.load(SeqCst) == 1);
    Ok(())
}

with_and_without_rdma!(pes = [1, 3], one_quiesce_ends_a_whole_chain_of_objects);
async fn one_quiesce_ends_a_whole_chain_of_objects(world: World) -> Result<()> {
    for kind in KINDS {
        let (subject, mut watch) = Subject::new(&world, kind).await?;
        let outer = Darc::new(&world, Darc::new(&world, subject).await?).await?;
        let kept = Some(outer).filter(|_| next_pe(&world) == 0);
        watch.assert_alive().await?;
        drop(kept);
        watch.assert_dropped_once().await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, a_cycle_lives_on_and_does_not_hold_up_shutdown);
async fn a_cycle_lives_on_and_does_not_hold_up_shutdown(world: World) -> Result<()> {
    struct Link(Witness, OnceLock<Darc<Link>>);
    let link = Darc::new(&world, Link(Witness::default(), OnceLock::new())).await?;
    link.1.get_or_init(|| link.clone());
    let drops = link.0.0.clone();
    drop(link);
    world.quiesce().await?;
    assert_eq!(drops.load(SeqCst), 0);
    world.barrier().await
}

with_and_without_rdma!(pes = [1, 3], a_panic_in_drop_fails_the_next_quiesce);
async fn a_panic_in_drop_fails_the_next_quiesce(world: World) -> Result<()> {
    struct PanicsIf(bool);
    impl Drop for PanicsIf {
        fn drop(&mut self) {
            assert!(!self.0, "as asked");
        }
    }
    let last = world.num_pes() - 1;
    let drops = Arc::<AtomicUsize>::default();
    drop(Darc::new(&world, (PanicsIf(world.my_pe() == last), Witness(drops.clone()))).await?);
    let error = expect_error(world.quiesce().await, ErrorKind::Panicked, "as asked");
    assert_eq!((error.pe(), drops.load(SeqCst)), (Some(last), 1));
    world.quiesce().await
}
