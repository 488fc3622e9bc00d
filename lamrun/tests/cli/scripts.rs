//! `lamrun` in scripts, and scripts under `lamrun`.

use std::process::Command;

use lamellae::bootstrap::detect;

use crate::hosts::{Scratch, lamrun_across, shells_across};
use crate::support::{
    LIMIT, Running, as_pe, assert_captured, capture, capture_this_test, lamrun, run, shells,
    this_test,
};

#[test]
fn a_wrapper_learns_its_rank_within_the_host() {
    let script = "echo $pe $LAMELLAR_LOCAL_PE/$LAMELLAR_NUM_LOCAL_PES";
    let job = run(&mut shells_across("-H localhost,a:2,b", script));
    assert_eq!(job.sorted_lines(), ["0 0/1", "1 0/2", "2 1/2", "3 0/1"]);
}

#[test]
fn each_rank_may_run_one_program_after_another() {
    as_pe(|job| {
        let step = std::env::var("STEP").unwrap();
        let all = job.all_gather(step.as_bytes(), LIMIT).unwrap();
        i32::from(all != [step.as_bytes(); 3])
    });
    let script = r#"for STEP in a b c d; do export STEP; "$@" || exit; done"#;
    assert_captured(&capture(3, script), 0, "");
    let job = run(shells_across("-H a,b:2", script).arg("sh").args(this_test()));
    job.assert_ended(0, "");
}

#[test]
fn a_program_that_a_rank_leaves_out_fails_on_the_others() {
    as_pe(|job| i32::from(job.all_gather(&[], LIMIT).is_err()) * 7);
    let job = capture(2, r#""$@" && if [ $pe = 1 ]; then "$@"; fi"#);
    assert_captured(&job, 7, "lamrun: PE 1 exited with code 7\n");
}

#[test]
fn a_program_that_a_pe_starts_is_a_job_of_its_own() {
    if std::env::var_os("IS_TOOL").is_some() {
        std::process::exit(i32::from(detect(&Default::default()).unwrap().is_some()));
    }
    as_pe(|_| {
        let tool = Vec::from_iter(std::env::args_os());
        let status = Command::new(&tool[0]).args(&tool[1..]).env("IS_TOOL", "1").status();
        status.unwrap().code().unwrap()
    });

    assert_captured(&capture_this_test(2), 0, "");
}

#[test]
fn input_that_no_pe_reads_is_left_for_the_script() {
    for (options, script) in
        [("-H a,b", "true"), ("-H a,b --stdin none", "cat"), ("--stdin none", "cat")]
    {
        let template = lamrun_across(options);
        let mut shell = crate::support::command("sh");
        shell.args(["-c", r#"while read k; do "$@"; echo k=$k; done"#, "sh"]);
        shell.arg(template.get_program()).args(template.get_args()).arg(script);
        shell.envs(template.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut job = Running::start(&mut shell);
        job.input("1\n2\n3\n");
        assert_eq!(job.finish().sorted_lines(), ["k=1", "k=2", "k=3"], "{options}");
    }
}

#[test]
fn a_prompt_shows_through_a_pipe() {
    for options in ["-n 2", "-H a,b"] {
        let script = "[ $pe = 1 ] || { printf 'name? '; read name; echo hello $name; }";
        let mut job = Running::start(&mut shells_across(options, script));
        job.stdout.wait_for(1, "name? ");
        job.input("you\n");
        assert_eq!(job.finish().sorted_lines(), ["name? hello you"]);
    }
}

#[test]
fn mpiruns_everyday_flags_are_taken() {
    let folder = Scratch::new();
    let options = format!(
        "-np 2 --oversubscribe --allow-run-as-root --bind-to none --map-by slot -wdir {} -genv A 1 -env B 2",
        folder.0.display()
    );
    let line = format!("1 2 {}", folder.0.display());
    assert_eq!(run(&mut shells(&options, "echo $A $B $PWD")).sorted_lines(), [&line; 2]);
    for options in ["-N 2 -H a,b", "-ppn 2 -hosts a,b", "--map-by ppr:2:node -H a:9,b"] {
        let job = run(&mut shells_across(options, "echo $pe$HOST"));
        assert_eq!(job.sorted_lines(), ["0a", "1a", "2b", "3b"], "{options}");
    }
}

#[test]
fn what_is_not_understood_starts_nothing() {
    for (options, cause) in [
        ("-n 1 echo a : -n 2 echo b", "colon"),
        ("--mca btl self echo a", "--mca"),
        ("--map-by numa echo a", "numa"),
    ] {
        let job = run(&mut lamrun(options));
        assert_eq!((job.code, &*job.stdout), (Some(2), ""), "{options}");
        assert!(job.stderr.contains(cause), "{}", job.stderr);
    }
}
