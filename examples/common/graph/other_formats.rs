//! Formats that look like edge lists and mean something else, so that they can be refused by name.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::program::Failure;
use crate::text::Line;

const ADVICE: &str = "convert it to an edge list or to Matrix Market";

/// Takes one of the comments with which a file starts.
pub fn refuse_bipartite(comment: &Line) -> Result<(), Failure> {
    if comment.text.split_whitespace().take(2).eq(["%", "bip"]) {
        let cause = "a bipartite KONECT graph, whose two sides use the same numbers";
        return Err(comment.error(format!("{cause}; give them different names")));
    }
    Ok(())
}

/// Watches the lines of a file that is being read as an edge list.
#[derive(Default)]
pub struct OtherFormats {
    has_data: bool,
    /// While the lines so far fit that format.
    metis: Option<Metis>,
    starts_with_dimacs_comment: bool,
}

impl OtherFormats {
    pub fn check(&mut self, line: &Line) -> Result<(), Failure> {
        let mut words = line.text.split_whitespace();
        let is_count = |word: Option<&str>| word.is_some_and(|word| word.parse::<u64>().is_ok());
        match words.next() {
            Some("p")
                if !is_count(words.next()) && is_count(words.next()) && is_count(words.next()) =>
            {
                self.starts_with_dimacs_comment = false;
                return Err(line.error(format!("a DIMACS graph; {ADVICE}")));
            }
            Some("c") => self.starts_with_dimacs_comment |= !self.has_data,
            _ => {}
        }
        self.metis = match self.metis.take() {
            Some(metis) => metis.with_row(line),
            None if self.has_data => None,
            None => Metis::from_header(line),
        };
        self.has_data = true;
        Ok(())
    }

    pub fn check_end(&self) -> Result<(), Failure> {
        match &self.metis {
            Some(metis) if metis.is_whole() => Err(format!("a METIS graph; {ADVICE}").into()),
            _ => Ok(()),
        }
    }

    /// Adds to a `failure` of the edge list what else the file may be.
    pub fn explain(&self, failure: Failure) -> Failure {
        match &self.metis {
            Some(metis) if metis.entries > 0 => {
                format!("{failure}. If this is METIS, {ADVICE}").into()
            }
            _ if self.starts_with_dimacs_comment => {
                format!("{failure}. If this is DIMACS, {ADVICE}").into()
            }
            _ => failure,
        }
    }
}

/// The numbers of vertices and edges, and then a line of neighbours for each vertex.
struct Metis {
    header_line: u64,
    vertices: u64,
    edges: u64,
    /// The weights before a line's neighbours, and the fields of each neighbour.
    skipped: usize,
    stride: usize,
    entries: u64,
    /// Zero if each edge has come from both its ends.
    imbalance: u64,
}

fn numbers(line: &Line) -> Option<Vec<u64>> {
    line.text.split_whitespace().map(|word| word.parse().ok()).collect()
}

impl Metis {
    fn from_header(line: &Line) -> Option<Self> {
        let [vertices, edges, ref options @ ..] = numbers(line)?[..] else { return None };
        let (format, weights) = (options.first().unwrap_or(&0), options.get(1).unwrap_or(&1));
        let has = |digit: u64| u64::from(format / digit % 10 == 1);
        Some(Self {
            header_line: line.number,
            vertices,
            edges,
            skipped: (has(10) * weights).saturating_add(has(100)) as usize,
            stride: 1 + has(1) as usize,
            entries: 0,
            imbalance: 0,
        })
    }

    fn with_row(mut self, line: &Line) -> Option<Self> {
        let hash = |edge: [u64; 2]| BuildHasherDefault::<DefaultHasher>::new().hash_one(edge);
        let from = line.number - self.header_line;
        for to in numbers(line)?.into_iter().skip(self.skipped).step_by(self.stride) {
            if to == from || to == 0 || from.max(to) > self.vertices {
                return None;
            }
            self.entries += 1;
            self.imbalance =
                self.imbalance.wrapping_add(hash([from, to])).wrapping_sub(hash([to, from]));
        }
        Some(self)
    }

    fn is_whole(&self) -> bool {
        self.entries > 0 && self.entries / 2 == self.edges && self.imbalance == 0
    }
}
