//! Where each value of a packet ends, so that one that cannot be decoded loses no other.

use crate::base::codec::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    /// Positional values of one length, with nothing between them.
    Uniform,
    /// Each value follows its [`Prefix`].
    Prefixed,
    /// One value and its trailer.
    WithTrailer,
}

impl Framing {
    pub(super) const ALL: [Self; 3] = [Self::Uniform, Self::Prefixed, Self::WithTrailer];
}

/// A first byte below these two is the length of a positional value. After either, a word gives the
/// length.
const LONG_POSITIONAL: u8 = 254;
const DESCRIBED: u8 = 255;

/// A value's length and format.
pub(super) struct Prefix {
    bytes: [u8; 1 + size_of::<usize>()],
}

impl Prefix {
    #[inline(always)]
    pub(super) fn new(format: Format, len: usize) -> Self {
        let mut bytes = [0; _];
        bytes[0] = match format {
            Format::Positional => len.min(LONG_POSITIONAL.into()) as u8,
            Format::Described => DESCRIBED,
        };
        bytes[1..].copy_from_slice(&len.to_ne_bytes());
        Self { bytes }
    }

    #[inline(always)]
    pub(super) fn as_bytes(&self) -> &[u8] {
        if self.bytes[0] < LONG_POSITIONAL { &self.bytes[..1] } else { &self.bytes }
    }
}

/// How to find the next value in a packet that has arrived.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// Each value has this format and length.
    Fixed(Format, usize),
    Prefixed,
}

impl Layout {
    /// For `count` values in `len` bytes. `format` is that of the trailer, if there is one.
    pub(super) fn new(framing: Framing, format: Format, count: u32, len: usize) -> Self {
        match framing {
            Framing::Prefixed => Self::Prefixed,
            Framing::Uniform | Framing::WithTrailer => Self::Fixed(format, len / count as usize),
        }
    }

    /// Takes the next value from `unread`, which has one.
    #[inline(always)]
    pub(super) fn take<'a>(self, unread: &mut &'a [u8]) -> (Format, &'a [u8]) {
        let (format, len) = match self {
            Self::Fixed(format, len) => (format, len),
            Self::Prefixed => take_prefix(unread),
        };
        (format, unread.split_off(..len).expect("the value is whole"))
    }
}

#[inline(always)]
fn take_prefix(unread: &mut &[u8]) -> (Format, usize) {
    let first = *unread.split_off_first().expect("a prefix leads the value");
    if first < LONG_POSITIONAL {
        return (Format::Positional, first.into());
    }
    let len = unread.split_off(..size_of::<usize>()).expect("the prefix is whole");
    let format = if first == DESCRIBED { Format::Described } else { Format::Positional };
    (format, bytemuck::pod_read_unaligned(len))
}

/// Collects values as a packet's body, which is uniform for as long as they allow.
#[derive(Default)]
pub(super) struct Packer {
    pub(super) bytes: Vec<u8>,
    pub(super) count: u32,
    /// The length of each value so far, if the body is uniform and not empty.
    stride: Option<usize>,
}

impl Packer {
    #[inline(always)]
    pub(super) fn push(&mut self, format: Format, value: &[u8]) {
        if self.stride != Some(value.len()) || format != Format::Positional {
            self.start_irregular(format, value.len());
        }
        self.bytes.extend_from_slice(value);
        self.count += 1;
    }

    #[inline]
    fn start_irregular(&mut self, format: Format, len: usize) {
        if self.count == 0 && format == Format::Positional {
            self.stride = Some(len);
            return;
        }
        if let Some(stride) = self.stride.take() {
            self.add_prefixes(stride);
        }
        self.bytes.extend_from_slice(Prefix::new(format, len).as_bytes());
    }

    #[cold]
    fn add_prefixes(&mut self, stride: usize) {
        let (uniform, prefix) = (self.bytes.split_off(0), Prefix::new(Format::Positional, stride));
        for index in 0..self.count as usize {
            self.bytes.extend_from_slice(prefix.as_bytes());
            self.bytes.extend_from_slice(&uniform[index * stride..][..stride]);
        }
    }

    pub(super) fn framing(&self) -> Framing {
        if self.stride.is_some() { Framing::Uniform } else { Framing::Prefixed }
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        (self.count, self.stride) = (0, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed_len(values: &[(Format, usize)]) -> usize {
        let value = |index: usize| vec![index as u8; values[index].1];
        let mut packer = Packer::default();
        for (index, &(format, _)) in values.iter().enumerate() {
            packer.push(format, &value(index));
        }
        let mut unread = &packer.bytes[..];
        let layout = Layout::new(packer.framing(), Format::Positional, packer.count, unread.len());
        for (index, &(format, _)) in values.iter().enumerate() {
            assert_eq!(layout.take(&mut unread), (format, &value(index)[..]));
        }
        assert!(unread.is_empty());
        packer.bytes.len()
    }

    #[test]
    fn values_of_one_length_take_only_their_own_bytes() {
        assert_eq!(packed_len(&[(Format::Positional, 8); 5]), 40);
        assert_eq!(packed_len(&[(Format::Positional, 0); 5]), 0);
    }

    #[test]
    fn other_values_are_found_by_their_prefixes() {
        assert_eq!(packed_len(&[0, 0, 253].map(|len| (Format::Positional, len))), 253 + 3);
        assert_eq!(packed_len(&[254, 254, 255].map(|len| (Format::Positional, len))), 763 + 27);
        assert_eq!(packed_len(&[(Format::Positional, 2), (Format::Described, 2)]), 4 + 10);
        assert_eq!(packed_len(&[(Format::Described, 2), (Format::Positional, 2)]), 4 + 10);
    }
}
