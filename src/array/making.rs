//! The constructors, and checkpoints. A constructor that reads no file begins all of its collective calls
//! before it returns its future, so that no other collective can come between them.

use std::any::type_name;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytemuck::{cast_slice, cast_slice_mut};
use memmap2::MmapMut;

use super::DistArray;
use super::layout::{Distribution, Layout};
use super::part::{Division, Part, allocate};
use crate::agreement::agree;
use crate::{Darc, Error, ErrorKind, Remote, Result, Team, at_caller, checkpoint};

impl<T: Remote> DistArray<T> {
    /// Makes `len` zeroed elements, dealt to the members of `team`. Collective.
    ///
    /// # Errors
    /// If the members' arguments differ or one lacks the memory, every member gets an error and the
    /// team stays usable. See also [Collectives](Team#collectives).
    #[track_caller]
    pub fn new(
        team: &Team,
        len: usize,
        layout: Distribution,
    ) -> impl Future<Output = Result<Self>> + Send {
        Self::round_robin(team, len, layout, |_, _| {})
    }

    /// As [`new`](Self::new), with each element made from its index, on its own PE. Collective.
    #[track_caller]
    pub fn from_fn(
        team: &Team,
        len: usize,
        layout: Distribution,
        mut element: impl FnMut(usize) -> T,
    ) -> impl Future<Output = Result<Self>> + Send {
        Self::round_robin(team, len, layout, move |layout, items| {
            (0..)
                .zip(items)
                .for_each(|(place, item)| *item = element(layout.index_of(team.my_pe(), place)));
        })
    }

    /// Joins the members' `items`, of any lengths, in rank order. Each PE keeps its own. Collective.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    #[track_caller]
    pub fn from_local(team: &Team, items: Vec<T>) -> impl Future<Output = Result<Self>> + Send {
        let memory = allocate::<T>(items.len()).map(|mut memory| {
            memory.copy_from_slice(cast_slice(&items));
            memory
        });
        Self::join(team, format!("each PE's own `{}`", type_name::<T>()), memory, None)
    }

    /// An array from the [checkpoint] in the folder `path`. Collective.
    #[track_caller]
    pub fn load_checkpoint(
        team: &Team,
        path: impl AsRef<Path>,
        layout: Distribution,
    ) -> impl Future<Output = Result<Self>> + Send {
        at_caller(checkpoint::load_array(team, path.as_ref().to_owned(), layout))
    }

    /// Saves the elements as a [checkpoint] in the folder `path`. Collective.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> impl Future<Output = Result<()>> + Send {
        at_caller(checkpoint::save_array(self, path.as_ref().to_owned()))
    }

    #[track_caller]
    fn round_robin(
        team: &Team,
        len: usize,
        distribution: Distribution,
        fill: impl FnOnce(&Layout, &mut [T]),
    ) -> impl Future<Output = Result<Self>> + Send {
        let layout = Layout::round_robin(len, team.num_pes(), distribution);
        let mut memory = match distribution {
            Distribution::BlockCyclic(0) => {
                Err(Error::new(ErrorKind::Config, "a block cannot have 0 elements"))
            }
            _ => allocate::<T>(layout.places(team.my_pe(), &(0..len)).end),
        };
        if let Ok(memory) = &mut memory {
            fill(&layout, cast_slice_mut(memory));
        }
        Self::join(
            team,
            format!("{len} × `{}` in {distribution:?}", type_name::<T>()),
            memory,
            Some(layout),
        )
    }

    #[track_caller]
    fn join(
        team: &Team,
        description: String,
        memory: Result<MmapMut>,
        layout: Option<Layout>,
    ) -> impl Future<Output = Result<Self>> + Send {
        let own_len = |memory: &MmapMut| layout.is_none().then(|| memory.len() / size_of::<T>());
        let agreed =
            agree(team, "arrays", description, memory.as_ref().map(own_len).map_err(Error::clone));
        let cell = Arc::new(OnceLock::new());
        let part = Darc::new(team, Part::new::<T>(memory.ok(), cell.clone()));
        async move {
            let len = agreed.await.map(|agreed| {
                let layout = layout.unwrap_or_else(|| Layout::contiguous(&agreed.lens));
                let len = layout.len;
                cell.get_or_init(|| Division::new(layout, agreed.most_threads));
                len
            });
            let part = part.await;
            Ok(Self { len: len?, part: part?, start: 0, item: PhantomData })
        }
    }
}
