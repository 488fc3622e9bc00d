//! Opening a file or a pipe, whose first bytes say how it is compressed and encoded.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::{fmt, mem};

use super::progress::Progress;
use super::{STANDARD_STREAM, invalid};

pub(super) type Bytes = Box<dyn Read + Send>;

/// Enough to tell the formats apart.
const HEAD: u64 = 512;

const UTF32_MARK: [u8; 4] = [0xff, 0xfe, 0, 0];

#[derive(Clone, Copy)]
pub(super) enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

impl Compression {
    fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // pzstd starts with a frame to skip.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', ..]
            | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => Some(Self::Bzip2),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
        }
    }
}

/// The whole text of one file as UTF-8, for a format that a program parses itself. It is not checked.
pub struct Input {
    bytes: Bytes,
    is_plain: bool,
}

impl Input {
    /// Opens a file, a pipe, or standard input for `-`. Not collective.
    ///
    /// # Errors
    /// Fails if that cannot be read, is binary, or needs a cargo feature that is off.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::new(open_raw(path.as_ref())?, true)
    }

    /// Opens some `bytes` of a file that [is plain](Self::is_plain). They may reach past its end.
    ///
    /// # Errors
    /// Fails if that cannot be read.
    pub fn open_part(path: impl AsRef<Path>, bytes: Range<u64>) -> io::Result<Self> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(bytes.start))?;
        Ok(Self {
            bytes: Box::new(file.take(bytes.end.saturating_sub(bytes.start))),
            is_plain: true,
        })
    }

    /// Makes a long read report on standard error, if that is a terminal. `len` is what will be read, if
    /// that is known.
    #[must_use]
    pub fn with_progress(self, len: Option<u64>) -> Self {
        match Progress::on_terminal(len) {
            Some(progress) => Self { bytes: progress.count(self.bytes), ..self },
            None => self,
        }
    }

    /// Whether these are the file's own bytes, so that a part of it can be read alone.
    pub fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// Unless `is_text`, it only decompresses.
    pub(super) fn new(mut bytes: Bytes, is_text: bool) -> io::Result<Self> {
        let compression = Compression::of(&peek(&mut bytes)?);
        if let Some(compression) = compression {
            bytes = decompress(compression, bytes)?;
        }
        let head = if is_text { peek(&mut bytes)? } else { Vec::new() };
        if is_utf16(&head) && !head.starts_with(&UTF32_MARK) {
            return Ok(Self { bytes: from_utf16(bytes)?, is_plain: false });
        }
        match head[..] {
            [b'P', b'K', 3, 4, ..] => {
                Err(invalid("a zip archive or a workbook, where text should be"))
            }
            [b'P', b'A', b'R', b'1', 0x15, ..] => Err(invalid("Parquet, where text should be")),
            _ if head.contains(&0) => Err(invalid(
                "binary data, where text should be (or UTF-32, or UTF-16 with no byte-order mark)",
            )),
            _ => Ok(Self { bytes, is_plain: compression.is_none() }),
        }
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("is_plain", &self.is_plain).finish_non_exhaustive()
    }
}

pub(super) fn open_raw(path: &Path) -> io::Result<Bytes> {
    let is_standard = path == Path::new(STANDARD_STREAM);
    Ok(if is_standard { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// Whether a reader can start in the middle of this file.
pub(super) fn can_be_split(path: &Path) -> io::Result<bool> {
    let head = peek(&mut open_raw(path)?)?;
    Ok(Compression::of(&head).is_none() && !is_utf16(&head) && !head.contains(&0))
}

fn is_utf16(head: &[u8]) -> bool {
    matches!(head, [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
}

/// The first bytes, which stay in `bytes`.
fn peek(bytes: &mut Bytes) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    bytes.take(HEAD).read_to_end(&mut head)?;
    let rest = mem::replace(bytes, Box::new(io::empty()));
    *bytes = Box::new(Cursor::new(head.clone()).chain(rest));
    Ok(head)
}

#[cfg(feature = "compression")]
use super::compression::decompress;

#[cfg(not(feature = "compression"))]
fn decompress(compression: Compression, _: Bytes) -> io::Result<Bytes> {
    Err(invalid(format!("{} needs lamellar-rt's feature `compression`", compression.name())))
}

#[cfg(feature = "utf16")]
fn from_utf16(bytes: Bytes) -> io::Result<Bytes> {
    /// The decoder would give a replacement character for half of one.
    struct Pairs(Bytes, usize);

    impl Read for Pairs {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let count = self.0.read(buffer)?;
            self.1 = (self.1 + count) % 2;
            if count == 0 && self.1 == 1 && !buffer.is_empty() {
                return Err(invalid("truncated UTF-16: it ends in half a character"));
            }
            Ok(count)
        }
    }

    Ok(Box::new(encoding_rs_io::DecodeReaderBytes::new(Pairs(bytes, 0))))
}

#[cfg(not(feature = "utf16"))]
fn from_utf16(_: Bytes) -> io::Result<Bytes> {
    Err(invalid("UTF-16 needs lamellar-rt's feature `utf16`"))
}
