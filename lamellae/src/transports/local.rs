//! PEs as threads of one process.

use crate::contract::{Error, ForkGuard, Lamellae, Result};
use crate::rings::Mesh;

/// Makes the ends of a job of `num_pes`, in PE order.
///
/// # Errors
/// `num_pes` is 0, or their rings cannot be mapped.
pub fn mesh(num_pes: usize) -> Result<Vec<impl Lamellae>> {
    if num_pes == 0 {
        return Err(Error::config("a job needs at least one PE"));
    }
    Ok(Mesh::all_ends("local", num_pes)?.into_iter().map(ForkGuard::new).collect())
}
