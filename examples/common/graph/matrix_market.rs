//! Matrix Market files, as adjacency matrices.
//!
//! In `coordinate` format each stored entry is an edge, even if it is zero. In `array` format each
//! entry that is not zero is one.

use super::Edge;
use crate::program::Failure;
use crate::text::{Line, Text};

pub struct MatrixMarket {
    order: u64,
    values_per_entry: usize,
    entries: u64,
    entries_read: u64,
    dense: Option<Dense>,
}

/// The place of the next entry in `array` format, which goes down each column in turn.
struct Dense {
    row: u64,
    column: u64,
    /// How far below the diagonal a column starts, if only a triangle is stored.
    gap: Option<u64>,
}

impl Dense {
    fn advance(&mut self, order: u64) -> [u64; 2] {
        let place = [self.row, self.column];
        self.row += 1;
        if self.row > order {
            self.column += 1;
            self.row = self.gap.map_or(1, |gap| self.column + gap);
        }
        place
    }
}

impl MatrixMarket {
    /// Reads the banner and the size, or only comments if the file has no banner.
    pub fn recognize(lines: &mut Text) -> Result<Option<Self>, Failure> {
        while let Some(line) = lines.next_line()? {
            if !line.is_comment() {
                lines.unread(line);
                break;
            }
            super::other_formats::refuse_bipartite(&line)?;
            let text = line.text.trim_start().to_lowercase();
            if text.starts_with("%%matrixmarket") || text.starts_with("%matrixmarket") {
                return Self::new(&line, lines).map(Some);
            }
        }
        Ok(None)
    }

    fn new(banner: &Line, lines: &mut Text) -> Result<Self, Failure> {
        let text = banner.text.to_lowercase();
        let [_, "matrix", format, field, symmetry] = words(&text)[..] else {
            return Err(banner.error("expected `%%MatrixMarket matrix FORMAT FIELD SYMMETRY`"));
        };
        let is_dense = match format {
            "coordinate" => false,
            "array" => true,
            _ => return Err(banner.error("the format must be coordinate or array")),
        };
        let values_per_entry = match field {
            "pattern" if is_dense => return Err(banner.error("an array cannot be a pattern")),
            "pattern" => 0,
            "real" | "double" | "integer" | "unsigned-integer" => 1,
            "complex" => 2,
            _ => return Err(banner.error("the field must be pattern, real, integer or complex")),
        };
        let gap = match symmetry {
            "general" => None,
            "symmetric" | "hermitian" => Some(0),
            "skew-symmetric" => Some(1),
            _ => return Err(banner.error(format!("unknown symmetry `{symmetry}`"))),
        };

        let Some(size) = lines.next_data()? else {
            return Err(truncated(lines, "before the size of the matrix"));
        };
        let numbers: Result<Vec<u64>, _> = words(&size.text).into_iter().map(str::parse).collect();
        let (order, columns, entries) = match (is_dense, numbers.as_deref()) {
            (false, Ok(&[rows, columns, entries])) => (rows, columns, entries),
            (true, Ok(&[rows, columns])) => {
                let all = rows.checked_mul(rows).ok_or_else(|| size.error("too large"))?;
                (rows, columns, gap.map_or(all, |gap| (all - rows) / 2 + (1 - gap) * rows))
            }
            (false, _) => return Err(size.error("expected the size: ROWS COLUMNS ENTRIES")),
            (true, _) => return Err(size.error("expected the size: ROWS COLUMNS")),
        };
        if order != columns {
            return Err(size.error("the matrix of a graph must be square"));
        }
        let dense = is_dense.then(|| Dense { row: 1 + gap.unwrap_or(0), column: 1, gap });
        Ok(Self { order, values_per_entry, entries, entries_read: 0, dense })
    }

    /// The number of rows, and of columns.
    pub fn order(&self) -> u64 {
        self.order
    }

    pub fn next_edge(&mut self, lines: &mut Text) -> Result<Option<Edge>, Failure> {
        while let Some(line) = lines.next_data()? {
            if self.entries_read == self.entries {
                return Err(line.error(format!("more than the {} entries declared", self.entries)));
            }
            self.entries_read += 1;
            if let Some(place) = self.entry(&line.text).map_err(|cause| line.error(cause))? {
                return Ok(Some(place.map(|index| index.to_string())));
            }
        }
        if self.entries_read < self.entries {
            let place = format!("after {} of {} entries", self.entries_read, self.entries);
            return Err(truncated(lines, &place));
        }
        Ok(None)
    }

    /// The row and column of an entry that is an edge.
    fn entry(&mut self, text: &str) -> Result<Option<[u64; 2]>, String> {
        let words = words(text);
        let indices = if self.dense.is_some() { 0 } else { 2 };
        let expected = indices + self.values_per_entry;
        // Some collections call a matrix a pattern although it has weights.
        if words.len() != expected && (self.values_per_entry, words.len()) != (0, 3) {
            return Err(format!("expected {expected} numbers, but found {}", words.len()));
        }
        let mut is_zero = true;
        for word in &words[indices..] {
            // Fortran writes its exponents with a D, and some locales have a decimal comma.
            let value = word.replace(['d', 'D'], "e").replace(',', ".").parse::<f64>();
            is_zero &= value.map_err(|_| format!("`{word}` is not a number"))? == 0.0;
        }
        let order = self.order;
        let index = |word: &str| {
            let index = word.parse().ok().filter(|index| (1..=order).contains(index));
            index.ok_or_else(|| format!("`{word}` is not an index from 1 to {order}"))
        };
        Ok(match &mut self.dense {
            Some(dense) => Some(dense.advance(order)).filter(|_| !is_zero),
            None => Some([index(words[0])?, index(words[1])?]),
        })
    }
}

/// The words of a line, up to a comment.
fn words(text: &str) -> Vec<&str> {
    let words = text.split_whitespace().enumerate();
    words.take_while(|(at, word)| *at == 0 || !word.starts_with(['%', '#'])).map(|w| w.1).collect()
}

fn truncated(lines: &Text, place: &str) -> Failure {
    format!("line {}: the file is truncated: it ends {place}", lines.count()).into()
}
