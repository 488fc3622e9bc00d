//! Edge lists: two vertices a line, and perhaps a weight or other columns, which are ignored.
//!
//! A first row of words may be a header or an edge, so it is held back until the rest tells. It is
//! an edge if one of its words turns up as a vertex. Otherwise it is a header if its words are
//! usual names of columns, or stand above numbers. A header that escapes this becomes an edge
//! that touches no other, which changes no count of triangles and no search from another vertex.
//! Programs that it would mislead can ask for it.

use super::Edge;
use super::other_formats::OtherFormats;
use crate::fields::{SPACE, is_integer, is_missing, separator_of, split, vertex_name};
use crate::program::Failure;
use crate::text::{Line, Text};

/// How the names of the two columns of vertices start.
const COLUMN_NAMES: [[&str; 2]; 8] = [
    ["source", "target"],
    ["source", "dest"],
    ["src", "dst"],
    ["src", "dest"],
    ["src", "tgt"],
    ["from", "to"],
    ["node1", "node2"],
    ["vertex1", "vertex2"],
];
/// What may follow such a start.
const COLUMN_ENDINGS: [&str; 7] = ["", "id", "node", "nodeid", "vertex", "name", "ination"];
/// Two vertices, a weight and a time. More suggests a matrix or lists of neighbours.
const MAX_UNNAMED_COLUMNS: usize = 4;

#[derive(Default)]
pub struct EdgeList {
    /// That of a header that names the columns, or else of the first row that is not held back.
    separator: Option<char>,
    /// Where the vertices are, if a header says so.
    columns: Option<[usize; 2]>,
    first_row: Option<Row>,
    /// The edge whose vertex showed that the first row is an edge too.
    waiting: Option<Edge>,
    has_named_vertex: bool,
    has_weight: bool,
    other_formats: OtherFormats,
    /// The first row, if it was taken for an edge only for want of a sign that it is a header.
    pub doubtful: Option<Edge>,
}

impl EdgeList {
    pub fn next_edge(&mut self, lines: &mut Text) -> Result<Option<Edge>, Failure> {
        let edge = self.read_edge(lines).map_err(|failure| self.other_formats.explain(failure))?;
        if edge.is_none() {
            self.other_formats.check_end()?;
        }
        Ok(edge)
    }

    fn read_edge(&mut self, lines: &mut Text) -> Result<Option<Edge>, Failure> {
        if let Some(edge) = self.waiting.take() {
            return Ok(Some(edge));
        }
        while let Some(line) = lines.next_data()? {
            self.other_formats.check(&line)?;
            let row = Row::new(line, self.separator)?;
            if row.fields.is_empty() {
                continue;
            }
            if self.separator.is_none() && self.columns.is_none() {
                self.columns = row.named_columns();
                self.separator =
                    Some(row.separator).filter(|&s| self.columns.is_some() && s != SPACE);
                if self.columns.is_some() || (self.first_row.is_none() && row.is_words()) {
                    self.first_row = Some(row);
                    continue;
                }
            }
            // Files that were joined repeat their header.
            if self.first_row.as_ref().is_some_and(|first| first.fields == row.fields) {
                continue;
            }
            self.separator.get_or_insert(row.separator);
            let edge = row.edge(self.columns)?;
            let has = |is_kind: fn(&str) -> bool| edge.iter().any(|name| is_kind(name));
            if !self.has_named_vertex && has(is_integer) && has(is_missing) {
                return Err(row.line.error("the number of a vertex is missing"));
            }
            self.has_named_vertex |= !edge.iter().all(|name| is_integer(name));
            self.has_weight |= row.fields.get(2).is_some_and(|field| is_weight(field));

            let may_be_edge = matches!(self.columns, None | Some([0, 1]));
            let recurs = |first: &mut Row| first.fields.iter().take(2).any(|f| edge.contains(f));
            let Some(first) = self.first_row.take_if(|first| may_be_edge && recurs(first)) else {
                return Ok(Some(edge));
            };
            self.waiting = Some(edge);
            return first.edge(self.columns).map(Some);
        }
        let first = self.first_row.take().filter(|first| !self.is_header(first));
        let edge = first.map(|first| first.edge(None)).transpose()?;
        if edge.is_some() && self.separator.is_some() {
            self.doubtful.clone_from(&edge);
        }
        Ok(edge)
    }

