//! A table of numbers with a label last, as people and spreadsheets write it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use common::fields;
use common::program::Failure;
use common::text::{Line, Text};

use crate::model::Row;

const ROW_NAME_HEADINGS: [&str; 5] = ["", "unnamed: 0", "id", "index", "row"];
/// Fewer consecutive numbers may be chance.
const SHORTEST_COUNT: usize = 8;

/// Returns rows of one length, at least two of each class.
pub fn read(path: &Path) -> Result<Vec<Row>, Failure> {
    let (mut input, mut lines) = (Text::open(path)?, Vec::new());
    while let Some(line) = input.next_data()? {
        if line.text.contains(|letter: char| !letter.is_whitespace() && !",;\"".contains(letter)) {
            lines.push(line);
        }
    }
    let layout = Layout::of(&lines)?;
    let start = lines.iter().position(|line| layout.is_meant_as_row(line)).unwrap_or(0);
    let (headings, body) = lines.split_at(start);
    // Files that were joined repeat their headings.
    let body = body.iter().filter(|line| headings.iter().all(|heading| heading.text != line.text));
    let body = Vec::from_iter(body);
    let skipped = usize::from(layout.has_row_names(headings.last(), &body)?);
    let rows = body.iter().map(|line| layout.row(line, skipped).map_err(|cause| line.error(cause)));
    let rows = rows.collect::<Result<Vec<_>, _>>()?;
    let positive = rows.iter().filter(|row| row.label).count();
    if positive.min(rows.len() - positive) < 2 {
        let found = format!("it has {} and {positive}", rows.len() - positive);
        return Err(format!("training needs two classes of at least 2 rows each: {found}").into());
    }
    Ok(rows)
}

/// What most lines have in common, since the first few may be anything.
struct Layout {
    separator: char,
    width: usize,
    decimal_mark: char,
    /// The two commonest labels, or the only one.
    classes: Vec<String>,
}

impl Layout {
    fn of(lines: &[Line]) -> Result<Self, Failure> {
        let rows_by = |separator| {
            let rows = lines.iter().filter_map(|line| cells(line, separator).ok());
            // Spaces also pad other separators, and part the words of titles.
            let least = |row: &[String]| if separator == fields::SPACE { row.len() - 1 } else { 1 };
            rows.filter(|row| row.len() > 1 && numbers_in(&row[..row.len() - 1]) >= least(row))
                .collect()
        };
        // Commas go late, since they may be decimal marks.
        let mut readings: [(char, Vec<_>); 4] =
            ['\t', ';', ',', fields::SPACE].map(|by| (by, rows_by(by)));
        readings.sort_by_key(|(_, rows)| Reverse(rows.len()));
        let [(separator, mut rows), ..] = readings;
        let width = *commonest(rows.iter().map(Vec::len)).first().ok_or(
            "no rows of numbers with a label last, separated by commas, semicolons, tabs or spaces",
        )?;
        rows.retain(|row| row.len() == width);
        let features = rows.iter().flat_map(|row| &row[..width - 1]);
        let marks = features.filter_map(|cell| cell.chars().rfind(|mark| ".,".contains(*mark)));
        let decimal_mark = commonest(marks).first().copied().unwrap_or('.');
        let features = rows.iter().flat_map(|row| &row[..width - 1]);
        let mut with_comma =
            features.filter_map(|cell| cell.trim_start_matches('-').split_once(','));
        if decimal_mark == ',' && with_comma.all(|(whole, rest)| whole != "0" && rest.len() == 3) {
            return Err("the commas in its numbers may group thousands or start decimals".into());
        }
        let mut classes = commonest(rows.iter().map(|row| class(&row[width - 1])));
        classes.truncate(2);
        Ok(Self { separator, width, decimal_mark, classes })
    }

    /// Tells a first row, even a faulty one, from titles and headers, which may hold numbers too.
    fn is_meant_as_row(&self, line: &Line) -> bool {
        let Ok(cells) = cells(line, self.separator) else { return false };
        let Some((last, features)) = cells.split_last() else { return false };
        let numbers = numbers_in(features);
        if self.classes.contains(&class(last)) {
            return numbers > 0 && cells.len().abs_diff(self.width) <= 1;
        }
        let named = features.strip_prefix(&[String::new()]).unwrap_or(features);
        let counts_from = |first| (first..).zip(named).all(|(n, cell)| *cell == format!("{n}"));
        let lacks_label = numbers > 1 && numbers_in(&cells) + 1 == self.width;
        (numbers + 1 >= self.width || lacks_label) && !counts_from(0) && !counts_from(1)
    }

