use std::fs;
use std::path::PathBuf;

use lamellar::{Result, Team};
use tempfile::TempDir;

/// A folder that rank 0 makes, and removes when it drops this.
pub struct Folder {
    pub path: PathBuf,
    owner: Option<TempDir>,
    pub team: Team,
}

impl Folder {
    pub async fn new(team: &Team) -> Result<Self> {
        let owner = (team.my_pe() == 0).then(|| TempDir::new().unwrap());
        let path = team.broadcast_value(0, owner.as_ref().map(|it| it.path().to_owned())).await?;
        Ok(Self { path, owner, team: team.clone() })
    }

    /// Rank 0 writes its `contents`, once nobody reads the file.
    pub async fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path.join(name);
        self.team.barrier().await?;
        if self.owner.is_some() {
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(&path, contents)?;
        }
        self.team.barrier().await.map(|()| path)
    }
}
