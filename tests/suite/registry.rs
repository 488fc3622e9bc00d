//! Types that look alike each reach their own handler.

use std::any::type_name;
use std::fs;
use std::path::Path;
use std::process::Command;

use lamellar::prelude::*;
use lamellar::{Result, Value};
use memchr::memmem;

use crate::support::{Job, Outcome, next_pe};

#[am(instances(Push<u32>, Push<String>))]
struct Push<T> {
    items: Vec<T>,
}

impl<T: Value> ActiveMessage for Push<T> {
    type Output = (String, Vec<T>);

    async fn exec(self, _: &AmContext) -> Self::Output {
        (type_name::<T>().into(), self.items)
    }
}

#[lamellar::test]
async fn instances_of_a_generic_type(world: World) -> Result<()> {
    let numbers = world.spawn(next_pe(&world), Push { items: vec![7_u32] });
    let strings = world.spawn(next_pe(&world), Push { items: vec![String::from("seven")] });
    assert_eq!(numbers.await?, ("u32".into(), vec![7]));
    assert_eq!(strings.await?, (type_name::<String>().into(), vec!["seven".into()]));
    Ok(())
}

macro_rules! module_with_a_message {
    ($module:ident) => {
        mod $module {
            #[lamellar::am]
            pub struct Name;

            impl lamellar::ActiveMessage for Name {
                type Output = String;

                async fn exec(self, _: &lamellar::AmContext) -> String {
                    stringify!($module).into()
                }
            }
        }
    };
}
module_with_a_message!(left);
module_with_a_message!(right);

#[lamellar::test]
async fn one_name_in_two_modules(world: World) -> Result<()> {
    assert_eq!(world.spawn(next_pe(&world), left::Name).await?, "left");
    assert_eq!(world.spawn(next_pe(&world), right::Name).await?, "right");
    Ok(())
}

#[lamellar::test]
async fn two_closures_on_one_line(world: World) -> Result<()> {
    let (one, two) = (remote!(|_| -> u8 { 1 }), remote!(|_| -> u8 { 2 }));
    assert_eq!(world.spawn(next_pe(&world), one).await?, 1);
    assert_eq!(world.spawn(next_pe(&world), two).await?, 2);
    Ok(())
}

/// These share even their type name, line and column.
#[lamellar::test]
async fn two_closures_from_one_macro_call(world: World) -> Result<()> {
    macro_rules! constants {
        ($($value:literal),*) => { ($(remote!(|_| -> u8 { $value })),*) };
    }
    let (one, two) = constants!(1, 2);
    assert_eq!(world.spawn(next_pe(&world), one).await?, 1);
    assert_eq!(world.spawn(next_pe(&world), two).await?, 2);
    Ok(())
}

/// Runs a job in which PE 2 has a program of its own.
fn run_mixed(usual: &Path, odd: &Path) -> Outcome {
    let script = r#"if [ "$LAMELLAR_MY_PE" = 2 ]; then exec "$1"; else exec "$0"; fi"#;
    Job::lamrun(3).arg("sh").arg("-c").arg(script).arg(usual).arg(odd).run()
}

#[test]
fn two_programs_in_one_job_are_refused() {
    let outcome = run_mixed(&Job::program("hello"), &Job::program("ring"));
    assert_eq!(outcome.expect_failure(&["PE 2", "different"]).stdout, "");
}

#[test]
fn two_builds_of_one_length_with_no_build_id_are_refused() {
    /// The end of a build id's header: its type, and its owner's name.
    const BUILD_ID: &[u8] = b"\x03\0\0\0GNU\0";
    let mut program = fs::read(Job::program("hello")).unwrap();
    if let Some(at) = memmem::find(&program[..4096], BUILD_ID) {
        program[at] = 0;
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let install = |name: &str, bytes: &[u8]| {
        // A file that this process has written may be open in a child of another test, and then
        // cannot be run. So another process writes it.
        let (draft, path) = (folder.path().join("draft"), folder.path().join(name));
        fs::write(&draft, bytes).unwrap();
        assert!(Command::new("install").arg(&draft).arg(&path).status().unwrap().success());
        path
    };
    let (first, copy) = (install("first", &program), install("copy", &program));
    let constant = memmem::find(&program, b"runs a different binary").unwrap();
    program[constant] = b'R';
    let second = install("second", &program);

    run_mixed(&first, &copy).expect_success();
    assert_eq!(run_mixed(&first, &second).expect_failure(&["PE 2", "different"]).stdout, "");
}
