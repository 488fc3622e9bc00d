//! Formats lists of PEs for messages.

use lamellae::sort_by_number;

const MOST_RANGES: usize = 16;

/// As in "PE 3" or "PEs 0-2, 7".
pub(crate) fn list_pes(mut pes: Vec<usize>) -> String {
    sort_by_number(&mut pes, |&pe| pe as u64);
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let mut ranges: Vec<_> = pes.chunk_by(|a, b| a + 1 == *b).map(range).collect();
    if ranges.len() > MOST_RANGES {
        ranges.truncate(MOST_RANGES);
        ranges.push(format!("... ({} in all)", pes.len()));
    }
    format!("PE{} {}", if pes.len() == 1 { "" } else { "s" }, ranges.join(", "))
}
