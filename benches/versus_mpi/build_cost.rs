//! What it costs to build a small program that depends on the runtime.

use std::fs;
use std::path::Path;

use lamellar::lamellae::launch::Job;

use crate::Outcome;
use crate::launch::{SCRATCH, output_of};
use crate::rows::{Row, alone};

pub const ROWS: [Row; 3] = [
    alone("clean release build", 1, "CPU s", "", 90.0),
    alone("packages in that build", 1, "crates", "", 60.0),
    alone("rebuild after an edit", 1, "CPU s", "", 5.0),
];

pub fn measure() -> Outcome<[f64; 3]> {
    let (runtime, project) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(SCRATCH).join("small"));
    if project.exists() {
        fs::remove_dir_all(&project)?;
    }
    fs::create_dir_all(project.join("src"))?;
    let package = "[workspace]\n[package]\nname = \"small\"\nedition = \"2024\"\n";
    fs::write(
        project.join("Cargo.toml"),
        format!("{package}[dependencies]\nlamellar-rt.path = {runtime:?}\n"),
    )?;
    fs::copy(runtime.join("Cargo.lock"), project.join("Cargo.lock"))?;

    let cargo = |arguments: &str| {
        let job = Job::new(env!("CARGO"), 1)
            .args(arguments.split(' '))
            .env("CARGO_TARGET_DIR", project.join("target"));
        output_of("cargo", job.args(["--manifest-path".into(), project.join("Cargo.toml")]))
    };
    let build = |edit: &str| -> Outcome<f64> {
        fs::write(
            project.join("src/main.rs"),
            fs::read_to_string(runtime.join("examples/closures.rs"))? + edit,
        )?;
        let before = cpu_of_children()?;
        cargo("build --release")?;
        Ok(cpu_of_children()? - before)
    };
    let clean = build("")?;
    let crates = cargo("tree --prefix none --edges no-dev")?
        .lines()
        .filter(|line| !line.ends_with("(*)"))
        .map(str::to_owned)
        .collect::<std::collections::HashSet<_>>()
        .len();
    Ok([clean, crates as f64, build("\npub const EDITED: bool = true;\n")?])
}

/// User and system seconds of the children that have ended.
fn cpu_of_children() -> Outcome<f64> {
    let statistics = fs::read_to_string("/proc/self/stat")?;
    let after_name = statistics.rsplit(") ").next().unwrap_or_default();
    let ticks =
        after_name.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / 100.0)
}
