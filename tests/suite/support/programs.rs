//! Finds the programs that cargo has built, and refuses any that is older than its sources.
//!
//! A plain `cargo test` builds them all. With a filter or `--test suite` it builds none.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;
use std::{env, fs};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// An edit that is made while the suite runs belongs to the next run.
static START: LazyLock<SystemTime> = LazyLock::new(SystemTime::now);

pub fn example(name: &str) -> PathBuf {
    let program = output_folder().join("examples").join(name);
    assert_fresh(&program, &listed_sources(&program));
    program
}

pub fn lamrun() -> PathBuf {
    let program = output_folder().join("lamrun");
    // `cargo test` writes no list for a binary. Its one library is in every example's list.
    let mut sources = listed_sources(&output_folder().join("examples/hello"));
    sources.retain(|source| source.starts_with(Path::new(ROOT).join("lamellae")));
    assert!(!sources.is_empty(), "the examples were built from another checkout");
    add_files(&Path::new(ROOT).join("lamrun/src"), &mut sources);
    assert_fresh(&program, &sources);
    program
}

/// That of the suite's own profile.
fn output_folder() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// From the rule, in Make's syntax, that cargo writes beside a program.
fn listed_sources(program: &Path) -> Vec<PathBuf> {
    let Ok(rule) = fs::read_to_string(program.with_extension("d")) else {
        refuse(program, "has not been built");
    };
    let sources = rule.split_once(": ").unwrap().1.trim_end().replace("\\ ", "\0");
    sources.split(' ').map(|source| source.replace('\0', " ").into()).collect()
}

fn add_files(folder: &Path, files: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            add_files(&path, files);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
}

fn assert_fresh(program: &Path, sources: &[PathBuf]) {
    let Some(built) = modified(program) else { refuse(program, "has not been built") };
    for source in sources {
        if modified(source).is_none_or(|changed| built < changed && changed < *START) {
            refuse(program, &format!("was built before {} changed", source.display()));
        }
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok()?.modified().ok()
}

fn refuse(program: &Path, reason: &str) -> ! {
    let profile = if cfg!(debug_assertions) { "" } else { " --release" };
    panic!("{} {reason}: run `cargo build{profile} --bins --examples`", program.display());
}

#[test]
fn a_program_that_is_missing_or_older_than_a_source_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let [program, source] = ["program", "a source.rs"].map(|name| folder.path().join(name));
    let refusal = || {
        let panic = std::panic::catch_unwind(|| assert_fresh(&program, &listed_sources(&program)));
        panic.err().map(|message| *message.downcast::<String>().unwrap())
    };
    let touch = |path: &Path, seconds| {
        let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        fs::File::create(path).unwrap().set_modified(time).unwrap();
    };
    assert!(refusal().unwrap().contains("has not been built"));

    let rule = format!("program: {}\n", source.to_str().unwrap().replace(' ', "\\ "));
    fs::write(program.with_extension("d"), rule).unwrap();
    touch(&source, 1);
    touch(&program, 2);
    assert_eq!(refusal(), None);
    touch(&source, 3);
    assert!(refusal().unwrap().contains("a source.rs changed"));
    fs::remove_file(&source).unwrap();
    assert!(refusal().unwrap().contains("a source.rs changed"));
}
