//! What happens as the library loads, which it does once in a process.

use std::process::{self, Command};
use std::{env, fs, thread};

use super::{RETIRED, RXM, skip, using};
use crate::bootstrap::Alone;
use crate::contract::{Config, ErrorKind};
use crate::sys::signal::action_of;
use crate::transports::ofi::signals::keeping_signal_handlers;
use crate::transports::ofi::{connect, describe};

const CHILD: &str = "LAMELLAR_TEST_CHILD";
const LIBRARIES: &str = "LD_LIBRARY_PATH";

fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Runs these tests of `ofi` in a new process, which `prepare` can give variables.
fn run_apart(tests: &[&str], prepare: impl FnOnce(&mut Command) -> &mut Command) {
    let output = prepare(&mut Command::new(env::current_exe().unwrap()))
        .args(["--exact", "--test-threads=1"])
        .args(tests.iter().map(|name| format!("transports::ofi::tests::{name}")))
        .env(CHILD, "1")
        .env("LAMELLAR_TEST_SKIP_NOTHING", "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let has_passed = printed.contains(&format!("ok. {} passed", tests.len()));
    assert!(output.status.success() && has_passed, "{}\n{printed}", output.status);
}

fn handlers() -> Vec<(usize, i32)> {
    let flags = libc::SA_ONSTACK | libc::SA_SIGINFO;
    (1..32).map(action_of).map(|action| (action.sa_sigaction, action.sa_flags & flags)).collect()
}

#[test]
fn signal_handlers_and_variables_stay_as_they_were() {
    if !is_child() {
        let name = "loading::signal_handlers_and_variables_stay_as_they_were";
        if using(RXM).is_some() {
            run_apart(&[name], |command| command);
        }
        return;
    }
    let before = (handlers(), Vec::from_iter(env::vars_os()));
    for provider in [RXM, "shm"] {
        let opening = thread::spawn(move || connect(&Alone, &using(provider).unwrap()).unwrap());
        while !opening.is_finished() {
            assert!(env::vars_os().eq(before.1.clone()), "variables change while {provider} opens");
        }
        let _transport = opening.join().unwrap();
        assert_eq!(handlers(), before.0, "with {provider}");
        assert!(env::vars_os().eq(before.1.clone()), "with {provider}");
    }
    RETIRED.lock().clear();
}

#[test]
fn a_handler_that_another_thread_sets_meanwhile_stays() {
    if !is_child() {
        let name = "loading::a_handler_that_another_thread_sets_meanwhile_stays";
        return run_apart(&[name], |command| command);
    }
    extern "C" fn on_signal(_: i32) {}
    let set_handlers = || {
        // SAFETY: the handler does nothing, and this process runs no other test.
        unsafe {
            libc::signal(libc::SIGTERM, on_signal as *const () as usize);
            libc::signal(libc::SIGINT, libc::SIG_IGN);
        }
        handlers()
    };
    let set = keeping_signal_handlers(|| thread::spawn(set_handlers).join().unwrap());
    assert_eq!(handlers(), set);
}

#[test]
fn missing_variables_are_set_before_main() {
    let (missing, own) = ("FI_OFI_RXM_SAR_LIMIT", "FI_OFI_RXM_MSG_RX_SIZE");
    if is_child() {
        return assert_eq!([missing, own].map(|name| env::var(name).unwrap()), ["0", "256"]);
    }
    let name = "loading::missing_variables_are_set_before_main";
    run_apart(&[name], |command| command.env_remove(missing).env(own, "256"));
}

#[test]
fn a_missing_library_names_its_package() {
    if is_child() {
        let error = connect(&Alone, &Config::default()).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("install the package libfabric1"), "{error}");
        return assert!(describe(&Config::default()).contains("install the package libfabric1"));
    }
    // The loader gives up at an empty file, and so never finds one that is installed.
    let folder = env::temp_dir().join(format!("lamellar-no-libfabric-{}", process::id()));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("libfabric.so.1"), "").unwrap();
    run_apart(&["loading::a_missing_library_names_its_package"], |command| {
        command.env(LIBRARIES, &folder)
    });
    fs::remove_dir_all(folder).unwrap();
}

#[test]
fn an_unknown_provider_is_refused_with_the_real_ones() {
    let Some(config) = using("carrier-pigeon") else { return };
    let refusal = connect(&Alone, &config).err().unwrap().to_string();
    assert!(refusal.contains("\"carrier-pigeon\"") && refusal.contains(RXM), "{refusal}");
    assert!(describe(&config).contains("would fail: the provider \"carrier-pigeon\""));
    let description = describe(&using("shm").unwrap());
    assert!(description.contains("would use shm, since LAMELLAR_OFI_PROVIDER"), "{description}");
}

#[test]
fn libfabric_2_conforms() {
    if is_child() {
        let description = describe(&Config::default());
        return assert!(description.starts_with("libfabric: 2."), "{description}");
    }
    let Some(folder) = env::var_os("LAMELLAR_TEST_LIBFABRIC_2") else {
        return skip("libfabric 2 (LAMELLAR_TEST_LIBFABRIC_2 names its folder)");
    };
    run_apart(&["loading::signal_handlers_and_variables_stay_as_they_were"], |command| {
        command.env(LIBRARIES, &folder)
    });
    // Not `shm`, which in 2.6 crashes if two of its endpoints are in one process.
    let tests = [
        "loading::libfabric_2_conforms",
        "rxm_conforms",
        "native_tcp_conforms",
        "every_hardware_mode_at_once_conforms",
    ];
    run_apart(&tests, |command| command.env(LIBRARIES, &folder));
}
