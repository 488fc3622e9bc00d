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
        ("node[1-4]", "may not hold '['"),
        ("a,b", "may not hold ','"),
        ("a\0", "may not hold '\\0'"),
        ("a:", "not \"\""),
        ("a:-1", "not \"-1\""),
        ("a slots=99999999999999999999", "expected from 0 to"),
        ("a:4194304", "more than 4194304 slots"),
        ("a:b:2", "neither host:N nor an IPv6 address"),
        ("[::1]2", "expected [address]"),
        ("a 4", "expected slots=N after the host, not \"4\""),
        ("a ifhn=b", "not \"ifhn\""),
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
