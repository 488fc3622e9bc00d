//! Rewrites the spellings that clap cannot take, and fences off the program's own arguments.

use std::ffi::{OsStr, OsString};

use clap::{Command, ValueEnum};

use crate::options::Bind;

/// Other launchers' spellings, and ours.
const SYNONYMS: [(&str, &str); 6] = [
    ("-np", "-n"),
    ("-host", "--host"),
    ("-hosts", "--host"),
    ("-hostfile", "--hostfile"),
    ("-machinefile", "--hostfile"),
    ("--machinefile", "--hostfile"),
];

/// Replaces synonyms, turns `--bind core` into `--bind=core`, and puts `--` before the program.
pub(crate) fn normalize(
    command: &Command,
    arguments: impl IntoIterator<Item = OsString>,
) -> Vec<OsString> {
    let mut arguments = arguments.into_iter().peekable();
    let mut normal = Vec::from_iter(arguments.next());
    while let Some(mut option) = arguments.next_if(|next| next.as_encoded_bytes().starts_with(b"-"))
    {
        if option == "--" {
            break;
        } else if let Some((_, ours)) = SYNONYMS.iter().find(|(theirs, _)| option == *theirs) {
            option = ours.into();
        }
        let value = if option == "--bind" {
            arguments.next_if(|next| Bind::from_str(&next.to_string_lossy(), true).is_ok())
        } else {
            arguments.next_if(|_| takes_value(command, &option))
        };
        if let Some(value) = value {
            option.extend(["=".into(), value]);
        }
        normal.push(option);
    }
    normal.push("--".into());
    normal.extend(arguments);
    normal
}

fn takes_value(command: &Command, option: &OsStr) -> bool {
    command.get_arguments().filter(|argument| argument.get_action().takes_values()).any(
        |argument| {
            argument.get_short().is_some_and(|short| *option == *format!("-{short}"))
                || argument.get_long().is_some_and(|long| *option == *format!("--{long}"))
        },
    )
}
