//! Jobs that write to the folder in their second argument.

use std::path::PathBuf;
use std::{env, fs};

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result, checkpoint, io};

fn folder() -> PathBuf {
    env::args_os().nth(2).unwrap().into()
}

/// Checks that any checkpoint is of one round, and goes on from there until it is killed.
pub async fn save_for_ever(world: World) -> Result<()> {
    let array = match checkpoint::describe(&world, folder()).await? {
        Some(_) => DistArray::load_checkpoint(&world, folder(), Distribution::Block).await?,
        None => DistArray::<u64>::new(&world, 300_000, Distribution::Block).await?,
    };
    let first = array.reduce(op::Min).await?;
    assert_eq!((array.len(), array.reduce(op::Max).await?), (300_000, first));
    world.barrier().await?;
    for round in first..first + 10_000 {
        if world.my_pe() == 0 {
            println!("{round}");
        }
        array.with_local(|items| items.fill(round + 1))?;
        array.save(folder()).await?;
    }
    Ok(())
}

/// The folder has 1 MiB.
pub async fn fill_the_disk(world: World) -> Result<()> {
    let (saved, text) = (folder().join("saved"), folder().join("text"));
    let array = |len| DistArray::from_fn(&world, len, Distribution::Block, |index| index as u64);
    let large = DistSet::new(&world).await?;
    large.batch_insert(0..400_000_u32).await?;
    // The last fits only if the failed saves have left nothing.
    for len in [10, 50_000, 50_001] {
        array(len).await?.save(&saved).await?;
        io::write_lines(&world, &text, [len.to_string()]).await?;
        for failed in [
            array(200_000).await?.save(&saved).await,
            large.save(&saved).await,
            io::write_lines(&world, &text, std::iter::repeat_n("a line", 200_000)).await,
        ] {
            let error = failed.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Io && error.to_string().contains("No space"),
                "{error}"
            );
        }
        let loaded =
            DistArray::<u64>::load_checkpoint(&world, &saved, Distribution::Cyclic).await?;
        assert_eq!(loaded.get(..).await?, Vec::from_iter(0..len as u64));
        assert_eq!(fs::read_to_string(&text)?, format!("{len}\n").repeat(world.num_pes()));
    }
    Ok(())
}
