//! One handle type for every kind of object, and a way to see an object end.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use lamellar::prelude::*;
use lamellar::{MemoryRegion, Result};
use serde::{Deserialize, Serialize};

pub const CONTENTS: [u64; 4] = [11, 22, 33, 44];

/// Counts its drops.
#[derive(Debug, Default)]
pub struct Witness(pub Arc<AtomicUsize>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Darc,
    Shared,
    OneSided,
}

pub const KINDS: [Kind; 3] = [Kind::Darc, Kind::Shared, Kind::OneSided];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Subject {
    Darc(Darc<Witness>),
    Region(MemoryRegion<u64>),
}

impl Subject {
    /// Gives every member a handle. A one-sided region lives on the first. Collective.
    pub async fn new(team: &Team, kind: Kind) -> Result<(Self, Watch)> {
        team.quiesce().await?;
        let region: MemoryRegion<u64> = match kind {
            Kind::Darc => {
                let darc = Darc::new(team, Witness::default()).await?;
                let part = Part::Value(darc.0.clone());
                return Ok((Self::Darc(darc), Watch { team: team.clone(), kind, part }));
            }
            Kind::Shared => SharedMemoryRegion::from_input(team, &CONTENTS).await?.into(),
            Kind::OneSided => {
                let made = match team.my_pe() {
                    0 => Some(OneSidedMemoryRegion::from_input(team, &CONTENTS).await?),
                    _ => None,
                };
                team.broadcast_value(0, made).await?.into()
            }
        };
        let part = match region.owner() {
            Some(owner) if owner != team.my_pe() => Part::Elsewhere,
            _ => Part::Block { address: address_of(&region)?, successors: Vec::new() },
        };
        Ok((Self::Region(region), Watch { team: team.clone(), kind, part }))
    }

    /// As `new`, but only `holder` is left with a handle, and the rest have been accounted for.
    pub async fn held_by(team: &Team, kind: Kind, holder: usize) -> Result<(Option<Self>, Watch)> {
        let (subject, mut watch) = Self::new(team, kind).await?;
        let kept = Some(subject).filter(|_| team.my_pe() == holder);
        watch.assert_alive().await?;
        Ok((kept, watch))
    }

    pub async fn assert_usable(&self) {
        match self {
            Self::Darc(darc) => assert_eq!(darc.0.load(SeqCst), 0),
            Self::Region(region) => {
                let pe = region.owner().unwrap_or(region.team().num_pes() - 1);
                assert_eq!(region.get(pe, ..).await.unwrap(), CONTENTS);
            }
        }
    }
}

fn address_of(region: &MemoryRegion<u64>) -> Result<usize> {
    Ok(region.as_atomics()?.as_ptr().addr())
}

/// Sees this PE's part of an object, without a handle to it.
pub struct Watch {
    team: Team,
    kind: Kind,
    part: Part,
}

enum Part {
    Value(Arc<AtomicUsize>),
    /// The block freed last is reused first, so each freeing gives one successor this address.
    Block {
        address: usize,
        successors: Vec<OneSidedMemoryRegion<u64>>,
    },
    Elsewhere,
}

impl Watch {
    /// Quiesces first. Collective.
    pub async fn assert_alive(&mut self) -> Result<()> {
        self.assert_drops(0).await
    }

    /// Quiesces first. Collective.
    pub async fn assert_dropped_once(mut self) -> Result<()> {
        self.assert_drops(1).await
    }

    async fn assert_drops(&mut self, expected: usize) -> Result<()> {
        self.team.quiesce().await?;
        let drops = match &mut self.part {
            Part::Value(drops) => Some(drops.load(SeqCst)),
            Part::Block { address, successors } => {
                for _ in 0..4 {
                    successors.push(OneSidedMemoryRegion::new(&self.team, CONTENTS.len())?);
                }
                Some(successors.iter().filter(|next| address_of(next).unwrap() == *address).count())
            }
            Part::Elsewhere => None,
        };
        if let Some(drops) = drops {
            assert_eq!(drops, expected, "drops of {:?} on PE {}", self.kind, self.team.my_pe());
        }
        // No PE drops a handle while another still counts.
        self.team.barrier().await
    }
}
