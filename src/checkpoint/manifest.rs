//! The text that lists a checkpoint's parts. Every later release must read what this one writes, and
//! `docs/checkpoints.md` specifies it.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Contents;

const FORMAT: &str = "lamellar-checkpoint";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub(super) contents: Contents,
    /// The size of the team that has saved it.
    pub(super) pes: usize,
    /// The name of the folder, beside the manifest, that has the parts.
    pub(super) folder: String,
    pub(super) parts: Vec<Part>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(super) name: String,
    /// The rank that has written it.
    pub(super) rank: usize,
    pub(super) items: usize,
    pub(super) bytes: u64,
    pub(super) crc: u32,
}

impl Manifest {
    pub(super) fn to_text(&self) -> String {
        let Self { contents: Contents { kind, item_type }, pes, folder, parts } = self;
        let mut text = format!(
            "{FORMAT} {VERSION}\nkind {kind}\ntype {item_type}\npes {pes}\nfolder {folder}\n"
        );
        for Part { name, rank, items, bytes, crc } in parts {
            text += &format!("part {name} {rank} {items} {bytes} {crc}\n");
        }
        format!("{text}crc32 {}\n", crc32fast::hash(text.as_bytes()))
    }

    /// An error is the cause.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        // A copy by git or by an editor may have other line ends.
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n");
        let text = text.trim_start_matches('\u{feff}').trim_end();
        let version: u32 = value(text.lines().next(), FORMAT)
            .ok_or("it is damaged, or is not the manifest of a checkpoint")?;
        if version != VERSION {
            return Err(format!(
                "its format has version {version}, and this release reads {VERSION}"
            ));
        }
        let (body, last) = text.split_at(text.rfind('\n').map_or(0, |at| at + 1));
        if value(Some(last), "crc32") != Some(crc32fast::hash(body.as_bytes())) {
            return Err("it is damaged: its checksum is wrong".into());
        }
        Self::parse_checked(body).ok_or_else(|| "it is damaged: a line is not as it must be".into())
    }

    fn parse_checked(text: &str) -> Option<Self> {
        let mut lines = text.lines().skip(1);
        let contents = Contents {
            kind: value(lines.next(), "kind")?,
            item_type: value(lines.next(), "type")?,
        };
        let pes = value(lines.next(), "pes")?;
        let folder = file_name(&value::<String>(lines.next(), "folder")?)?;
        let parts: Vec<_> = lines.map(Part::parse).collect::<Option<_>>()?;
        let are_possible =
            parts.iter().all(|part| part.rank < pes && part.items as u64 <= part.bytes);
        are_possible.then_some(Self { contents, pes, folder, parts })
    }
}

impl Part {
    fn parse(line: &str) -> Option<Self> {
        let ["part", name, rank, items, bytes, crc] = Vec::from_iter(line.split(' '))[..] else {
            return None;
        };
        Some(Self {
            name: file_name(name)?,
            rank: rank.parse().ok()?,
            items: items.parse().ok()?,
            bytes: bytes.parse().ok()?,
            crc: crc.parse().ok()?,
        })
    }
}

fn value<T: FromStr>(line: Option<&str>, key: &str) -> Option<T> {
    line?.strip_prefix(key)?.strip_prefix(' ')?.parse().ok()
}

/// A name that cannot lead out of the checkpoint.
fn file_name(name: &str) -> Option<String> {
    (!name.contains('/') && !name.starts_with('.')).then(|| name.to_owned())
}
