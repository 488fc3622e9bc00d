//! The world ranks of a team's members.

use lamellae::sort_by_number;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Members {
    /// Evenly spaced ranks, as in the world and in the rows and columns of a grid. They need no table.
    Strided { first: u32, stride: u32, len: u32 },
    Listed {
        pes: Box<[u32]>,
        /// The team's ranks, in ascending order of their world ranks.
        by_pe: Box<[u32]>,
    },
}

impl Members {
    pub(super) fn world(num_pes: usize) -> Self {
        Self::Strided { first: 0, stride: 1, len: num_pes as u32 }
    }

    /// `pes` is not empty, and has no repeats.
    pub(crate) fn new(pes: &[usize]) -> Self {
        let stride = pes.get(1).map_or(1, |second| second.saturating_sub(pes[0]));
        if pes.windows(2).all(|pair| pair[0] + stride == pair[1]) {
            return Self::Strided {
                first: pes[0] as u32,
                stride: stride as u32,
                len: pes.len() as u32,
            };
        }
        let mut by_pe: Box<[_]> = (0..pes.len() as u32).collect();
        sort_by_number(&mut by_pe, |&rank| pes[rank as usize] as u64);
        Self::Listed { pes: pes.iter().map(|&pe| pe as u32).collect(), by_pe }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Strided { len, .. } => *len as usize,
            Self::Listed { pes, .. } => pes.len(),
        }
    }

    #[inline]
    pub(super) fn pe_of(&self, rank: usize) -> Option<usize> {
        match *self {
            Self::Strided { first, stride, len } => {
                (rank < len as usize).then(|| first as usize + rank * stride as usize)
            }
            Self::Listed { ref pes, .. } => pes.get(rank).map(|&pe| pe as usize),
        }
    }

    pub(super) fn rank_of(&self, pe: usize) -> Option<usize> {
        let pe = u32::try_from(pe).ok()?;
        match *self {
            Self::Strided { first, stride, len } => {
                let distance = pe.checked_sub(first)?;
                (distance % stride == 0 && distance / stride < len)
                    .then_some((distance / stride) as usize)
            }
            Self::Listed { ref pes, ref by_pe } => {
                let found = by_pe.binary_search_by_key(&pe, |&rank| pes[rank as usize]);
                found.ok().map(|at| by_pe[at] as usize)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_and_world_ranks_are_each_others_inverse() {
        let lists: [(&[usize], bool); 5] = [
            (&[4], true),
            (&[2, 5, 8], true),
            (&[2, 5, 9], false),
            (&[8, 5, 2], false),
            (&[3, 0], false),
        ];
        for (pes, is_strided) in lists {
            let members = Members::new(pes);
            assert_eq!(matches!(members, Members::Strided { .. }), is_strided);
            for number in 0..13 {
                assert_eq!(members.pe_of(number), pes.get(number).copied());
                assert_eq!(members.rank_of(number), pes.iter().position(|&pe| pe == number));
            }
        }
    }
}
