//! Cryptographically secure random bytes.

use std::io;

use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

pub(crate) fn bytes<const N: usize>() -> io::Result<[u8; N]> {
    // The kernel fills up to 256 bytes in one call.
    const { assert!(N <= 256) };
    let mut random = [0; N];
    retry_on_intr(|| getrandom(&mut random, GetRandomFlags::empty()))?;
    Ok(random)
}
