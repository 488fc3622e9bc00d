//! Types that look alike each reach their own handler.

use std::any::type_name;

use lamellar::prelude::*;
use lamellar::{Result, Value};

use crate::support::{Job, next_pe};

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

#[test]
fn two_programs_in_one_job_are_refused() {
    let script = r#"if [ "$LAMELLAR_MY_PE" = 2 ]; then exec "$1"; else exec "$0"; fi"#;
    let shell = Job::lamrun(3).arg("sh").arg("-c").arg(script);
    let outcome = shell.arg(Job::program("hello")).arg(Job::program("ring")).run();
    assert_eq!(outcome.expect_failure(&["PE 2", "different"]).stdout, "");
}
