//! What `#[am]` accepts arrives unchanged, and a message that cannot be encoded harms no other.

mod attributes;
mod limits;
mod oracle;
mod random;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::marker::PhantomData;

use lamellar::prelude::*;
use lamellar::{ErrorKind, Registered, Result, Value};
use serde::ser::{Error as _, SerializeTuple};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::support::{Counter, expect_error, next_pe};

macro_rules! echoes {
    ($($message:ty),*) => {$(
        impl ActiveMessage for $message {
            type Output = Self;

            async fn exec(self, _: &AmContext) -> Self {
                self
            }
        }
    )*};
}
echoes!(Shape, Vectors, Annotated, Transparent, Bounded<u16, 2>, Tree<i8>, OwnBound<u8>);

async fn assert_echoed<M>(world: &World, message: M)
where
    M: ActiveMessage<Output = M> + Registered + Clone + Debug + PartialEq,
{
    assert_eq!(world.spawn(next_pe(world), message.clone()).await.unwrap(), message);
}

#[am]
#[derive(Clone, Debug, PartialEq)]
enum Shape {
    Point,
    Path(Vec<f32>),
    Label(char, String),
    Group { parts: Vec<Shape>, tags: BTreeMap<String, Option<u8>> },
}

#[lamellar::test]
async fn every_kind_of_variant(world: World) {
    let parts = vec![Shape::Point, Shape::Path(vec![0.5, -1.0]), Shape::Label('é', "text".into())];
    assert_echoed(&world, Shape::Group { parts, tags: [("tag".into(), Some(1))].into() }).await;
}

type Samples = Vec<f64>;

#[am]
#[derive(Clone, Debug, Default, PartialEq)]
struct Vectors {
    /// Three bytes, so that what follows is not aligned.
    bytes: Vec<u8>,
    aliased: Samples,
    boxed: Box<[i128]>,
    flags: Vec<bool>,
    nested: Vec<Vec<usize>>,
}

#[lamellar::test]
async fn vectors_of_numbers(world: World) {
    let full = Vectors {
        bytes: vec![1, 2, 3],
        aliased: vec![f64::MIN_POSITIVE, f64::INFINITY],
        boxed: [i128::MIN, -1].into(),
        flags: vec![true, false],
        nested: vec![vec![], vec![usize::MAX]],
    };
    assert_echoed(&world, full).await;
    assert_echoed(&world, Vectors::default()).await;
}

#[am]
#[derive(Debug, PartialEq)]
struct Annotated {
    #[serde(skip)]
    cache: Vec<u8>,
    #[serde(rename = "other")]
    renamed: Vec<u8>,
}

#[am]
#[derive(Clone, Debug, PartialEq)]
#[serde(transparent)]
struct Transparent(Vec<u32>);

#[lamellar::test]
async fn serde_attributes_are_kept(world: World) -> Result<()> {
    let echo = world.spawn(next_pe(&world), Annotated { cache: vec![1], renamed: vec![2] }).await?;
    assert_eq!(echo, Annotated { cache: vec![], renamed: vec![2] });
    assert_echoed(&world, Transparent(vec![3])).await;
    Ok(())
}

#[am(instances(Bounded<u16, 2>))]
#[derive(Clone, Debug, PartialEq)]
struct Bounded<T: Value, const N: usize> {
    bare: T,
    items: Vec<T>,
    optional: Option<T>,
    array: [T; N],
    marker: PhantomData<T>,
}

#[am(instances(Tree<i8>))]
#[derive(Clone, Debug, PartialEq)]
enum Tree<T> {
    Leaf(T),
    Node(Vec<(T, Tree<T>)>),
}

#[am(instances(OwnBound<u8>))]
#[derive(Clone, Debug, PartialEq)]
#[serde(bound = "T: Serialize + serde::de::DeserializeOwned")]
struct OwnBound<T>(Vec<T>, Option<T>);

#[lamellar::test]
async fn generic_types(world: World) {
    let marker = PhantomData;
    let bounded = Bounded { bare: 1, items: vec![2], optional: Some(3), array: [4, 5], marker };
    assert_echoed(&world, bounded).await;
    assert_echoed(&world, Tree::Node(vec![(1, Tree::Leaf(2))])).await;
    assert_echoed(&world, OwnBound(vec![1], None)).await;
}

/// A value that goes wrong after part of it has been written.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fragile {
    Intact,
    Fails,
    Panics,
    Unreadable,
}

