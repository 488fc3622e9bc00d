//! A serde `with` module for the runtime's own types, which writes a value as its positional bytes.
//! The type's `Serialize` and `Deserialize` are then compiled once, and not for each of the codec's
//! encoders and decoders.

use serde::{Deserializer, Serializer, de, ser};

use super::{Value, bulk};

/// Serialises `value`.
pub fn serialize<T: Value, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    bulk::serialize(&super::to_bytes(value).map_err(ser::Error::custom)?, serializer)
}

/// Deserialises what [`serialize`] wrote.
pub fn deserialize<'de, T: Value, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    decode(&bulk::deserialize::<Vec<u8>, D>(deserializer)?).map_err(de::Error::custom)
}

#[inline(never)]
fn decode<T: Value>(bytes: &[u8]) -> crate::Result<T> {
    super::decode(bytes)
}
