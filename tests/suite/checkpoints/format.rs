//! The stored format. A sample is never changed or removed: a new version adds one.

use std::collections::HashMap;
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

#[lamellar::test(pes = 1)]
async fn an_element_with_a_numbers_name_is_opaque(world: World) -> Result<()> {
    #[allow(non_camel_case_types)]
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct u24([u8; 3]);

    let folder = Folder::new(&world).await?;
    DistArray::from_local(&world, vec![[u24([0; 3]); 2]]).await?.save(&folder.path).await?;
    let part = fs::read(super::failures::parts_in(&folder.path).remove(0))?;
    assert!(
        String::from_utf8_lossy(&part).contains("'|V6', 'fortran_order': False, 'shape': (1,)")
    );
    let manifest = fs::read_to_string(folder.path.join("lamellar.manifest"))?;
    assert!(manifest.contains("\ntype u24 of 6 bytes\n"), "{manifest}");
    Ok(())
}

#[lamellar::test(pes = 2)]
async fn nulls_and_units_load_as_they_were(world: World) -> Result<()> {
    #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        List(Vec<u8>),
        Missing,
    }

    let by_number =
        HashMap::<u32, u128>::from_iter((0..50).map(|it| (it, u128::MAX / 3 - u128::from(it))));
    let json = serde_json::json!({"a": null, "b": [1, null], "c": []});
    let item = (json, Untagged::Missing, Untagged::List(Vec::new()), (), by_number);
    let (folder, bag) = (Folder::new(&world).await?, DistBag::new(&world).await?);
    bag.push(item.clone()).await?;
    bag.save(&folder.path).await?;
    let loaded = DistBag::load(&world, &folder.path).await?.drain_local().await?;
    assert_eq!(vec![item], loaded);
    world.barrier().await
}