    /// pandas and R write a column of row names first, with no heading. It is no feature.
    fn has_row_names(&self, header: Option<&Line>, body: &[&Line]) -> Result<bool, Failure> {
        let header = header.and_then(|line| cells(line, self.separator).ok()).unwrap_or_default();
        let names_rows = |name: &String| ROW_NAME_HEADINGS.contains(&name.to_lowercase().as_str());
        let is_first = |line: &Line, number: usize| {
            cells(line, self.separator).is_ok_and(|row| row.first() == Some(&number.to_string()))
        };
        let counts_from = |first| (first..).zip(body).all(|(number, line)| is_first(line, number));
        let counts = body.len() >= SHORTEST_COUNT && (counts_from(0) || counts_from(1));
        let has_names = (header.len() == self.width && names_rows(&header[0]))
            || (counts && header.len() + 1 == self.width);
        match (has_names, self.width) {
            (true, 2) => Err("the first column names the rows, which leaves no feature".into()),
            (false, 3..) if counts => Err("the first column counts the rows: head it `id` to leave it out, or move it to keep it".into()),
            _ => Ok(has_names),
        }
    }

    fn row(&self, line: &Line, skipped: usize) -> Result<Row, String> {
        let cells = cells(line, self.separator)?;
        if cells.len() != self.width {
            return Err(format!("{} fields, where most rows have {}", cells.len(), self.width));
        }
        let (label, features) = (&cells[self.width - 1], &cells[..self.width - 1]);
        let features = (1..).zip(features).skip(skipped).map(|(column, cell)| {
            self.feature(cell).map_err(|cause| format!("column {column}: {cell:?} {cause}"))
        });
        let features = features.collect::<Result<_, _>>()?;
        match self.classes.iter().position(|known| *known == class(label)) {
            Some(index) => Ok(Row { features, label: index == 1 }),
            None => Err(format!(
                "the label {label:?} is a third class, after {:?}; the last column must have two",
                self.classes
            )),
        }
    }

    fn feature(&self, cell: &str) -> Result<f64, String> {
        let mark = self.decimal_mark;
        if cell.is_empty() || fields::is_missing(cell) {
            return Err("is a missing value; fill it in or remove the row".to_owned());
        }
        // The other mark may group thousands.
        if cell.contains(if mark == '.' { ',' } else { '.' }) {
            return Err(format!("is unclear, since most numbers have the decimal mark {mark:?}"));
        }
        number(cell).ok_or_else(|| "is not a number".to_owned())
    }
}

/// Without the empty cells with which a spreadsheet pads its rows.
fn cells(line: &Line, separator: char) -> Result<Vec<String>, &'static str> {
    let mut cells = fields::split(&line.text, separator)?;
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    Ok(cells)
}

fn number(cell: &str) -> Option<f64> {
    let plain = cell.trim().replace(',', ".").replace('−', "-");
    plain.parse().ok().filter(|number: &f64| number.is_finite())
}

fn numbers_in(cells: &[String]) -> usize {
    cells.iter().filter_map(|cell| number(cell)).count()
}

/// One spelling for each label: `1` and `1.0` are the same, as are `Yes` and `yes`.
fn class(label: &str) -> String {
    number(label).map_or_else(|| label.trim().to_lowercase(), |number| number.to_string())
}

/// The distinct items, the commonest first, and among equals the one that lasts longest.
fn commonest<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut tallies = BTreeMap::new();
    for (index, item) in items.enumerate() {
        let (count, last) = tallies.entry(item).or_insert((0_usize, 0));
        (*count, *last) = (*count + 1, index);
    }
    let mut tallies: Vec<_> = tallies.into_iter().collect();
    tallies.sort_by_key(|&(_, tally)| Reverse(tally));
    tallies.into_iter().map(|(item, _)| item).collect()
}
