//! Reads the files that large graphs come in, on all PEs at once: comments, and then rows of two numbers
//! and perhaps a weight. It gives up on anything else, which the reader on PE 0 then accepts or explains.

use std::path::Path;

use lamellar::io::{self, Lines};
use lamellar::prelude::*;
use serde::{Deserialize, Serialize};

/// What one PE has seen, or several in rank order.
#[derive(Default, Serialize, Deserialize)]
struct Summary {
    /// The words of a Matrix Market banner that comes before any row.
    banner: Option<Vec<String>>,
    /// The first row, which may be the size of a matrix.
    first: Option<([u64; 2], Option<String>)>,
    rows: u64,
    with_weight: u64,
    is_unusual: bool,
}

impl Summary {
    fn then(self, later: Self) -> Self {
        let is_late = later.banner.is_some() && (self.rows > 0 || self.banner.is_some());
        Self {
            banner: self.banner.or(later.banner),
            first: self.first.or(later.first),
            rows: self.rows + later.rows,
            with_weight: self.with_weight + later.with_weight,
            is_unusual: self.is_unusual || later.is_unusual || is_late,
        }
    }

    /// The number of vertices, if this is a whole Matrix Market file.
    fn matrix_order(&self, banner: &[String]) -> Option<u64> {
        let ([order, columns], entries) = self.first.as_ref()?;
        let words = Vec::from_iter(banner.iter().map(String::as_str));
        let ["%%matrixmarket", "matrix", "coordinate", field, "general" | "symmetric"] = words[..]
        else {
            return None;
        };
        let has_values = field == "pattern"
            || (["real", "integer"].contains(&field) && self.with_weight == self.rows);
        let is_whole = entries.as_ref()?.parse() == Ok(self.rows - 1);
        (has_values && is_whole && order == columns).then_some(*order)
    }

    /// A METIS file starts with its numbers of vertices and edges, and has a row for each vertex at most.
    fn may_be_metis(&self) -> bool {
        self.first.as_ref().is_some_and(|([vertices, edges], _)| {
            self.rows - 1 <= *vertices && *edges <= 2 * self.rows
        })
    }
}

/// This PE's share of the edges, and the number of vertices if the file declares it. Collective.
pub async fn read(
    team: &Team,
    path: &Path,
) -> lamellar::Result<Option<(Vec<[u64; 2]>, Option<u64>)>> {
    // A pipe could not be read again.
    let is_file = path != Path::new("-")
        && !path.starts_with("/dev")
        && !path.starts_with("/proc")
        && path.is_file();
    if !team.all_reduce_value(is_file, op::BitAnd).await? {
        return Ok(None);
    }
    let (mut edges, mut mine) = (Vec::new(), Summary::default());
    mine.is_unusual = read_share(io::lines(team, [path]).await?, &mut edges, &mut mine).is_none();
    let rows_before = team.exclusive_scan_value(mine.rows, 0, op::Sum).await?;
    let all = team.all_reduce_value(mine, Summary::then).await?;
    let Some(banner) = &all.banner else {
        return Ok((!all.is_unusual && !all.may_be_metis()).then_some((edges, None)));
    };
    let Some(order) = all.matrix_order(banner).filter(|_| !all.is_unusual) else { return Ok(None) };
    if rows_before == 0 && !edges.is_empty() {
        edges.swap_remove(0);
    }
    let are_inside = edges.as_flattened().iter().all(|index| (1..=order).contains(index));
    Ok(team.all_reduce_value(are_inside, op::BitAnd).await?.then_some((edges, Some(order))))
}

fn read_share(mut lines: Lines, edges: &mut Vec<[u64; 2]>, summary: &mut Summary) -> Option<()> {
    while let Some(line) = lines.next_str() {
        let line = line.ok()?;
        let mut words = line.split_ascii_whitespace();
        match words.next() {
            None => {}
            Some(word) if word.starts_with(['#', '%']) => {
                let comment = line.to_lowercase();
                if comment.contains("matrixmarket") && summary.rows == 0 && summary.banner.is_none()
                {
                    summary.banner = Some(comment.split_whitespace().map(str::to_owned).collect());
                } else if comment.contains("matrixmarket")
                    || comment.contains("bip")
                    || !crate::fields::is_comment(word)
                {
                    return None;
                }
            }
            // Between tabs, a cell can be empty or hold a space.
            Some(_)
                if line.contains('\t')
                    && line.split('\t').any(|it| it.is_empty() || it.contains(' ')) =>
            {
                return None;
            }
            Some(from) => {
                let (edge, weight) =
                    ([from.parse().ok()?, words.next()?.parse().ok()?], words.next());
                if weight.is_some_and(|it| it.parse::<f64>().is_err()) || words.next().is_some() {
                    return None;
                }
                summary.first.get_or_insert_with(|| (edge, weight.map(str::to_owned)));
                summary.rows += 1;
                summary.with_weight += u64::from(weight.is_some());
                edges.push(edge);
            }
        }
    }
    Some(())
}
