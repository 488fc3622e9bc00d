//! Decompressing. Each format allows several streams in one file.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::GzDecoder;

use super::input::{Bytes, Compression};
use super::{BLOCK, invalid};

pub(super) fn decompress(compression: Compression, bytes: Bytes) -> io::Result<Bytes> {
    let bytes = BufReader::with_capacity(BLOCK, bytes);
    let decoder: Bytes = match compression {
        Compression::Gzip => Box::new(GzipMembers(Some(GzDecoder::new(bytes)))),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(bytes)?),
        Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(bytes)),
        Compression::Xz => Box::new(lzma_rust2::XzReader::new(bytes, true)),
    };
    Ok(Box::new(Named(compression, decoder)))
}

/// Names the format in errors, which the decoders leave out.
struct Named(Compression, Bytes);

impl Read for Named {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => invalid(format!("truncated or damaged {} data: {error}", self.0.name())),
        })
    }
}

/// Allows zeros after a member, as gzip does and flate2's `MultiGzDecoder` does not.
struct GzipMembers(Option<GzDecoder<BufReader<Bytes>>>);

impl Read for GzipMembers {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let rest = member.get_mut();
            while rest.fill_buf()?.first() == Some(&0) {
                rest.consume(1);
            }
            let has_more = !rest.fill_buf()?.is_empty();
            self.0 = self.0.take().filter(|_| has_more).map(|it| GzDecoder::new(it.into_inner()));
        }
        Ok(0)
    }
}
