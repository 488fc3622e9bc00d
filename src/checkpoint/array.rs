//! An array's parts: `.npy` files that hold its elements in order, whatever its distribution.

use std::ops::Range;
use std::path::PathBuf;

use bytemuck::{cast_slice, cast_slice_mut};
use lamellar_core::support::pipeline::pieces;

use super::manifest::Part;
use super::part::{BLOCK, PART_BYTES};
use super::type_names::{element_type, is_built_in};
use super::{Contents, Saved, Saving, invalid};
use crate::{DistArray, Distribution, Remote, Result, Team, TeamExt};

/// The most bytes before the elements of a `.npy` file.
const LONGEST_HEADER: u64 = 10 + u16::MAX as u64;

const _: () = assert!(cfg!(target_endian = "little"), "an array's parts are little-endian");

fn contents<T: Remote>() -> Contents {
    Contents::new("array", element_type::<T>())
}

/// The items in about so many `bytes`.
fn items_in<T>(bytes: usize) -> usize {
    (bytes / size_of::<T>().max(1)).max(1)
}

fn new_block<T: Remote>(most: usize) -> Vec<T> {
    bytemuck::zeroed_vec(items_in::<T>(BLOCK).min(most))
}

/// Version 1.0 of NumPy's format. An element that is no number or array of them is opaque.
fn npy_header<T: Remote>(len: usize) -> Vec<u8> {
    let name = element_type::<T>();
    let mut words = name.split(['[', ']', ';', ' ']).filter(|word| !word.is_empty());
    let (kind, bits) = words.next().and_then(|word| word.split_at_checked(1)).unwrap_or_default();
    let (descr, shape) = match (kind, bits.parse::<usize>()) {
        ("u" | "i" | "f", Ok(bits @ ..=64)) if is_built_in::<T>() => {
            let inner = String::from_iter(words.rev().map(|len| format!(" {len},")));
            (format!("<{kind}{}", bits / 8), format!("({len},{inner})"))
        }
        _ => (format!("|V{}", size_of::<T>()), format!("({len},)")),
    };
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}");
    let width = (10 + text.len() + 1).next_multiple_of(64) - 10;
    let padded = format!("{text:0$}\n", width - 1);
    [b"\x93NUMPY\x01\x00", &(width as u16).to_le_bytes()[..], padded.as_bytes()].concat()
}

pub(crate) async fn save_array<T: Remote>(array: &DistArray<T>, path: PathBuf) -> Result<()> {
    let (team, me) = (array.team(), array.team().my_pe());
    let saving = Saving::begin(team, &path, contents::<T>()).await?;
    // These are the member's own elements, if each has one run.
    let start = (0..me).map(|pe| array.len_on(pe)).sum::<Result<usize>>()?;
    let written = write_parts(array, start..start + array.len_on(me)?, &saving).await;
    saving.end(written).await
}

async fn write_parts<T: Remote>(
    array: &DistArray<T>,
    indices: Range<usize>,
    saving: &Saving<'_>,
) -> Result<Vec<Part>> {
    let (mut parts, mut block) = (Vec::new(), new_block::<T>(indices.len()));
    for indices in pieces(indices, items_in::<T>(PART_BYTES), 1) {
        let mut writer = saving.create_part(parts.len(), "npy")?;
        writer.write(&npy_header::<T>(indices.len()), 0)?;
        for indices in pieces(indices, block.len(), 1) {
            let block = &mut block[..indices.len()];
            array.get_into(indices.start, block).await?;
            writer.write(cast_slice(block), block.len())?;
        }
        parts.push(writer.finish()?);
    }
    Ok(parts)
}

pub(crate) async fn load_array<T: Remote>(
    team: &Team,
    path: PathBuf,
    distribution: Distribution,
) -> Result<DistArray<T>> {
    let saved = Saved::open(team, &path, contents::<T>()).await?;
    let array = DistArray::new(team, saved.len(), distribution).await?;
    team.agree(read_parts(&array, &saved).await).await?;
    Ok(array)
}

async fn read_parts<T: Remote>(array: &DistArray<T>, saved: &Saved<'_>) -> Result<()> {
    let mut block = new_block::<T>(array.len());
    for (start, part) in saved.own_parts() {
        let mut reader = saved.open_part(part)?;
        let header_len = part.bytes.checked_sub(part.items.saturating_mul(size_of::<T>()) as u64);
        let Some(header_len @ ..=LONGEST_HEADER) = header_len else {
            return Err(invalid(&reader.path, "its length does not fit its elements"));
        };
        reader.read(&mut vec![0; header_len as usize])?;
        for indices in pieces(start..start + part.items, block.len(), 1) {
            let block = &mut block[..indices.len()];
            reader.read(cast_slice_mut(block))?;
            array.put(indices.start, &*block).await?;
        }
        reader.verify()?;
    }
    Ok(())
}
