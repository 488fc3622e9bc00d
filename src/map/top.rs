//! The entries of a map that have the highest scores.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;

use super::{DistMap, LocalEntries};
use crate::{Result, Value};

pub(super) async fn top_k<K: Value + Hash + Ord + Clone, V: Value + Clone, S: Value + Ord>(
    map: &DistMap<K, V>,
    k: usize,
    mut score: impl FnMut(&K, &V) -> S + Send,
) -> Result<Vec<(K, V)>> {
    map.team().barrier().await?;
    let choose = |entries: &mut LocalEntries<'_, K, V>| {
        let mut best = BTreeMap::new();
        for (key, value) in entries.iter() {
            let place = (Reverse(score(key, value)), key);
            if best.len() < k || best.last_key_value().is_some_and(|(last, _)| place < *last) {
                best.insert(place, value);
            }
            if best.len() > k {
                best.pop_last();
            }
        }
        let copy = |((score, key), value): ((_, &K), &V)| ((score, key.clone()), value.clone());
        Vec::from_iter(best.into_iter().map(copy))
    };
    let join = move |mut best: Vec<((Reverse<S>, K), V)>, more| {
        best.extend(more);
        best.sort_by(|a, b| a.0.cmp(&b.0));
        best.truncate(k);
        best
    };
    let best = map.team().all_reduce_value(map.with_local(choose).await?, join).await?;
    Ok(best.into_iter().map(|((_, key), value)| (key, value)).collect())
}
