//! The short examples, which also check themselves.

use crate::support::Job;

fn greetings(pes: usize) -> String {
    (0..pes).map(|pe| format!("Hello from PE {pe} of {pes}\n")).collect()
}

#[test]
fn hello() {
    for pes in [1, 4, 64] {
        assert_eq!(Job::example("hello", pes).run().expect_success(), greetings(pes));
    }
}

#[test]
fn hello_under_lamrun() {
    assert_eq!(Job::lamrun(3).arg(Job::program("hello")).run().expect_success(), greetings(3));
}

#[test]
fn closures() {
    for pes in [1, 4] {
        let last = pes - 1;
        let expected = format!(
            "PE {last} says: remote closures travel\n\
             the shares add up to 500500\n\
             PE {last} called back\n"
        );
        assert_eq!(Job::example("closures", pes).run().expect_success(), expected);
    }
}

#[test]
fn ring() {
    for pes in [1, 5] {
        let expected = format!("the token made 3 laps in {} hops\n", 3 * pes);
        assert_eq!(Job::example("ring", pes).run().expect_success(), expected);
    }
}
