//! Long copies, cut into the pieces that glibc copies fastest.
//!
//! glibc copies with `rep movsb` from 2 KiB up to the size of the second-level cache, and otherwise with vector
//! instructions. That is the wrong choice in three cases:
//! - Below 8 KiB, to or from another core's cache, vectors take a quarter less time on Zen 5.
//! - If the target lies just past the source, within a page, `rep movsb` is 13 times slower on Zen 3. `malloc` puts a
//!   long block at just that distance from any mapping.
//! - From 1 MiB up, `rep movsb` is the quicker on Zen 5. The pieces for that fit its cache, and not a Zen 3's.

use std::ptr;

/// The distance at which a processor may take two addresses for the same.
pub const PAGE: usize = 4 << 10;
const SLOW_DISTANCES: std::ops::Range<usize> = 1..32;
/// The longest copy for which glibc always uses vector instructions.
pub(super) const NEVER_SLOW: usize = 2 << 10;
const SHORTEST_UNCUT: usize = 8 << 10;
const LONGEST_SLOW: usize = 1 << 20;
/// glibc may stream a longer copy past the caches, which pieces would prevent.
const CUT_LENGTHS: std::ops::RangeInclusive<usize> = 1 << 20..=16 << 20;
const LONG_PIECE: usize = 512 << 10;

/// As `into.copy_from_slice(from)`.
#[inline]
#[track_caller]
pub fn copy_bytes(into: &mut [u8], from: &[u8]) {
    assert!(into.len() == from.len(), "a copy's source and target differ in length");
    // SAFETY: the slices have that length, and the target is borrowed exclusively.
    unsafe { copy_nonoverlapping(from.as_ptr(), into.as_mut_ptr(), from.len()) };
}

/// As [`ptr::copy_nonoverlapping`].
///
/// # Safety
/// As for that.
#[inline]
pub unsafe fn copy_nonoverlapping(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        if let Some(piece) = piece_for(from, to, len) {
            copy_in_pieces(from, to, len, piece);
        } else {
            ptr::copy_nonoverlapping(from, to, len);
        }
    }
}

/// A copy between ranges that may overlap. To the compiler it is a run of relaxed atomic byte accesses,
/// so a race on either range is not undefined behaviour.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes.
#[inline]
pub(crate) unsafe fn copy_shared(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        if let Some(piece) = piece_for(from, to, len)
            && from.addr().abs_diff(to.addr()) >= len
        {
            copy_in_pieces(from, to, len, piece);
        } else {
            opaque_memmove(from, to, len);
        }
    }
}

/// Whether [`copy_streaming`] differs from an ordinary copy.
pub(crate) const HAS_STREAMING: bool = cfg!(target_arch = "x86_64");

/// As [`copy_shared`], with stores that bypass the caches. They keep their order with earlier and later stores.
///
/// # Safety
/// As for that, and the two ranges must not overlap.
pub(crate) unsafe fn copy_streaming(from: *const u8, to: *mut u8, len: usize) {
    const LINE: usize = 64;
    // Only whole lines are streamed, since a part of one would be merged in memory.
    let head = if HAS_STREAMING { (to.addr().wrapping_neg() % LINE).min(len) } else { len };
    let tail = head + (len - head) / LINE * LINE;
    // SAFETY: both parts lie within the caller's ranges.
    unsafe {
        opaque_memmove(from, to, head);
        opaque_memmove(from.add(tail), to.add(tail), len - tail);
    }
    #[cfg(target_arch = "x86_64")]
    if head < tail {
        // SAFETY: the loop covers the whole lines from `head` to `tail`, whose stores are aligned. The two fences
        // order them like ordinary stores.
        unsafe {
            std::arch::asm!(
                "sfence",
                "2:",
                "movups {a}, [{from} + {at}]",
                "movups {b}, [{from} + {at} + 16]",
                "movups {c}, [{from} + {at} + 32]",
                "movups {d}, [{from} + {at} + 48]",
                "movntps [{to} + {at}], {a}",
                "movntps [{to} + {at} + 16], {b}",
                "movntps [{to} + {at} + 32], {c}",
                "movntps [{to} + {at} + 48], {d}",
                "add {at}, 64",
                "cmp {at}, {tail}",
                "jb 2b",
                "sfence",
                from = in(reg) from,
                to = in(reg) to,
                at = inout(reg) head => _,
                tail = in(reg) tail,
                a = out(xmm_reg) _,
                b = out(xmm_reg) _,
                c = out(xmm_reg) _,
                d = out(xmm_reg) _,
                options(nostack),
            );
        }
    }
}

