//! Tagged transfers.

mod matching;
mod mistakes;
mod waiting;

use lamellar::{Result, Team};

use crate::support::data::{assert_same, junk, noise};

/// Receives a slice, which must be `noise(seed, len)`.
async fn expect_noise(team: &Team, source: usize, tag: u64, seed: usize, len: usize) -> Result<()> {
    let mut buffer = junk::<u8>(len);
    let received = team.receive_slice(source, tag, &mut buffer).await?;
    assert_eq!((received.source, received.len), (source, len));
    assert_same(&buffer, &noise(seed, len));
    Ok(())
}
