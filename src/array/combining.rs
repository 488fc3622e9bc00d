//! Combining repeated updates at the sender, so that a hot element's owner gets few of them.

use super::arithmetic::Job;
use super::buckets::Bucket;
use super::kernel::Updates;
use super::part::Part;
use super::request::Action;

/// A shorter bucket costs its owner less than the message does.
const SHORTEST: usize = 256;
const SAMPLES: usize = 32;
const CACHE_BITS: u32 = 10;

/// Whether a sample of `places` shows that combining would remove much of them.
fn has_many_repeats(places: &[u32]) -> bool {
    // The steps differ in length, so that no regular pattern of places looks like a single one.
    let sample: [u32; SAMPLES] =
        std::array::from_fn(|at| places[at * (places.len() / SAMPLES) + at % 7]);
    let repeats = (0..SAMPLES).filter(|&at| sample[..at].contains(&sample[at])).count();
    3 * repeats >= SAMPLES
}

/// Replaces a bucket's updates by fewer that have the same effect, if `action` allows that and it is
/// worthwhile. Their results are not wanted. `common` is the argument that they share, if they do. The
/// new updates share it too if they have no arguments of their own.
pub(super) fn combine(bucket: &mut Bucket, action: &Action, common: Option<&[u8]>, part: &Part) {
    if bucket.places.len() < SHORTEST {
        return;
    }
    let combiner = match action {
        Action::Store => None,
        Action::Arithmetic(arithmetic) => {
            let Some(combiner) = arithmetic.combiner() else { return };
            Some(combiner)
        }
        _ => return,
    };
    if !has_many_repeats(&bucket.places) {
        return;
    }
    // A direct-mapped cache numbers the places. One that is evicted gets a later number, so the order of
    // its updates is kept.
    let (mut cache, mut distinct) = (vec![u32::MAX; 1 << CACHE_BITS], Vec::new());
    for place in &mut bucket.places {
        let number =
            &mut cache[(place.wrapping_mul(0x9e37_79b9) >> (u32::BITS - CACHE_BITS)) as usize];
        if distinct.get(*number as usize) != Some(place) {
            *number = distinct.len() as u32;
            distinct.push(*place);
        }
        *place = *number;
    }
    if combiner.is_none() && common.is_some() {
        bucket.places = distinct;
        return;
    }
    let size = part.item_size;
    let (combiner, identity) = match combiner {
        Some(combiner) => (Action::Arithmetic(combiner), part.compute(combiner, Job::Reduce(&[]))),
        None => (Action::Store, vec![0; size]),
    };
    // Backed by the most aligned of the numbers.
    let mut backing = vec![0_u128; (distinct.len() * size).div_ceil(size_of::<u128>())];
    let joined = &mut bytemuck::cast_slice_mut(&mut backing)[..distinct.len() * size];
    joined.copy_from_slice(&identity.repeat(distinct.len()));
    let arguments = common.unwrap_or(&bucket.arguments);
    combiner.update(Updates { places: &bucket.places, arguments, fetches: false }, joined, part);
    (bucket.places, bucket.arguments) = (distinct, joined.to_vec());
}
