//! `lamellar::io`, and the examples that are built on it.

mod csv;
mod lines;
mod parquet;
mod programs;
mod writing;

use lamellar::prelude::*;
use lamellar::{Result, Value};

use crate::support::Folder;

/// All members' records in rank order, or the first error.
async fn everything<T: Value>(
    team: &Team,
    mine: impl Iterator<Item = Result<T>>,
) -> Result<Vec<T>> {
    let mine: Vec<T> = team.agree(mine.collect::<Result<_>>()).await?;
    Ok(team.all_gather_value(mine).await?.into_iter().flatten().collect())
}
