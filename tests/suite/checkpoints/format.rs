//! The stored format. A sample is never changed or removed: a new version adds one.

use std::fs;
use std::path::Path;

use lamellar::Result;
use lamellar::prelude::*;

use super::check_all;
use crate::support::Folder;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/checkpoints/version-1");

#[lamellar::test(pes = [1, 2, 3])]
async fn the_first_version_still_opens(world: World) -> Result<()> {
    check_all(&world, Path::new(SAMPLE), 10).await
}

#[lamellar::test(pes = 1)]
async fn an_arrays_part_is_an_npy_file(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    DistArray::from_local(&world, vec![[[1_u16; 3]; 2]; 5]).await?.save(&folder.path).await?;
    let bytes = fs::read(super::failures::parts_in(&folder.path).remove(0))?;
    let header = "{'descr': '<u2', 'fortran_order': False, 'shape': (5, 2, 3,)}";
    assert_eq!(
        bytes,
        [b"\x93NUMPY\x01\x00v\x00", format!("{header:117}\n").as_bytes(), &[1, 0].repeat(30)]
            .concat()
    );
    Ok(())
}
