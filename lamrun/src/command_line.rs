//! Rewrites the spellings that clap cannot take, and fences off the program's own arguments.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use clap::{Command, ValueEnum};

use crate::options::Bind;

/// Other launchers' spellings, and ours.
const SYNONYMS: [(&str, &str); 24] = [
    ("-np", "-n"),
    ("--n", "-n"),
    ("-c", "-n"),
    ("-host", "--host"),
    ("-hosts", "--host"),
    ("-f", "--hostfile"),
    ("-hostfile", "--hostfile"),
    ("-machinefile", "--hostfile"),
    ("--machinefile", "--hostfile"),
    ("-ppn", "-N"),
    ("--ppn", "-N"),
    ("-npernode", "-N"),
    ("--npernode", "-N"),
    ("-bind-to", "--bind-to"),
    ("-map-by", "--map-by"),
    ("-oversubscribe", "--oversubscribe"),
    ("-wdir", "--wdir"),
    ("-wd", "--wdir"),
    ("-l", "--tag-output"),
    ("-prepend-rank", "--tag-output"),
    ("-tag-output", "--tag-output"),
    ("-genvall", "--genvall"),
    ("-envall", "--genvall"),
    ("-stdin", "--stdin"),
];

/// Replaces synonyms, turns `--bind core` into `--bind=core`, and puts `--` before the program.
///
/// # Errors
/// Says which of mpirun's forms cannot be done.
pub(crate) fn normalize(
    command: &Command,
    arguments: impl IntoIterator<Item = OsString>,
) -> Result<Vec<OsString>, String> {
    let mut arguments = arguments.into_iter().peekable();
    let (mut normal, mut is_fenced) = (Vec::from_iter(arguments.next()), false);
    while let Some(mut option) = arguments.next_if(|next| next.as_encoded_bytes().starts_with(b"-"))
    {
        match option.to_str().unwrap_or_default() {
            "--" => {
                is_fenced = true;
                break;
            }
            "-mca" | "--mca" | "--gmca" | "--prtemca" => {
                let advice = "LAMELLAR_INTERFACE names a network, and --backend a transport";
                return Err(format!(
                    "{} sets Open MPI's parameters, which lamrun does not have: {advice}",
                    option.display()
                ));
            }
            "-env" | "-genv" => {
                let mut export = arguments.next().ok_or("-env needs a name and a value")?;
                if !export.as_encoded_bytes().contains(&b'=') {
                    export.extend(["=".into(), arguments.next().ok_or("-env needs a value")?]);
                }
                normal.extend(["-x".into(), export]);
                continue;
            }
            name => {
                option =
                    SYNONYMS.iter().find(|it| it.0 == name).map_or(option.clone(), |it| it.1.into())
            }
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
    let program = Vec::from_iter(arguments);
    if !is_fenced
        && program.windows(2).any(|pair| pair[0] == ":" && starts_another_program(&pair[1]))
    {
        return Err("mpirun's colon form is not supported, since all PEs run one program \
                    (to pass on `:` as an argument, put `--` before the program)"
            .into());
    }
    Ok([normal, vec!["--".into()], program].concat())
}

fn starts_another_program(word: &OsStr) -> bool {
    let options = [
        "-n", "-np", "--np", "--n", "-H", "-host", "--host", "-hosts", "-env", "-x", "-wdir",
        "-ppn",
    ];
    let is_program =
        |path: PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    let folders = env::var_os("PATH").unwrap_or_default();
    options.iter().any(|option| word == *option)
        || env::split_paths(&folders)
            .chain([PathBuf::new()])
            .any(|folder| is_program(folder.join(word)))
}

fn takes_value(command: &Command, option: &OsStr) -> bool {
    command.get_arguments().filter(|argument| argument.get_action().takes_values()).any(
        |argument| {
            argument.get_short().is_some_and(|short| *option == *format!("-{short}"))
                || argument.get_long().is_some_and(|long| *option == *format!("--{long}"))
        },
    )
}
