//! Checks of one member's arguments to a collective.

use super::signature::{Collective, Signature};
use crate::{Error, ErrorKind, Result, Team};

/// Takes the place of a collective call for which this member has no valid arguments. The other members'
/// call fails with `error`, and the team stays usable.
#[track_caller]
pub fn refuse(team: &Team, error: Error) -> impl Future<Output = Result<()>> + Send {
    team.open(Signature::of(Collective::Refusal), Err(error)).finish_with(|_| ())
}

impl Team {
    pub(super) fn check_counts(&self, len: usize, counts: &[usize]) -> Result<()> {
        self.check_blocks("counts", counts.len(), 1)?;
        let (pe, total) =
            (self.engine().my_pe, counts.iter().map(|&count| count as u128).sum::<u128>());
        if total == len as u128 {
            return Ok(());
        }
        let message =
            format!("`outgoing` has {len} items on PE {pe}, but `counts` add up to {total}");
        Err(Error::on_pe(ErrorKind::Mismatch, pe, message))
    }

    #[inline]
    pub(super) fn check_root(&self, root: usize) -> Result<()> {
        self.to_world(root).map(drop)
    }

    /// Checks that the argument `name`, of `len` items, has a `block` for each member.
    #[inline]
    pub(super) fn check_blocks(&self, name: &str, len: usize, block: usize) -> Result<()> {
        if self.num_pes().checked_mul(block) == Some(len) {
            Ok(())
        } else {
            Err(self.wrong_length(name, len, block))
        }
    }

    #[cold]
    fn wrong_length(&self, name: &str, len: usize, block: usize) -> Error {
        let (pe, size) = (self.engine().my_pe, self.num_pes());
        let needed = size as u128 * block as u128;

        let message = format!(
            "`{name}` has {len} items on PE {pe}, but needs {needed}: {block} for each of {size} PEs"
        );
        Error::on_pe(ErrorKind::Mismatch, pe, message)
    }

    pub(super) fn check_root_blocks(
        &self,
        root: usize,
        name: &str,
        len: usize,
        block: usize,
    ) -> Result<()> {
        if root == self.my_pe() {
            self.check_blocks(name, len, block)
        } else {
            self.check_root(root)
        }
    }
}
