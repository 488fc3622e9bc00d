//! Handles that are turned into bytes by other means than a message's own encoding.

use lamellar::prelude::*;
use lamellar::{ErrorKind, MemoryRegion, Result};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::subject::{CONTENTS, KINDS, Kind, Subject, Witness};
use crate::support::{expect_error, next_pe, with_and_without_rdma};

with_and_without_rdma!(pes = 2, a_handle_is_refused_outside_a_message);
async fn a_handle_is_refused_outside_a_message(world: World) -> Result<()> {
    for kind in KINDS {
        let (subject, watch) = Subject::new(&world, kind).await?;
        let refusal = serde_json::to_vec(&subject).unwrap_err().to_string();
        assert!(refusal.contains("only inside a message"), "{refusal}");
        let in_handler = remote!(|_, subject: Subject| -> String {
            serde_json::to_vec(&subject).unwrap_err().to_string()
        });
        assert_eq!(world.spawn(next_pe(&world), in_handler).await?, refusal);
        watch.assert_dropped_once().await?;
    }
    Ok(())
}

/// Travels as a byte field of JSON, which the receiver decodes in every way that it can think of.
struct Smuggled {
    subject: Subject,
    bytes: Vec<u8>,
    twin: Option<Subject>,
    accepted_as: Vec<String>,
}

impl Smuggled {
    fn new(subject: Subject) -> Self {
        Self { subject, bytes: Vec::new(), twin: None, accepted_as: Vec::new() }
    }
}

impl Serialize for Smuggled {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::to_vec(&self.subject).unwrap().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Smuggled {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Vec::<u8>::deserialize(deserializer)?;
        let decode = || serde_json::from_slice(&bytes).map_err(D::Error::custom);
        let (subject, twin) = (decode()?, Some(decode()?));
        let accepted_as = accepted_forgeries(&serde_json::from_slice(&bytes).unwrap());
        Ok(Self { subject, bytes, twin, accepted_as })
    }
}

/// A `Darc` or a team is encoded as an id, and a region as its id, team, start and length.
fn accepted_forgeries(subject: &Value) -> Vec<String> {
    fn is<T: DeserializeOwned>(value: &Value) -> bool {
        T::deserialize(value).is_ok()
    }
    let id = subject.get("Darc").unwrap_or(&subject["Region"][0]);
    let other_id = json!(id.as_u64().unwrap() + 1);
    let region = |start, len| json!([id, subject["Region"][1], start, len]);
    let whole = region(0, CONTENTS.len());
    let attempts = [
        ("Darc", is::<Darc<Witness>>(id)),
        ("Shared", is::<SharedMemoryRegion<u64>>(&whole)),
        ("OneSided", is::<OneSidedMemoryRegion<u64>>(&whole)),
        ("a team", is::<Team>(id)),
        ("a Darc of another type", is::<Darc<u64>>(id)),
        ("another Darc", is::<Darc<Witness>>(&other_id)),
        ("items of the same size", is::<MemoryRegion<f64>>(&whole)),
        ("longer items", is::<MemoryRegion<[u64; 2]>>(&whole)),
        ("more items", is::<MemoryRegion<u64>>(&region(1, CONTENTS.len()))),
        ("a range that overflows", is::<MemoryRegion<u64>>(&region(usize::MAX, 2))),
    ];
    attempts.iter().filter(|(_, accepted)| *accepted).map(|(name, _)| name.to_string()).collect()
}

with_and_without_rdma!(pes = [1, 2], a_byte_field_decodes_twice_but_as_no_other_type);
async fn a_byte_field_decodes_twice_but_as_no_other_type(world: World) -> Result<()> {
    for kind in KINDS {
        let (subject, mut watch) = Subject::new(&world, kind).await?;
        // Alive on every PE with the next id, but not in the message.
        let bystander = Darc::new(&world, Witness::default()).await?;
        let smuggled = Smuggled::new(subject);
        let unpack = remote!(|_, smuggled: Smuggled| -> (Subject, Vec<String>) {
            smuggled.subject.assert_usable().await;
            (smuggled.twin.unwrap(), smuggled.accepted_as)
        });
        let (twin, accepted_as) = world.spawn(next_pe(&world), unpack).await?;
        assert_eq!(accepted_as, [format!("{kind:?}")]);
        watch.assert_alive().await?;
        twin.assert_usable().await;
        drop((twin, bystander));
        watch.assert_dropped_once().await?;
    }
    Ok(())
}

/// Bytes that the receiver takes for a handle, although the sender put none in.
#[derive(Serialize)]
struct Replayed(Vec<u8>);

impl<'de> Deserialize<'de> for Replayed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Smuggled::deserialize(deserializer).map(|smuggled| Self(smuggled.bytes))
    }
}

async fn assert_refused(world: &World, kind: Kind, bytes: &[u8]) {
    const REFUSAL: &str = "only while the message";
    let refusal = serde_json::from_slice::<Subject>(bytes).unwrap_err().to_string();
    assert!(refusal.contains(REFUSAL), "{kind:?}: {refusal}");
    let replayed = Replayed(bytes.to_vec());
    let replay = remote!(|_, replayed: Replayed| drop(replayed));
    expect_error(world.spawn(next_pe(world), replay).await, ErrorKind::Codec, REFUSAL);
}

with_and_without_rdma!(pes = [1, 2], bytes_kept_from_a_message_are_no_handle);
async fn bytes_kept_from_a_message_are_no_handle(world: World) -> Result<()> {
    for kind in KINDS {
        let (subject, watch) = Subject::new(&world, kind).await?;
        let smuggled = Smuggled::new(subject.clone());
        let keep = remote!(|_, smuggled: Smuggled| -> Vec<u8> { smuggled.bytes });
        let bytes = world.spawn(next_pe(&world), keep).await?;
        assert_refused(&world, kind, &bytes).await;
        drop(subject);
        watch.assert_dropped_once().await?;
        assert_refused(&world, kind, &bytes).await;
    }
    Ok(())
}

/// Carries a handle that the receiver never decodes.
struct Unread {
    subject: Option<Subject>,
    fails: bool,
}

impl Serialize for Unread {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (serde_json::to_vec(&self.subject).unwrap(), self.fails).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Unread {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match <(Vec<u8>, bool)>::deserialize(deserializer)? {
            (_, true) => Err(D::Error::custom("as asked")),
            (_, fails) => Ok(Self { subject: None, fails }),
        }
    }
}

with_and_without_rdma!(pes = [1, 2], a_handle_that_is_never_decoded_is_released);
async fn a_handle_that_is_never_decoded_is_released(world: World) -> Result<()> {
    for kind in KINDS {
        let (subject, watch) = Subject::new(&world, kind).await?;
        let [ignored, failed] =
            [(subject.clone(), false), (subject, true)].map(|(subject, fails)| {
                let unread = Unread { subject: Some(subject), fails };
                world.spawn(next_pe(&world), remote!(|_, unread: Unread| drop(unread)))
            });
        ignored.await?;
        expect_error(failed.await, ErrorKind::Codec, "as asked");
        watch.assert_dropped_once().await?;
    }
    Ok(())
}
