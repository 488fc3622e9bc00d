//! PEs as threads of one process.

use crate::mesh::{Arena, Mesh};
use crate::{Error, ErrorKind, Lamellae, Result};

/// Makes the ends of a job of `num_pes`, in PE order.
///
/// # Errors
/// `num_pes` is 0, or their rings cannot be mapped.
pub fn mesh(num_pes: usize) -> Result<Vec<impl Lamellae>> {
    if num_pes == 0 {
        return Err(Error::new(ErrorKind::Config, "a job needs at least one PE"));
    }
    let arena = Arena::create(num_pes)?;
    // SAFETY: the arena is new, and each PE comes up once.
    Ok((0..num_pes).map(|pe| unsafe { Mesh::new("local", arena.clone(), pe, ()) }).collect())
}
