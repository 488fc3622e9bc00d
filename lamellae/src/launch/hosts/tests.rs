use super::*;

fn placed(hosts: Result<Hosts>, num_pes: Option<usize>) -> String {
    let hosts = hosts.unwrap();
    let shares = hosts.place(num_pes.unwrap_or(hosts.slots())).unwrap();
    Vec::from_iter(shares.iter().map(|share| format!("{} {:?}", share.host, share.pes))).join(", ")
}

#[test]
fn lists_take_names_addresses_and_users() {
    for (list, expected) in [
        ("a:2, b.example.org ,", "a 0..2, b.example.org 2..3"),
        ("a,b,A:2,c:0", "a 0..3, b 3..4"),
        ("Ada@a:2,ada@corp@192.0.2.1", "Ada@a 0..2, ada@corp@192.0.2.1 2..3"),
        ("2001:db8::2,[2001:DB8:0::2]:2,[::1]", "2001:db8::2 0..3, ::1 3..4"),
        ("n[08-10,3]:2,m", "n08 0..2, n09 2..4, n10 4..6, n3 6..8, m 8..9"),
        ("me@r[1-2]n[1,3].x", "me@r1n1.x 0..1, me@r1n3.x 1..2, me@r2n1.x 2..3, me@r2n3.x 3..4"),
        ("me@[fe80::1%eth0]:2", "me@fe80::1%eth0 0..2"),
    ] {
        assert_eq!(placed(Hosts::from_list(list), None), expected);
    }
}

#[test]
fn files_take_both_dialects_from_any_editor() {
    let text =
        "\u{feff}a slots=2 max_slots=8\r\n\r\n # b\r\n\tc:3#d\r\nd\tslots = 1\ne max-slots=2\na";
    assert_eq!(placed(Hosts::from_lines(text), None), "a 0..3, c 3..6, d 6..7, e 7..9");
}

#[test]
fn fewer_pes_fill_the_first_hosts_and_more_need_hosts_without_counts() {
    assert_eq!(placed(Hosts::from_list("a:2,b:2,c:2"), Some(3)), "a 0..2, b 2..3");
    assert_eq!(placed(Hosts::from_list("a,b,b"), Some(7)), "a 0..3, b 3..7");
    let refusal = Hosts::from_list("a:2,b").unwrap().place(4).unwrap_err();
    assert_eq!(refusal.to_string(), "4 PEs do not fit in the 3 slots of the hosts");
}

#[test]
fn a_bad_line_is_named() {
    for (line, hint) in [
        ("-oOption", "may not start with '-'"),
        ("-l@a", "user name \"-l\" may not start"),
        ("me@-a", "host name \"-a\" may not start"),
        ("@a", "user name is missing"),
        (":2", "host name is missing"),
        ("node[4-1]", "expected numbers"),
        ("node[1-4", "may not hold '['"),
        ("n[1-999][1-999]", "more than 65536 hosts"),
        ("n[0-18446744073709551615]", "more than 65536 hosts"),
        ("a port=22", "ssh -p PORT"),
        ("a,b", "may not hold ','"),
        ("a\0", "may not hold '\\0'"),
        ("a:", "not \"\""),
        ("a:-1", "not \"-1\""),
        ("a slots=99999999999999999999", "expected from 0 to"),
        ("a:4194304", "more than 4194304 slots"),
        ("a:b:2", "neither host:N nor an IPv6 address"),
        ("[::1]2", "expected [address]"),
        ("a b", "expected slots=N after the host, not \"b\""),
        ("a ifhn=b", "LAMELLAR_INTERFACE"),
        ("a:2 slots=2", "given twice"),
        ("a slots=3 max_slots=2", "more than max_slots=2"),
    ] {
        let refusal = Hosts::from_lines(&format!("good\n\n{line}\n")).unwrap_err().to_string();
        assert!(refusal.starts_with("line 3: ") && refusal.contains(hint), "{line}: {refusal}");
    }
    for text in ["", "# a\n", "a:0"] {
        assert_eq!(
            Hosts::from_lines(text).unwrap_err().to_string(),
            "there is no host with a slot"
        );
    }
}

#[test]
fn other_launchers_files_are_read() {
    let text = "a 2\nb 3 all.q@b 0,0:0,1\nc slots=2 username=ada\nd:1 user=bo";
    assert_eq!(placed(Hosts::from_lines(text), None), "a 0..2, b 2..5, ada@c 5..7, bo@d 7..8");
}

#[test]
fn a_job_spreads_over_its_whole_allocation() {
    let slurm = |tasks: &str| {
        let variable = |name: &str| match name {
            "SLURM_JOB_NODELIST" => Some("Cn[1-2],big".to_owned()),
            _ => Some(tasks.to_owned()),
        };
        Allocation::from_variables(variable).map(|allocation| allocation.unwrap().hosts)
    };
    assert_eq!(placed(slurm("2(x2),4"), None), "Cn1 0..2, Cn2 2..4, big 4..8");
    assert_eq!(placed(slurm("2(x2),4"), Some(4)), "Cn1 0..1, Cn2 1..2, big 2..4");
    assert_eq!(placed(slurm("2(x2),4"), Some(1)), "Cn1 0..1");
    assert_eq!(placed(slurm("1(x3)"), Some(7)), "Cn1 0..3, Cn2 3..5, big 5..7");
    assert!(slurm("2(x4)").unwrap_err().to_string().contains("SLURM_TASKS_PER_NODE"));
}

#[test]
fn the_names_of_this_host_make_one_entry() {
    let hosts =
        Hosts::from_list("a,me:2,b,myself").unwrap().with_local(|name| name.starts_with('m'));
    assert_eq!(
        Vec::from_iter(hosts.place(5).unwrap().iter().map(|it| it.is_local)),
        [false, true, false]
    );
    assert_eq!(placed(Ok(hosts), None), "a 0..1, me 1..4, b 4..5");
}
