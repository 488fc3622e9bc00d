//! The codec for everything but batches: little-endian `u64`s, then length-prefixed byte strings.

pub(crate) const LENGTH_BYTES: usize = size_of::<u64>();

pub(crate) fn encode(numbers: &[u64], byte_strings: &[&[u8]]) -> Vec<u8> {
    let mut encoded: Vec<_> = numbers.iter().flat_map(|number| number.to_le_bytes()).collect();
    for bytes in byte_strings {
        encoded.extend((bytes.len() as u64).to_le_bytes());
        encoded.extend_from_slice(bytes);
    }
    encoded
}

/// The fields that are still unread. A length is accepted only if its bytes are present.
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    pub(crate) fn number(&mut self) -> Option<u64> {
        let (number, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u64::from_le_bytes(*number))
    }

    pub(crate) fn size(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    pub(crate) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.size()?;
        self.0.split_off(..length)
    }

    pub(crate) fn text(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(self.bytes()?).into_owned())
    }
}
