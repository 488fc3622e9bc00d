//! What the compiler says about code that uses the macros.

use std::fs;
use std::path::Path;
use std::process::Command;

/// `TRYBUILD=overwrite` renews the expected messages.
#[test]
fn errors_point_at_the_mistake() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

#[test]
#[ignore = "slow"]
fn expansions_are_clean_in_a_crate_with_no_other_dependency() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("downstream");
    let source = root.join("tests/downstream/main.rs");
    let manifest = format!(
        "package = {{ name = 'downstream', edition = '2024' }}\n\
         bin = [{{ name = 'downstream', path = {source:?} }}]\n\
         dependencies.lamellar-rt.path = {root:?}\n\
         [workspace]\n"
    );
    fs::create_dir_all(&project).unwrap();
    fs::write(project.join("Cargo.toml"), manifest).unwrap();
    fs::copy(root.join("Cargo.lock"), project.join("Cargo.lock")).unwrap();

    let clippy = Command::new(env!("CARGO"))
        .args(["clippy", "--offline", "--all-targets", "--target-dir", "target"])
        .args(["--", "-D", "warnings"])
        .current_dir(project)
        .output()
        .unwrap();
    assert!(clippy.status.success(), "{}", String::from_utf8_lossy(&clippy.stderr));
}