    fn is_header(&self, first: &Row) -> bool {
        self.columns.is_some()
            || (self.separator.is_some() && !self.has_named_vertex)
            || (self.has_weight && first.fields.get(2).is_some_and(|field| !is_weight(field)))
    }
}

struct Row {
    line: Line,
    separator: char,
    fields: Vec<String>,
}

impl Row {
    fn new(line: Line, usual_separator: Option<char>) -> Result<Self, Failure> {
        let mut separator = usual_separator.unwrap_or_else(|| separator_of(&line.text));
        let mut fields = split(&line.text, separator);
        let is_numeric = |fields: &Vec<String>| {
            fields.len() >= 2 && fields[..2].iter().all(|field| is_integer(&vertex_name(field)))
        };
        // Between numbers, another separator cannot be part of a name.
        if !fields.as_ref().is_ok_and(is_numeric) {
            let own_separator = separator_of(&line.text);
            let own_fields = split(&line.text, own_separator);
            if own_fields.as_ref().is_ok_and(is_numeric) {
                (separator, fields) = (own_separator, own_fields);
            }
        }
        let mut fields = fields.map_err(|cause| line.error(cause))?;
        while fields.pop_if(|field| field.is_empty()).is_some() {}
        // A spreadsheet writes an empty row as its separators.
        if line.text.chars().all(|c| c.is_whitespace() || c == ',' || c == ';') {
            fields.clear();
        }
        Ok(Self { line, separator, fields })
    }

    fn is_words(&self) -> bool {
        !self.fields.iter().take(2).any(|field| is_integer(field))
    }

    /// Where the vertices are, if this row is a header that tells.
    fn named_columns(&self) -> Option<[usize; 2]> {
        let plain = |field: &String| field.to_lowercase().replace([' ', '_', '.', '-'], "");
        let names: Vec<_> = self.fields.iter().map(plain).collect();
        let find = |start: &str| {
            let endings = names.iter().map(|name| name.strip_prefix(start));
            endings.into_iter().position(|end| end.is_some_and(|end| COLUMN_ENDINGS.contains(&end)))
        };
        let named = COLUMN_NAMES.iter().find_map(|[from, to]| Some([find(from)?, find(to)?]));
        // Data frames are written with the numbers of their rows first.
        let numbers_rows = match &names[..] {
            [first, from, to, ..] if first.is_empty() => {
                (from == "0" && to == "1") || !(is_integer(from) || is_weight(to))
            }
            [first, _, _, ..] => ["edge", "edgeid", "index", "row"].contains(&first.as_str()),
            _ => false,
        };
        named.or(numbers_rows.then_some([1, 2]))
    }

    fn edge(&self, named_columns: Option<[usize; 2]>) -> Result<Edge, Failure> {
        let field = |column: usize| self.fields.get(column).filter(|name| !name.trim().is_empty());
        let [Some(from), Some(to)] = named_columns.unwrap_or([0, 1]).map(field) else {
            return Err(self.line.error("expected two vertices; start a comment with #"));
        };
        if named_columns.is_none() {
            if self.separator == SPACE && field(2).is_some_and(|third| !is_weight(third)) {
                return Err(self.line.error(
                    "the third field is not a weight; quote names that hold spaces, \
                     or add a header that has `source` and `target`",
                ));
            }
            if self.fields.len() > MAX_UNNAMED_COLUMNS {
                return Err(self.line.error(
                    "too many fields for one edge; add a header that has `source` and `target`",
                ));
            }
        }
        Ok([vertex_name(from), vertex_name(to)])
    }
}

/// Lenient, since the value is not used: `0,5`, `2024-01-31` and `{'weight': 2}` all pass.
fn is_weight(field: &str) -> bool {
    field.starts_with(|c: char| c.is_ascii_digit() || "+-.{".contains(c)) || is_missing(field)
}
