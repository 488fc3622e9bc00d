//! Serialisation of handles inside values.
//!
//! A handle encodes as its object's id. The counted references travel beside the value, in a list
//! that the runtime writes and reads and that serde reaches through a thread-local. Decoding only
//! clones from that list, so bytes that a user makes up or copies cannot forge a handle or corrupt a
//! count.

use std::cell::RefCell;
use std::thread::LocalKey;

use lamellae::sort_by_number;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::ObjectRef;

type List = RefCell<Option<Vec<ObjectRef>>>;

thread_local! {
    static OUTGOING: List = const { RefCell::new(None) };
    static INCOMING: List = const { RefCell::new(None) };
}

/// Installs the thread's handle list while one value is encoded or decoded.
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

    /// Lets the thread decode the handles that it has encoded in the enclosing scope.
    pub(crate) fn decoding_outgoing() -> Self {
        let outgoing = OUTGOING.try_with(|list| list.borrow().clone());
        let mut refs = outgoing.unwrap_or_default().unwrap_or_default();
        sort_by_number(&mut refs, |object_ref| object_ref.id);
        Self::decoding(refs)
    }

    fn enter(list: &'static LocalKey<List>, refs: Vec<ObjectRef>) -> Self {
        // An exiting thread may have destroyed its list. Encoding or decoding a handle then fails.
        Self { list, outer: list.try_with(|list| list.replace(Some(refs))).unwrap_or_default() }
    }

    /// Ends the scope, and returns the references that were encoded or available for decoding.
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

/// Decodes a handle. `make` returns `None` if the object is not of the type named `what`.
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

/// Gives an [`ObjectRef`] serde support, so that it can be a field of another handle type.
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