/// The length of the pieces, if the copy is quicker in pieces.
#[inline(always)]
fn piece_for(from: *const u8, to: *mut u8, len: usize) -> Option<usize> {
    if !cfg!(target_arch = "x86_64") || len <= NEVER_SLOW {
        None
    } else if len < SHORTEST_UNCUT {
        Some(NEVER_SLOW)
    } else if is_slow_distance(from.addr(), to.addr()) {
        (len <= LONGEST_SLOW).then_some(NEVER_SLOW)
    } else {
        CUT_LENGTHS.contains(&len).then_some(LONG_PIECE)
    }
}

/// Whether `rep movsb` may be slow between these addresses. The kernel uses it for copies of any length.
#[inline(always)]
pub fn is_slow_distance(from: usize, to: usize) -> bool {
    cfg!(target_arch = "x86_64") && SLOW_DISTANCES.contains(&(to.wrapping_sub(from) % PAGE))
}

/// # Safety
/// `from` must be readable and `to` writable for `len` bytes, and the two must not overlap.
#[inline(never)]
unsafe fn copy_in_pieces(from: *const u8, to: *mut u8, len: usize, piece: usize) {
    for at in (0..len).step_by(piece) {
        // SAFETY: the piece lies within both ranges.
        unsafe { opaque_memmove(from.add(at), to.add(at), piece.min(len - at)) };
    }
}

/// `memmove`, called from assembly, so that the compiler neither joins calls nor assumes that there is no race.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` bytes.
#[inline]
unsafe fn opaque_memmove(from: *const u8, to: *mut u8, len: usize) {
    let memmove: unsafe extern "C" fn(_, _, _) -> _ = libc::memmove;
    // SAFETY: a call by the C convention, with arguments that the caller vouches for.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("call {}", in(reg) memmove, in("rdi") to, in("rsi") from, in("rdx") len, clobber_abi("C"));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("blr {}", in(reg) memmove, in("x0") to, in("x1") from, in("x2") len, clobber_abi("C"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streaming_copy_writes_just_its_range_at_every_alignment() {
        let from = Vec::from_iter((1..=255).cycle().take(400));
        for (at, len) in (0..70).flat_map(|at| [0, 1, 63, 64, 65, 200, 320].map(|len| (at, len))) {
            let (mut copied, mut expected) = (vec![0_u8; 400], vec![0; 400]);
            expected[at..at + len].copy_from_slice(&from[3..3 + len]);
            // SAFETY: both ranges lie within their vectors.
            unsafe { copy_streaming(from[3..].as_ptr(), copied[at..].as_mut_ptr(), len) };
            assert_eq!(copied, expected);
        }
    }

    #[test]
    fn a_copy_in_long_pieces_is_whole() {
        let from = Vec::from_iter((1..=251).cycle().take(3 * LONG_PIECE + 1));
        let mut into = vec![0_u8; from.len() + 2 * PAGE];
        let at = PAGE + (from.as_ptr().addr().wrapping_sub(into.as_ptr().addr())) % PAGE - 64;
        assert_eq!(
            piece_for(from.as_ptr(), into[at..].as_mut_ptr(), from.len()).is_some(),
            HAS_STREAMING
        );
        copy_bytes(&mut into[at..][..from.len()], &from);
        assert!(
            into[at..][..from.len()] == from && into[at - 1] == 0 && into[at + from.len()] == 0
        );
    }

    #[test]
    fn a_copy_is_right_at_every_distance_and_where_it_overlaps() {
        let before = Vec::from_iter((0..8 * PAGE).map(|at| (at % 251) as u8));
        for len in
            [0, NEVER_SLOW, NEVER_SLOW + 1, 2 * NEVER_SLOW, 3 * NEVER_SLOW - 1, SHORTEST_UNCUT + 1]
        {
            for (from, page) in [(0, 0), (0, 3), (4 * PAGE, 0), (4 * PAGE, 3)] {
                for to in (0..40).map(|distance| page * PAGE + distance) {
                    let (mut expected, mut copied) = (before.clone(), before.clone());
                    expected.copy_within(from..from + len, to);
                    let start = copied.as_mut_ptr();
                    // SAFETY: both ranges lie within `copied`.
                    unsafe { copy_shared(start.add(from), start.add(to), len) };
                    assert!(copied == expected, "{len} bytes from {from} to {to}");
                }
            }
            for distance in 0..40 {
                let mut copied = before.clone();
                let (from, into) = copied.split_at_mut(4 * PAGE + distance);
                copy_bytes(&mut into[..len], &from[..len]);
                assert!(into[..len] == before[..len] && into[len..] == before[from.len() + len..]);
            }
        }
    }
}
