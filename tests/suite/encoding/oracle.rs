//! JSON as the judge of what a value should be on arrival, and the routes by which it can go.

use std::fmt::Debug;

use lamellar::prelude::*;
use lamellar::{Result, Value};
use serde::{Deserialize, Serialize};

use crate::support::{next_pe, previous_pe};

pub fn through_json<T: Value>(value: &T) -> Option<T> {
    serde_json::from_str(&serde_json::to_string(value).ok()?).ok()
}

/// Answers with what arrived, both as text and encoded again.
#[derive(Serialize, Deserialize)]
pub struct Echo<T>(pub T);

impl<T: Value + Debug> ActiveMessage for Echo<T> {
    type Output = (String, T);

    async fn exec(self, _: &AmContext) -> (String, T) {
        (format!("{:?}", self.0), self.0)
    }
}

struct Keeper<T>(Vec<T>);

impl<T: Value + Clone> Actor for Keeper<T> {
    type Message = T;
    type Reply = T;

    fn handle(&mut self, value: T, _: &mut ActorContext<'_, Self>) -> T {
        self.0.push(value.clone());
        value
    }
}

/// Every member gives the same `values`. A second trip must not change those `expected`.
pub async fn by_every_route<T>(team: &Team, values: &[T], expected: &[T]) -> Result<()>
where
    T: Value + Clone + Debug + PartialEq,
{
    let (next, owned) = (next_pe(team), || Vec::from(values).into_iter());

    let group = ActorGroup::new(team, Keeper(Vec::new())).await?;
    group.sender().send_all(owned().map(|value| (next, value))).await?;
    assert_eq!(group.end_epoch(|keeper| std::mem::take(&mut keeper.0)).await?, [expected]);
    assert_eq!(group.sender().ask_all(owned().map(|value| (next, value))).await?, expected);

    let messenger = team.register::<Echo<T>>().await?;
    for (value, expected) in owned().zip(expected) {
        assert_eq!(
            messenger.spawn(next, Echo(value)).await?,
            (format!("{expected:?}"), expected.clone())
        );
    }

    let map = DistMap::<usize, T>::new(team, |old, new| *old = new).await?;
    let keys = team.my_pe() * values.len()..(team.my_pe() + 1) * values.len();
    map.batch_insert(keys.clone().zip(owned())).await?;
    team.barrier().await?;
    assert_eq!(map.len().await?, team.num_pes() * values.len());
    team.barrier().await?;
    assert!(map.batch_remove(keys).await?.iter().flatten().eq(expected));

    // A member's own value is moved, and never encoded.
    if team.num_pes() > 1 {
        assert_eq!(team.all_gather_value(values.to_vec()).await?[previous_pe(team)], expected);
        let incoming = team.all_to_all_value(vec![values[0].clone(); team.num_pes()]).await?;
        assert_eq!(incoming[next], expected[0]);
    }
    Ok(())
}
