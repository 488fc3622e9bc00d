//! How handles travel inside values.
//!
//! A handle encodes as its object's id. The counts travel beside the value, in a list that the
//! runtime writes and reads and that serde reaches through a thread-local. So no bytes that a user
//! makes up or copies can forge a handle or upset a count: decoding only clones from that list.

use std::cell::RefCell;
use std::thread::LocalKey;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::ObjectRef;

type List = RefCell<Option<Vec<ObjectRef>>>;

thread_local! {
    static OUTGOING: List = const { RefCell::new(None) };
    static INCOMING: List = const { RefCell::new(None) };
}

/// While this lives, the thread encodes or decodes one value.
pub(crate) struct Scope {
    list: &'static LocalKey<List>,
    outer: Option<Vec<ObjectRef>>,
}

impl Scope {
    pub(crate) fn encoding() -> Self {
        Self::enter(&OUTGOING, Vec::new())
    }

    pub(crate) fn decoding(refs: Vec<ObjectRef>) -> Self {
        Self::enter(&INCOMING, refs)
    }

    /// Lets the thread decode the handles that it has encoded in the scope around this one.
    pub(crate) fn decoding_outgoing() -> Self {
        let outgoing = OUTGOING.try_with(|list| list.borrow().clone());
        let mut refs = outgoing.unwrap_or_default().unwrap_or_default();
        refs.sort_by_key(|object_ref| object_ref.id);
        Self::decoding(refs)
    }

    fn enter(list: &'static LocalKey<List>, refs: Vec<ObjectRef>) -> Self {
        // A thread that is ending may have no list left, and then no handles can travel.
        Self { list, outer: list.try_with(|list| list.replace(Some(refs))).unwrap_or_default() }
    }

    /// The handles that were encoded, or that could be decoded.
    pub(crate) fn finish(self) -> Vec<ObjectRef> {
        self.list.try_with(RefCell::take).unwrap_or_default().unwrap_or_default()
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let _unused = self.list.try_with(|list| list.replace(self.outer.take()));
    }
}

pub(crate) fn serialize<S: Serializer>(
    object_ref: &ObjectRef,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let listed = OUTGOING
        .try_with(|list| list.borrow_mut().as_mut().map(|refs| refs.push(object_ref.clone())));
    match listed {
        Ok(Some(())) => serializer.serialize_u64(object_ref.id),
        _ => Err(ser::Error::custom("a handle can be serialised only inside a message")),
    }
}

/// Decodes a handle to an object that `make` takes as a `what`.
pub(crate) fn deserialize<'de, D: Deserializer<'de>, H>(
    deserializer: D,
    what: &str,
    make: impl FnOnce(ObjectRef) -> Option<H>,
) -> Result<H, D::Error> {
    let id = u64::deserialize(deserializer)?;
    let listed = INCOMING.try_with(|list| {
        let mut list = list.borrow_mut();
        let refs = list.as_mut()?;
        refs.binary_search_by_key(&id, |object_ref| object_ref.id)
            .ok()
            .map(|index| refs[index].clone())
    });
    let object_ref = listed.unwrap_or_default().ok_or_else(|| {
        de::Error::custom("a handle can be deserialised only while the message that carries it is")
    })?;
    make(object_ref).ok_or_else(|| de::Error::custom(format_args!("the handle is not a `{what}`")))
}

/// A handle as a field of something larger.
pub(crate) struct Listed<H>(pub(crate) H);

impl Serialize for Listed<&ObjectRef> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize(self.0, serializer)
    }
}

impl<'de> Deserialize<'de> for Listed<ObjectRef> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer, "handle", |object_ref| Some(Self(object_ref)))
    }
}
