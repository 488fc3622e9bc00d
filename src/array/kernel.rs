//! The loops that an owner runs. The built-in ones work on bytes, so no message is generic.

use bytemuck::{Pod, bytes_of, cast_slice_mut, pod_read_unaligned};
use lamellar_core::support::{GROUP, LOOK_AHEAD, prefetch};

/// A batch of updates to a part's elements.
#[derive(Clone, Copy)]
pub(super) struct Updates<'a> {
    pub(super) places: &'a [u32],
    /// One for each place, or one for all. They need not be aligned.
    pub(super) arguments: &'a [u8],
    /// Whether the results are wanted.
    pub(super) fetches: bool,
}

impl Updates<'_> {
    #[inline(always)]
    pub(super) fn run<T: Pod, A: Pod, R: Pod>(
        self,
        part: &mut [u8],
        apply: impl Fn(&mut T, A) -> R,
    ) -> Vec<u8> {
        let (items, Self { places, arguments, fetches }) = (cast_slice_mut::<u8, T>(part), self);
        let mut done = 0;
        if const { size_of::<A>() <= 8 } && !fetches && arguments.len() == size_of::<A>() {
            let (argument, groups) = (pod_read_unaligned(arguments), places.as_chunks::<GROUP>().0);
            for (index, &group) in groups.iter().enumerate() {
                fetch_group_ahead(items, groups, index);
                for &place in &group {
                    apply(&mut items[place as usize], argument);
                }
            }
            done = groups.len() * GROUP;
        }
        let places = &places[done..];
        let stride = if arguments.len() > size_of::<A>() { size_of::<A>() } else { 0 };
        let mut results = vec![0; if fetches { places.len() * size_of::<R>() } else { 0 }];
        for (index, &place) in places.iter().enumerate() {
            fetch_ahead(items, places, index);
            let argument = pod_read_unaligned(&arguments[index * stride..][..size_of::<A>()]);
            let result = apply(&mut items[place as usize], argument);
            if fetches {
                results[index * size_of::<R>()..][..size_of::<R>()]
                    .copy_from_slice(bytes_of(&result));
            }
        }
        results
    }

    /// Stores each argument. With `compares`, arguments are `[current, new]` pairs for a
    /// compare-exchange.
    pub(super) fn exchange(self, part: &mut [u8], size: usize, compares: bool) -> Vec<u8> {
        fn sized<const N: usize>(updates: Updates<'_>, part: &mut [u8], compares: bool) -> Vec<u8> {
            match compares {
                false => updates.run(part, std::mem::replace::<[u8; N]>),
                true => updates.run(part, |item: &mut [u8; N], [current, new]: [[u8; N]; 2]| {
                    std::mem::replace(item, if *item == current { new } else { *item })
                }),
            }
        }
        match size {
            4 => return sized::<4>(self, part, compares),
            8 => return sized::<8>(self, part, compares),
            _ => {}
        }
        let mut results = Vec::new();
        let arguments = self.arguments.chunks(if compares { 2 * size } else { size }).cycle();
        for (&place, argument) in self.places.iter().zip(arguments) {
            let item = &mut part[place as usize * size..][..size];
            results.extend_from_slice(if self.fetches { item } else { &[] });
            if !compares || argument.starts_with(item) {
                item.copy_from_slice(&argument[argument.len() - size..]);
            }
        }
        results
    }
}

#[inline(always)]
fn fetch_ahead<T>(items: &[T], places: &[u32], index: usize) {
    if let Some(&place) = places.get(index + LOOK_AHEAD) {
        prefetch(items.as_ptr().wrapping_add(place as usize));
    }
}

#[inline(always)]
fn fetch_group_ahead<T>(items: &[T], groups: &[[u32; GROUP]], index: usize) {
    if let Some(later) = groups.get(index + LOOK_AHEAD / GROUP) {
        for &place in later {
            prefetch(items.as_ptr().wrapping_add(place as usize));
        }
    }
}

pub(super) fn load(part: &[u8], size: usize, places: &[u32]) -> Vec<u8> {
    fn sized<const N: usize>(part: &[u8], places: &[u32]) -> Vec<u8> {
        let items = part.as_chunks::<N>().0;
        let (mut loaded, load) = (Vec::with_capacity(places.len()), |&place| items[place as usize]);
        let later = places.get(LOOK_AHEAD..).unwrap_or_default();
        loaded.extend(places.iter().zip(later).map(|(place, &later)| {
            prefetch(items.as_ptr().wrapping_add(later as usize));
            load(place)
        }));
        loaded.extend(places[later.len()..].iter().map(load));
        loaded.into_flattened()
    }
    match size {
        1 => sized::<1>(part, places),
        4 => sized::<4>(part, places),
        8 => sized::<8>(part, places),
        16 => sized::<16>(part, places),
        _ => places
            .iter()
            .map(|&place| &part[place as usize * size..][..size])
            .collect::<Vec<_>>()
            .concat(),
    }
}