impl Serialize for Fragile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut pair = serializer.serialize_tuple(2)?;
        pair.serialize_element(&u64::MAX)?;
        match self {
            Self::Fails => return Err(S::Error::custom("it broke")),
            Self::Panics => panic!("it broke"),
            _ => pair.serialize_element(&(*self == Self::Intact))?,
        }
        pair.end()
    }
}

impl<'de> Deserialize<'de> for Fragile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match <(u64, bool)>::deserialize(deserializer)? {
            (u64::MAX, true) => Ok(Self::Intact),
            _ => Err(serde::de::Error::custom("it broke")),
        }
    }
}

#[am]
struct Carry(Fragile, u32);

impl ActiveMessage for Carry {
    type Output = u32;

    async fn exec(self, _: &AmContext) -> u32 {
        self.1
    }
}

#[lamellar::test(pes = [1, 2])]
async fn a_broken_request_spares_its_neighbours(world: World) -> Result<()> {
    let spawn = |value, number| world.spawn(next_pe(&world), Carry(value, number));
    for (broken, kind) in [
        (Fragile::Fails, ErrorKind::Codec),
        (Fragile::Panics, ErrorKind::Panicked),
        (Fragile::Unreadable, ErrorKind::Codec),
    ] {
        let [before, failed, after] =
            [spawn(Fragile::Intact, 1), spawn(broken, 2), spawn(Fragile::Intact, 3)];
        expect_error(failed.await, kind, "it broke");
        assert_eq!((before.await?, after.await?), (1, 3));
    }
    world.quiesce().await
}

#[lamellar::test(pes = [1, 2])]
async fn a_broken_send_spares_its_neighbours(world: World) -> Result<()> {
    static ARRIVED: Counter = Counter::new();
    let send = |value| {
        let arrive = remote!(|cx, value: Fragile| {
            assert_eq!(value, Fragile::Intact);
            ARRIVED.add(cx.team(), 1);
        });
        world.send(next_pe(&world), arrive)
    };
    send(Fragile::Intact).await?;
    expect_error(send(Fragile::Fails).await, ErrorKind::Codec, "it broke");
    send(Fragile::Intact).await?;
    expect_error(send(Fragile::Panics).await, ErrorKind::Panicked, "it broke");
    send(Fragile::Intact).await?;
    world.quiesce().await?;
    assert_eq!(ARRIVED.take(&world), 3);
    Ok(())
}

#[lamellar::test]
async fn a_broken_reply_is_an_error_for_the_caller(world: World) -> Result<()> {
    let pe = next_pe(&world);
    let fails = world.spawn(pe, remote!(|_| -> Fragile { Fragile::Fails }));
    let panics = world.spawn(pe, remote!(|_| -> Fragile { Fragile::Panics }));
    let unreadable = world.spawn(pe, remote!(|_| -> Fragile { Fragile::Unreadable }));
    let intact = world.spawn(pe, remote!(|_| -> Fragile { Fragile::Intact }));
    expect_error(fails.await, ErrorKind::Codec, "it broke");
    expect_error(panics.await, ErrorKind::Panicked, "it broke");
    expect_error(unreadable.await, ErrorKind::Codec, "it broke");
    assert_eq!(intact.await?, Fragile::Intact);
    world.quiesce().await
}

/// Sends a message to each PE while it is being encoded.
struct Chatty(Option<Team>);

static CHATTED: Counter = Counter::new();

impl Serialize for Chatty {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let team = self.0.as_ref().expect("only the original is encoded");
        for pe in 0..team.num_pes() {
            drop(team.spawn(pe, remote!(|cx| _ = CHATTED.add(cx.team(), 1))));
        }
        serializer.serialize_unit()
    }
}

impl<'de> Deserialize<'de> for Chatty {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <()>::deserialize(deserializer).map(|()| Self(None))
    }
}

#[lamellar::test(pes = [1, 2])]
async fn a_serialize_can_send(world: World) -> Result<()> {
    let chatty = Chatty(Some(Team::clone(&world)));
    let reply =
        world.spawn(next_pe(&world), remote!(|_, chatty: Chatty| -> bool { chatty.0.is_none() }));
    assert!(reply.await?);
    world.quiesce().await?;
    assert_eq!(CHATTED.take(&world), world.num_pes());
    Ok(())
}
