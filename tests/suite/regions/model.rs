//! Random chains of sub-regions, puts and gets, against a plain `Vec`.

use std::iter::repeat_with;
use std::ops::Range;

use fastrand::Rng;
use lamellar::prelude::*;
use lamellar::{ErrorKind, MemoryRegion, RdmaInput, RdmaOutput, Result};

use super::next_door;
use crate::support::data::noise;
use crate::support::with_and_without_rdma;

const SEEDS: u64 = 8;
const STEPS: usize = 150;
const LEN: usize = 120;

/// Of an odd size, so that items and bytes cannot be mixed up unseen.
type Item = [u8; 3];

/// A region that only this PE uses, and what it must hold on `pe`.
struct Twin {
    region: MemoryRegion<Item>,
    pe: usize,
    model: Vec<Item>,
}

impl Twin {
    /// The end of a chain of sub-regions, and where it lies in the model.
    fn cut(&self, rng: &mut Rng) -> Result<(MemoryRegion<Item>, Range<usize>)> {
        let (mut region, mut place) = (self.region.clone(), 0..LEN);
        for _ in 0..rng.usize(..5) {
            let range = most_of(rng, place.len());
            place = place.start + range.start..place.start + range.end;
            region = region.sub_region(range)?;
        }
        Ok((region, place))
    }
}

fn most_of(rng: &mut Rng, len: usize) -> Range<usize> {
    rng.usize(..=len / 3)..len - rng.usize(..=len / 3)
}

/// Where a copy goes in a sub-region, which it may overrun.
#[derive(Clone, Copy)]
struct Layout {
    at: usize,
    run: usize,
    stride: usize,
    len: usize,
}

impl Layout {
    fn random(rng: &mut Rng, room: usize) -> Self {
        let run = rng.usize(1..=4);
        let stride = run + rng.usize(..3) * rng.usize(..3);
        Self { at: rng.usize(..=room / 2), run, stride, len: run * rng.usize(..=room / stride) }
    }

    /// Each item's position in the model, if all are within `place`.
    fn positions(&self, place: &Range<usize>) -> Option<Vec<usize>> {
        let position = |index| self.at + index / self.run * self.stride + index % self.run;
        let positions = Vec::from_iter((0..self.len).map(|index| place.start + position(index)));
        positions.iter().all(|position| place.contains(position)).then_some(positions)
    }
}

/// One put or get between a random twin and either private memory or another twin, or the same one.
async fn step(rng: &mut Rng, me: usize, twins: &mut [Twin]) -> Result<()> {
    let [far, near] = [(); 2].map(|()| rng.usize(..twins.len()));
    let (pe, (region, place)) = (twins[far].pe, twins[far].cut(rng)?);
    let layout = Layout::random(rng, place.len());
    let (Layout { at, run, stride, len }, positions) = (layout, layout.positions(&place));
    let start = rng.usize(..=LEN - len);
    let window = twins[near].region.sub_region(start..start + len)?;
    let is_put = rng.bool();
    // The other twins' local parts are another PE's to use, but a one-sided input is fetched.
    let uses_window = rng.bool() && (twins[near].pe == me || is_put && window.owner().is_some());

    let outcome = if is_put {
        let private = Vec::from_iter(repeat_with(|| [rng.u8(..), rng.u8(..), 0]).take(LEN));
        let (whole, items) = if uses_window {
            (RdmaInput::from(&twins[near].region), twins[near].model.clone())
        } else {
            (RdmaInput::from(private.clone()), private)
        };
        let input = whole.sub_region(start / 2..)?.sub_region(start - start / 2..)?;
        for (index, &position) in positions.iter().flatten().enumerate() {
            twins[far].model[position] = items[start + index];
        }
        if run == stride {
            region.put(pe, at, input.sub_region(..len)?).await
        } else {
            region.put_strided(pe, at, run, stride, input.sub_region(..len)?).await
        }
    } else {
        let mut private = vec![[0; 3]; len];
        let out = if uses_window { (&window).into() } else { RdmaOutput::from(&mut private) };
        let outcome = if run == stride {
            region.get_into(pe, at, out).await
        } else {
            region.get_strided(pe, at, run, stride, out).await
        };
        let items = Vec::from_iter(positions.iter().flatten().map(|&at| twins[far].model[at]));
        if uses_window {
            twins[near].model[start..][..items.len()].copy_from_slice(&items);
        } else {
            assert_eq!(private[..items.len()], items, "{rng:?}");
        }
        outcome
    };
    let expected = positions.map(drop).ok_or(ErrorKind::OutOfBounds);
    assert_eq!(outcome.map_err(|error| error.kind()), expected, "{rng:?}");
    for Twin { region, pe, model } in [&twins[far], &twins[near]] {
        assert_eq!(region.get(*pe, ..).await?, *model, "{rng:?}");
    }
    assert_eq!(region.get(pe, ..).await?, twins[far].model[place], "{rng:?}");
    Ok(())
}

with_and_without_rdma!(pes = [1, 2], random_copies_do_what_they_would_to_a_vec);
async fn random_copies_do_what_they_would_to_a_vec(world: World) -> Result<()> {
    let (me, model) = (world.my_pe(), noise::<Item>(0, LEN));
    for seed in 0..SEEDS {
        let (pe, [shared, one_sided]) = next_door(&world, &model).await?;
        let own = OneSidedMemoryRegion::<Item>::from_input(&world, &model).await?.into();
        let mut twins = [(shared, pe), (one_sided, pe), (own, me)].map(|(region, pe)| Twin {
            region,
            pe,
            model: model.clone(),
        });
        let mut rng = Rng::with_seed(seed + SEEDS * me as u64);
        for _ in 0..STEPS {
            step(&mut rng, me, &mut twins).await?;
        }
    }
    Ok(())
}
