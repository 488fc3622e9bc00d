//! Checkpoints: folders that a container is saved to, and loaded from on any number of PEs.
//!
//! ```
//! use lamellar::checkpoint;
//! use lamellar::prelude::*;
//!
//! #[lamellar::main]
//! async fn main(world: World) -> lamellar::Result<()> {
//! #   let folder = tempfile::tempdir()?;
//! #   let path = folder.path();
//!     let add = |count: &mut u64, more| *count += more;
//!     let counts = match checkpoint::describe(&world, path).await? {
//!         Some(_) => DistMap::<String, u64>::load(&world, path, add).await?,
//!         None => DistMap::new(&world, add).await?,
//!     };
//!     counts.merge("runs".to_owned(), 1).await?;
//!     counts.save(path).await
//! }
//! ```
//!
//! A save includes every member's earlier updates, and no other may be under way. It replaces the
//! folder's checkpoint once all of it has been synced, so a kill or a full disk leaves the last good one.
//!
//! Each call is collective, must end before the team's next collective begins, and blocks the calling
//! thread while it reads or writes. Every member must see the folder.
//!
//! # Errors
//!
//! A call fails on every member if it does on any. Damage, a missing part, and another kind of container
//! or type of element are [`InvalidData`](ErrorKind::InvalidData). A save fails with
//! [`Codec`](ErrorKind::Codec) if an item would not load as it is, such as a handle or `Some(None)`.

mod array;
mod folder;
mod items;
mod manifest;
mod part;
mod type_names;

use std::fmt::{self, Display};
use std::path::Path;

pub(crate) use array::{load_array, save_array};
pub(crate) use folder::{Saved, Saving};
pub(crate) use items::ItemWriter;
use serde::{Deserialize, Serialize};
pub(crate) use type_names::value_type;

use crate::{Error, ErrorKind, Result, Team, at_caller};

/// What a checkpoint holds.
#[non_exhaustive]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// `array`, `map`, `set`, `bag` or `disjoint-set`.
    pub kind: String,
    /// The type of an element or a key, such as `f64`. A map has two, such as `String, u64`.
    pub item_type: String,
}

impl Contents {
    pub(crate) fn new(kind: &str, item_type: String) -> Self {
        // A type may have any name in serde, and the manifest has one line for it.
        Self { kind: kind.to_owned(), item_type: item_type.replace(char::is_control, " ") }
    }
}

impl Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}<{}>", self.kind, self.item_type)
    }
}

/// What the checkpoint in the folder `path` holds, or `None` if none has been saved there. Collective.
///
/// # Errors
/// Its manifest cannot be read, or is damaged.
#[track_caller]
pub fn describe(
    team: &Team,
    path: impl AsRef<Path>,
) -> impl Future<Output = Result<Option<Contents>>> + Send {
    let path = path.as_ref().to_owned();
    at_caller(async move { Ok(folder::read_manifest(team, &path).await?.map(|it| it.contents)) })
}

fn invalid(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidData, format!("{}: {cause}", path.display()))
}
