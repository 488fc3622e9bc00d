//! Ranges of host names as Slurm writes them: `n[01-04,07]`, and `rack[1-2]-n[1-8]`.

use crate::control::quote;

/// The most names that one entry may stand for.
const MOST_NAMES: usize = 1 << 16;
/// With more, an entry is no name and could stand for gigabytes.
const LONGEST_ENTRY: usize = 1 << 16;

/// Splits at the commas outside brackets.
pub(super) fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    list.split(move |sign| {
        is_inside = (is_inside || sign == '[') && sign != ']';
        sign == ',' && !is_inside
    })
}

/// One entry for each name. Brackets with a colon are those of an IPv6 address, and stay.
pub(super) fn expand(entry: &str) -> Result<Vec<String>, String> {
    let (mut names, mut rest) = (vec![String::new()], entry);
    let too_many = || format!("{} stands for more than {MOST_NAMES} hosts", quote(entry));
    while let Some((before, after)) = rest.split_once('[')
        && let Some((inside, after)) = after.split_once(']').filter(|(it, _)| !it.contains(':'))
    {
        let numbers = numbers_in(inside)
            .ok_or_else(|| format!("expected numbers, as in [1-4,7], not {}", quote(inside)))?;
        if names.len() * numbers.len() > MOST_NAMES || entry.len() > LONGEST_ENTRY {
            return Err(too_many());
        }
        let with_each =
            |name: &String| Vec::from_iter(numbers.iter().map(|it| format!("{name}{before}{it}")));
        (names, rest) = (names.iter().flat_map(with_each).collect(), after);
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// Each has as many digits as the start of its range. It stops after `MOST_NAMES`.
fn numbers_in(ranges: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, range) = (first.len().min(20), first.parse::<u64>().ok()?..=last.parse().ok()?);
        let room = (MOST_NAMES + 1).saturating_sub(numbers.len());
        numbers.extend(
            Some(range).filter(|it| !it.is_empty())?.take(room).map(|it| format!("{it:0width$}")),
        );
    }
    Some(numbers)
}
