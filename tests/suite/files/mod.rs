//! `lamellar::io`, and the examples that are built on it.

mod csv;
mod lines;
mod programs;
mod writing;

use std::fs;
use std::path::PathBuf;

use lamellar::prelude::*;
use lamellar::{Result, Value};
use tempfile::TempDir;

/// A folder that rank 0 makes, and removes when it drops this.
struct Folder {
    path: PathBuf,
    owner: Option<TempDir>,
    team: Team,
}

impl Folder {
    async fn new(team: &Team) -> Result<Self> {
        let owner = (team.my_pe() == 0).then(|| TempDir::new().unwrap());
        let path = team.broadcast_value(0, owner.as_ref().map(|it| it.path().to_owned())).await?;
        Ok(Self { path, owner, team: team.clone() })
    }

    /// Rank 0 writes its `contents`, once nobody reads the file.
    async fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path.join(name);
        self.team.barrier().await?;
        if self.owner.is_some() {
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(&path, contents)?;
        }
        self.team.barrier().await.map(|()| path)
    }
}

/// All members' records in rank order, or the first error.
async fn everything<T: Value>(
    team: &Team,
    mine: impl Iterator<Item = Result<T>>,
) -> Result<Vec<T>> {
    let mine: Vec<T> = team.agree(mine.collect::<Result<_>>()).await?;
    Ok(team.all_gather_value(mine).await?.into_iter().flatten().collect())
}
