//! One compiled copy of a sort, for cold paths. Each use of `sort_by_key` would compile another.

/// Sorts by ascending `key`, and keeps the order of equal items.
pub fn sort_by_number<T>(items: &mut [T], mut key: impl FnMut(&T) -> u64) {
    if items.len() < 2 {
        return;
    }
    let keys = keys_of(items.len(), &mut |index| key(&items[index]));
    sort_by_swaps(keys, &mut |a, b| items.swap(a, b));
}

/// Each item's key and index.
fn keys_of(len: usize, key: &mut dyn FnMut(usize) -> u64) -> Vec<(u64, usize)> {
    (0..len).map(|index| (key(index), index)).collect()
}

fn sort_by_swaps(mut keys: Vec<(u64, usize)>, swap: &mut dyn FnMut(usize, usize)) {
    keys.sort_unstable();
    // Each place now names the item that belongs there. A place that is done names itself.
    for start in 0..keys.len() {
        let mut place = start;
        loop {
            let source = std::mem::replace(&mut keys[place].1, place);
            if source == start {
                break;
            }
            swap(place, source);
            place = source;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_stable_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for len in 0..100 {
            let mut items = Vec::from_iter((0..len).map(|index| (random.u64(..10), index)));
            let mut expected = items.clone();
            expected.sort_by_key(|item| item.0);
            sort_by_number(&mut items, |item| item.0);
            assert_eq!(items, expected);
        }
    }
}
