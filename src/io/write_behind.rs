//! Writing a file that will be synced.

use std::fs::File;
use std::io::{self, Write};

const FLUSH_BYTES: u64 = 4 << 20;

/// Lets the disk work while the next bytes are copied, so that the sync has little left to wait for.
pub(crate) struct WriteBehind {
    pub(crate) file: File,
    /// The bytes before this offset are on their way to the disk.
    flushed: u64,
    position: u64,
}

impl WriteBehind {
    /// `position` is that of `file`.
    pub(crate) fn new(file: File, position: u64) -> Self {
        Self { file, flushed: position, position }
    }
}

impl Write for WriteBehind {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.file.write(bytes)?;
        self.position += len as u64;
        if self.position >= self.flushed + FLUSH_BYTES {
            lamellae::platform::start_writeback(&self.file, self.flushed..self.position);
            self.flushed = self.position;
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
