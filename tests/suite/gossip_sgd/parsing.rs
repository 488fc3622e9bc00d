//! The tables and options that the example accepts and refuses.

use super::{generated, job, train};

#[test]
fn dialects_give_the_same_model() {
    let plain = generated(40);
    let report = |table: &str| train(1, "--steps 20", table).expect_success();
    let expected = report(&plain);
    assert!(expected.starts_with("rows 40\nfeatures 3\n"), "{expected}");
    let labelled = |no, yes| plain.replace(",0\n", no).replace(",1\n", yes);
    let quoted = |line: &str| format!("\"{}\"\n", line.replace(',', "\",\"").replace('.', ","));
    let numbered = |first| {
        String::from_iter((first..).zip(plain.lines()).map(|(n, row)| format!("{n},{row}\n")))
    };
    train(1, "", &numbered(1)).expect_failure(&["counts the rows"]);
    train(1, "", &"987\t1,234\ta\n1,100\t5\tb\n".repeat(2)).expect_failure(&["group thousands"]);
    for table in [
        format!(",0,1,2,3\n{}", numbered(0)),
        format!(",x,y,z,label\n{}", numbered(0)),
        format!("\"\",x,y,z,label\n{}", numbered(7)),
        format!("x y z label\n{}", numbered(1).replace(',', " ")),
        plain.replace(',', "  "),
        format!("40,3,sick,well\n{plain}"),
        format!("Trial 7; \"final\",,,\n\n,,,\nx,y,z,label\n# a note\n{plain}x,y,z,label\n"),
        format!("0,1,2,3\n{plain}"),
        format!("Size, by day\nx;y;z;label\n{}", plain.replace(',', ";").replace('.', ",")),
        plain.replace(',', "\t"),
        plain.replace(',', " , "),
        format!("\u{feff}{}", plain.replace('\n', ",,\r\n").trim_end()),
        plain.lines().map(quoted).collect(),
        labelled(",-1\n", ",1.0\n").replacen(",1.0\n", ",+1\n", 3),
        labelled(",well\n", ",\"Sick, \"\"very\"\"\"\n").replacen("well", "Well", 3),
    ] {
        assert_eq!(report(&table), expected, "{table}");
    }
}

#[test]
fn errors_name_the_line_once() {
    let good = "1.5,2,a\n2.5,3,a\n3.5,4,b\n4.5,5,b\n";
    for (before, after, line, cause) in [
        ("x,y,label\r\n\r\n", "1,a", "line 7", "2 fields, where most rows have 3"),
        ("", "1,2,3,a", "line 5", "4 fields"),
        ("", "1,x,a", "line 5", "column 2: \"x\" is not a number"),
        ("", "1e999,1,a", "line 5", "not a number"),
        ("", ",2,a", "line 5", "missing"),
        ("", "1,2,c", "line 5", "third class"),
        ("", "1,\"1,234\",a", "line 5", "decimal mark"),
        ("", "1,\"2,a", "line 5", "quote"),
        ("x,y,label\n1,NaN,a\n", "", "line 2", "missing"),
        ("7,8,c\n", "", "line 1", "third class"),
    ] {
        let outcome = train(3, "", &format!("{before}{good}{after}"));
        let outcome = outcome.expect_failure(&[line, cause]);
        assert_eq!(outcome.stderr.matches(line).count(), 1, "{outcome:#?}");
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), ""));
    }
}

#[test]
fn useless_files_and_arguments() {
    train(2, "", "").expect_failure(&["no rows"]);
    train(2, "", "x,label\n").expect_failure(&["no rows"]);
    train(2, "", "5,a\n6,a\n7,a\n").expect_failure(&["two classes", "3 and 0"]);
    job(2, "missing.csv").run().expect_failure(&["missing.csv", "No such file"]);
    train(2, "--graph torus", "").expect_failure(&["torus", "halton"]);
    train(2, "--plot loss.png", "").expect_failure(&[".svg"]);
    train(2, "--steps 1 --plot missing/loss.svg", &generated(10))
        .expect_failure(&["missing/loss.svg", "No such file"]);
}
