//! Cutting a plain file into a range of bytes for each PE.
//!
//! FASTA can be cut at any line, and FASTQ only at a record. Qualities can look like whole records,
//! so each PE guesses where its first record starts, and the PE before it checks the guess.

use std::io;
use std::ops::Range;
use std::path::Path;

use lamellar::io::Input;
use lamellar::prelude::*;

use crate::Failure;
use crate::records::{END, Format, Records};
use crate::scanner::Scanner;

/// A guess is wrong much less often for each further record that can be read from it.
const RECORDS_TO_TRY: usize = 4;

/// This PE's bytes, which may be none. Collective.
///
/// Every PE gets `None` if a guess was wrong or the file is damaged. Reading it from its start then
/// gives the right records, or the right number for the damaged one.
pub async fn my_range(
    team: &Team,
    path: &Path,
    format: Format,
    length: u64,
) -> Result<Option<Range<u64>>, Failure> {
    let me = team.my_pe();
    let cut = |pe: usize| (u128::from(length) * pe as u128 / team.num_pes() as u128) as u64;
    let start = if me == 0 { Ok(Some(0)) } else { first_start(path, format, cut(me)..cut(me + 1)) };
    let starts = team.all_gather_value(*start.as_ref().unwrap_or(&None)).await?;
    let end = starts[me + 1..].iter().find_map(|&start| start).unwrap_or(END);
    let mine = starts[me].unwrap_or(end)..end;

    let is_sound = start.is_ok()
        && (format == Format::Fasta || mine.is_empty() || holds_whole_records(path, &mine));
    let mut doubts = [u64::from(!is_sound)];
    team.all_reduce(&mut doubts, op::Sum).await?;
    Ok((doubts == [0]).then_some(mine))
}

/// The first place in `bytes` from which the file can be read.
fn first_start(path: &Path, format: Format, bytes: Range<u64>) -> io::Result<Option<u64>> {
    let mut lines = Scanner::new(Input::open_part(path, bytes.clone())?, bytes.start);
    loop {
        // The first time, this is the end of a line that starts in an earlier range.
        lines.skip()?;
        let Some(first) = lines.peek()? else { return Ok(None) };
        if format == Format::Fasta || first == b'@' && looks_like_fastq(path, lines.position())? {
            return Ok(Some(lines.position()));
        }
    }
}

fn looks_like_fastq(path: &Path, start: u64) -> io::Result<bool> {
    let mut records = Records::open_range(path, Format::Fastq, start..END)?;
    Ok((0..RECORDS_TO_TRY).all(|_| records.next_whole().is_ok()))
}

fn holds_whole_records(path: &Path, bytes: &Range<u64>) -> bool {
    let stop = Records::open_range(path, Format::Fastq, bytes.clone()).and_then(|mut records| {
        while records.next_whole()?.is_some() {}
        Ok(records.position())
    });
    stop.is_ok_and(|stop| stop == bytes.end || bytes.end == END)
}
