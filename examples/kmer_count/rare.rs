//! The second pass, which finds the reads whose median k-mer count is below a threshold.

use std::io::{self, Read, Seek, Write};
use std::ops::Range;

use lamellar::prelude::*;
use tempfile::SpooledTempFile;

use crate::kmers::{self, Splitter};
use crate::share::{Share, describe};
use crate::table::Lookup;
use crate::{Failure, print};

/// Reads are looked up together until they have about this many k-mers.
const BATCH_KMERS: usize = 1 << 16;
/// How much of its report a PE keeps in memory, and sends at a time.
const CHUNK_BYTES: usize = 1 << 20;

/// Prints the name and the median of each rare read in one input, in order. Collective.
pub async fn report(
    table: &ActorGroup<Lookup>,
    share: &Share<'_>,
    k: usize,
    threshold: u64,
) -> Result<(), Failure> {
    let team = table.team();
    let mut lines = SpooledTempFile::new(CHUNK_BYTES);
    let found = find(table, share, k, threshold, &mut lines).await;
    team.agree(found.map_err(|cause| describe(share.name, cause))).await?;

    let reports = ActorGroup::new(team, Report(lines)).await?;
    let printed = if team.my_pe() == 0 { print_in_order(&reports).await } else { Ok(()) };
    Ok(team.agree(printed).await?)
}

async fn find(
    table: &ActorGroup<Lookup>,
    share: &Share<'_>,
    k: usize,
    threshold: u64,
    lines: &mut SpooledTempFile,
) -> Result<(), Failure> {
    // If several PEs parse this input, only the first reports, so that the order holds.
    if !share.takes(0) {
        return Ok(());
    }
    let Some(mut records) = share.open()? else { return Ok(()) };
    let (mut sender, mut splitter) = (table.sender(), Splitter::new(k, table.num_actors()));
    loop {
        let mut reads = Vec::<(Vec<u8>, Range<usize>)>::new();
        let mut batch = Vec::new();
        while batch.len() + reads.len() < BATCH_KMERS
            && let Some(sequence) = records.next_whole()?
        {
            let start = batch.len();
            for piece in kmers::pieces(sequence, k) {
                for (pe, (bin, super_kmer)) in splitter.split(piece) {
                    batch.extend(super_kmer.canonical_kmers(k).map(|kmer| (pe, (bin, kmer))));
                }
            }
            reads.push((records.name().to_vec(), start..batch.len()));
        }
        if reads.is_empty() {
            return Ok(lines.rewind().map_err(about_spool)?);
        }

        let mut counts = sender.ask_all(batch).await?;
        let mut text = Vec::new();
        for (name, its_kmers) in reads {
            let median = median(&mut counts[its_kmers]);
            if median < threshold {
                text.extend(name);
                writeln!(text, "\t{median}")?;
            }
        }
        lines.write_all(&text).map_err(about_spool)?;
    }
}

/// The greater of the middle two if there are two, and 0 if there are none.
fn median(counts: &mut [u64]) -> u64 {
    if counts.is_empty() { 0 } else { *counts.select_nth_unstable(counts.len() / 2).1 }
}

/// One PE's lines, which wait until those of the PEs before it are printed.
struct Report(SpooledTempFile);

impl Actor for Report {
    type Message = ();
    /// The next chunk. The last is the only short one.
    type Reply = Result<Vec<u8>, String>;

    fn handle(&mut self, (): (), _: &mut ActorContext<'_, Self>) -> Self::Reply {
        let mut chunk = Vec::new();
        (&mut self.0).take(CHUNK_BYTES as u64).read_to_end(&mut chunk).map_err(about_spool)?;
        Ok(chunk)
    }
}

async fn print_in_order(reports: &ActorGroup<Report>) -> Result<(), Failure> {
    let mut sender = reports.sender();
    for pe in 0..reports.num_actors() {
        loop {
            let chunk = sender.ask(pe, ()).await??;
            print(&chunk)?;
            if chunk.len() < CHUNK_BYTES {
                break;
            }
        }
    }
    Ok(())
}

fn about_spool(cause: io::Error) -> String {
    format!("the report's temporary file in {}: {cause}", std::env::temp_dir().display())
}
