//! The declarations in `abi` against libfabric's headers.

use std::io::Write;
use std::process::{Command, Stdio};

use super::skip;
use crate::transports::ofi::abi::{CONSTANTS, LAYOUTS};

const HEADERS: [&str; 6] = ["fabric", "fi_atomic", "fi_cm", "fi_endpoint", "fi_errno", "fi_rma"];

/// Later versions add to its end.
const GROWING: &str = "fi_cq_err_entry";

/// The C compiler's complaints about `claims`, if any.
fn compile(claims: &[String]) -> Result<(), String> {
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| error.to_string())?;
    let includes = HEADERS.map(|name| format!("#include <rdma/{name}.h>\n")).concat();
    let checks = claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
    let source = includes + &checks.collect::<String>();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn the_declarations_match_the_headers() {
    if compile(&[]).is_err() {
        return skip("a C compiler and libfabric's headers");
    }
    let mut claims: Vec<_> =
        CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}ull")).collect();
    for &(name, size, fields) in LAYOUTS {
        let is_whole = name != GROWING && fields.iter().all(|field| field.0 != "_rest");
        claims.push(format!("sizeof(struct {name}) {} {size}", if is_whole { "==" } else { ">=" }));
        for &(field, offset, size) in fields.iter().filter(|field| !field.0.starts_with('_')) {
            let field = field.trim_start_matches("r#");
            claims.push(format!("offsetof(struct {name}, {field}) == {offset}"));
            claims.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
    }
    compile(&claims).unwrap_or_else(|complaints| panic!("{complaints}"));
    assert!(compile(&["sizeof(struct fid) == 1".into()]).is_err());
}
