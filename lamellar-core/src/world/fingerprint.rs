//! A fingerprint of the program, to check that all PEs run the same build.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;

use lamellae::platform;

use crate::{Error, ErrorKind, Result};

/// A hash of the handlers and of [the binaries](platform::hash_binaries).
pub(super) fn program_fingerprint(is_embedded: bool) -> Result<u64> {
    static FINGERPRINTS: [OnceLock<Result<u64>>; 2] = [const { OnceLock::new() }; 2];
    FINGERPRINTS[usize::from(is_embedded)].get_or_init(|| read_fingerprint(is_embedded)).clone()
}

fn read_fingerprint(is_embedded: bool) -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    crate::am::registry::fingerprint().hash(&mut hasher);
    platform::hash_binaries(&mut hasher, is_embedded).map_err(|cause| {
        Error::new(ErrorKind::Config, format!("cannot check that all PEs run one build: {cause}"))
    })?;
    Ok(hasher.finish())
}
