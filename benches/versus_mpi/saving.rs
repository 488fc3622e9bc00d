//! A checkpoint of an array, and a plain synced write of the same bytes.

use std::fs::File;
use std::io::Write;

use lamellar::Result;
use lamellar::prelude::*;

use crate::sample::{Load, median, once};

/// At the usual size.
const LEN: usize = 100_000_000 / size_of::<u64>();

/// Gives the milliseconds.
pub async fn measure(world: &World, case: &str, load: Load) -> Result<f64> {
    let distribution =
        if case == "save_cyclic" { Distribution::Cyclic } else { Distribution::Block };
    let array = DistArray::from_fn(world, LEN * load.scale, distribution, |it| it as u64).await?;
    let mut times = Vec::new();
    for _ in 0..5 {
        // The usual scratch folder is in memory.
        let made = (world.my_pe() == 0)
            .then(|| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")))
            .transpose()?;
        let folder = world.broadcast_value(0, made.as_ref().map(|it| it.path().to_owned())).await?;
        let timing = once(world, async || {
            if case != "plain_write" {
                return array.save(&folder).await;
            }
            let mut file = File::create(folder.join(world.my_pe().to_string()))?;
            array.with_local(|items| file.write_all(bytemuck::cast_slice(items)))??;
            Ok(file.sync_all()?)
        });
        times.push(timing.await? * 1e3);
    }
    Ok(median(times).expect("there are samples"))
}
