//! Formats PEs, signals and untrusted text for error messages.

use crate::sys::newer_std::truncated;

/// "PE 3", or "PEs 0, 2-5". `pes` is in ascending order.
pub(crate) fn name_pes(pes: &[usize]) -> String {
    let runs: Vec<_> = pes
        .chunk_by(|a, b| a + 1 == *b)
        .map(|run| match run {
            [only] => only.to_string(),
            [first, second] => format!("{first}, {second}"),
            _ => format!("{}-{}", run[0], run[run.len() - 1]),
        })
        .collect();
    format!("{} {}", if pes.len() == 1 { "PE" } else { "PEs" }, runs.join(", "))
}

/// "SIGKILL", or "signal 40" for one without a common name.
pub(crate) fn name_signal(signal: i32) -> String {
    macro_rules! one_of {
        ($($name:ident)*) => {
            match signal {
                $(libc::$name => stringify!($name).to_owned(),)*
                _ => format!("signal {signal}"),
            }
        };
    }
    one_of!(
        SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
        SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGSYS
    )
}

/// The start of `text`, in quotes and safe to print.
pub(crate) fn quote(text: &str) -> String {
    let start = truncated(text, 80);
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_pes_become_ranges() {
        assert_eq!(name_pes(&[3]), "PE 3");
        assert_eq!(name_pes(&[0, 1, 3, 5, 6, 7]), "PEs 0, 1, 3, 5-7");
    }
}
