//! Runs each case alternately with its MPI counterpart, and prints tables of ratios.
//!
//! `cargo bench` runs every row, job and sweep; `cargo bench -- WORD...` those whose name holds one
//! of the words. With `--update-docs`, each table that is measured whole is put in `docs/`.

mod buffer;
mod build_cost;
mod collectives;
mod costs;
mod gossip;
mod inputs;
mod irregular;
mod jobs;
mod launch;
mod maps;
mod messages;
mod regions;
mod report;
mod rows;
mod sample;
mod saving;
mod sweep;
mod zipf;

use std::env;
use std::process::ExitCode;

use lamellar::World;

use launch::Mpi;
use report::Figures;
use rows::{ROWS, Rival, Row};

/// Launches of each program for one row. Machines vary much from launch to launch.
const LAUNCHES: usize = 7;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    if let Ok(case) = env::var(launch::CASE_VARIABLE) {
        return World::builder().run(move |world| rows::run_case(world, case.clone()));
    }
    if let Ok(path) = env::var(jobs::WORDS_VARIABLE) {
        return exit_code(jobs::count_words_on_one_thread(&path));
    }
    let words: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    let updates_docs = env::args().any(|word| word == "--update-docs");
    let outcome = run_sweeps(&is_wanted, updates_docs).and_then(|()| {
        run_jobs(&|name| is_wanted(&format!("job: {name}")), updates_docs)?;
        let all = compare(&|title| is_wanted(&format!("case: {title}")))?;
        let is_whole = all.len() == ROWS.len() + build_cost::ROWS.len();
        if updates_docs && is_whole { report::update_docs(&all) } else { Ok(()) }
    });
    exit_code(outcome)
}

fn exit_code(outcome: Outcome<()>) -> ExitCode {
    outcome.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run_sweeps(is_wanted: &dyn Fn(&str) -> bool, updates_docs: bool) -> Outcome<()> {
    let mut all = Vec::new();
    for setup in sweep::SETUPS.iter().filter(|it| is_wanted(&format!("sweep: {}", it.name))) {
        let sweep = sweep::measure(setup)?;
        println!("{}\n{}\n{}\n", sweep.details(), sweep::report::HEADING, sweep.summary());
        all.push(sweep);
    }
    if updates_docs && all.len() == sweep::SETUPS.len() {
        sweep::report::update_docs(&all)?;
    }
    if is_wanted("sweep: steps") {
        let lines = sweep::steps::measure()?;
        println!("{}\n{}\n", sweep::steps::HEADING, lines.join("\n"));
        if updates_docs {
            report::replace_table(sweep::steps::HEADING, lines)?;
        }
    }
    Ok(())
}

fn run_jobs(is_wanted: &dyn Fn(&str) -> bool, updates_docs: bool) -> Outcome<()> {
    if jobs::names().any(is_wanted) {
        println!("{}", jobs::HEADING);
    }
    let lines = jobs::measure(is_wanted)?;
    if updates_docs && jobs::names().all(is_wanted) {
        report::replace_table(jobs::HEADING, lines)
    } else {
        Ok(())
    }
}

fn compare(is_wanted: &dyn Fn(&str) -> bool) -> Outcome<Vec<Figures>> {
    let mpi = Mpi::build()?;
    let mut all = Vec::new();
    let mut print_row = |row, pairs: &[_]| {
        if all.is_empty() {
            println!("{}", report::HEADING);
        }
        let figures = Figures::new(row, pairs);
        println!("{}", figures.line());
        all.push(figures);
    };
    for row in ROWS.iter().filter(|row| is_wanted(&row.title())) {
        let mut pairs = Vec::new();
        for _ in 0..LAUNCHES {
            let theirs = row.rival.map(|rival| match rival {
                Rival::Mpi(case) => mpi.run(case, row),
                Rival::Ours(case) => launch::ours(&Row { case, ..*row }),
            });
            let theirs = theirs.transpose()?;
            pairs.push((launch::ours(row)?, theirs));
        }
        print_row(row, &pairs);
    }
    if build_cost::ROWS.iter().any(|row| is_wanted(row.name)) {
        for (row, value) in build_cost::ROWS.iter().zip(build_cost::measure()?) {
            print_row(row, &[(value, None)]);
        }
    }
    Ok(all)
}
