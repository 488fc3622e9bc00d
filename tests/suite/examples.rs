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

/// Jobs of 1 and 3 PEs, with direct access to memory and without.
fn region_jobs(name: &str) -> impl Iterator<Item = (usize, Job)> {
    [(1, "on"), (1, "off"), (3, "on"), (3, "off")]
        .into_iter()
        .map(move |(pes, rdma)| (pes, Job::example(name, pes).env("LAMELLAR_RDMA", rdma)))
}

#[test]
fn rdma() {
    for (pes, job) in region_jobs("rdma") {
        let expected = format!("every check passed; tickets drawn: {}\n", 10 * pes);
        assert_eq!(job.run().expect_success(), expected);
    }
}

#[test]
fn matrix_product() {
    for (options, checked) in [
        // Short tiles at every edge.
        ("--rows=70 --inner=45 --columns=53 --tile=16", "3710 of 3710"),
        // One tile, so that some PEs have no rows and no work.
        ("--rows=5 --inner=1 --columns=3 --tile=64", "15 of 15"),
        ("--rows=7 --inner=4 --columns=6 --tile=1 --check-every=3", "14 of 42"),
    ] {
        let expected = format!("checked {checked} entries against a serial product\n");
        for (_, job) in region_jobs("matrix_product") {
            let output = options.split(' ').fold(job, Job::arg).run().expect_success();
            assert!(output.starts_with(&expected), "{options}: {output}");
        }
    }
}

#[test]
fn matrix_product_refuses_an_empty_tile() {
    Job::example("matrix_product", 3).arg("--tile=0").run().expect_failure(&["--tile"]);
}

#[test]
fn histogram() {
    for (pes, bins, updates) in [(1, 100, 5000), (3, 1, 5000), (3, 7, 0), (8, 1000, 20_000)] {
        let job = Job::example("histogram", pes).arg(format!("--bins={bins}"));
        let output = job.arg(format!("--updates={updates}")).run().expect_success();
        let expected = format!("counted {} updates in {} bins\n", pes * updates, pes * bins);
        assert!(output.starts_with(&expected), "{output}");
    }
    Job::example("histogram", 3).arg("--bins=0").run().expect_failure(&["--bins"]);
}

#[test]
fn index_gather() {
    for (pes, len, reads) in [(1, 100, 5000), (3, 1, 5000), (3, 7, 0), (8, 1000, 20_000)] {
        let job = Job::example("index_gather", pes).arg(format!("--elements={len}"));
        let output = job.arg(format!("--reads={reads}")).run().expect_success();
        let expected = format!("checked {} reads of {} elements\n", pes * reads, pes * len);
        assert!(output.starts_with(&expected), "{output}");
    }
    Job::example("index_gather", 3).arg("--elements=0").run().expect_failure(&["--elements"]);
}
