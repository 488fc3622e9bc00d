//! Checks exposed memory, for the transports that have it.

use std::thread;

use super::end::{End, pattern};
use crate::contract::Lamellae;
use crate::contract::Result;
use crate::contract::memory::{Access, AtomicOp, Exposed, Pages, Width, Window};
use crate::sys::channel;

const LEN: usize = 100_003;

type Windows = Vec<Box<dyn Window>>;

/// Exposes `LEN` bytes, and attaches to those of every PE.
fn share(end: &mut End<impl Lamellae>) -> Option<(Box<dyn Exposed>, Windows)> {
    let exposed = end.transport.memory()?.expose(LEN).expect("memory can be exposed");
    assert!(contents(exposed.pages()) == [0; LEN], "exposed memory must start as zeros");
    for pe in end.peers() {
        end.send(pe, &[&exposed.key()]);
    }
    let attach = |pe| {
        let key = if pe == end.pe { exposed.key() } else { end.receive(pe) };
        Some(end.transport.memory()?.attach(pe, &key).expect("exposed memory can be attached"))
    };
    let windows = (0..3).map(attach).collect::<Option<_>>()?;
    // Attaching to the memory of a PE that has left fails.
    end.barrier();
    Some((exposed, windows))
}

fn contents(pages: &Pages) -> Vec<u8> {
    let mut bytes = vec![0; pages.len()];
    pages.read(0, &mut bytes).expect("the range is whole");
    bytes
}

fn holding(bytes: &[u8]) -> Pages {
    let pages = Pages::zeroed(bytes.len()).expect("memory can be mapped");
    pages.write(0, bytes).expect("the range is whole");
    pages
}

fn complete(
    end: &mut End<impl Lamellae>,
    window: &dyn Window,
    at: usize,
    access: Access<'_>,
) -> Result<u64> {
    let (done, outcome) = channel();
    window.start(at, access, Box::new(move |result| done.send(result).expect("the check waits")));
    end.until(|_| outcome.try_iter().next())
}

pub(super) fn put_and_get(mut end: End<impl Lamellae>) {
    let Some((exposed, windows)) = share(&mut end) else { return end.leave() };
    let (next, previous) = ((end.pe + 1) % 3, (end.pe + 2) % 3);
    let put = |pe| Access::Put(holding(&pattern(pe, LEN - 3)));
    let mine = end.pe;
    let mut fetched = [0; 5];
    complete(&mut end, &*windows[next], 7, Access::Write(b"bytes")).expect("a write succeeds");
    let into = holding(&fetched);
    complete(&mut end, &*windows[next], 7, Access::Get(into.clone())).expect("a get succeeds");
    into.read(0, &mut fetched).expect("the range is whole");
    assert_eq!(&fetched, b"bytes");
    complete(&mut end, &*windows[next], 3, put(mine)).expect("a put in bounds succeeds");
    complete(&mut end, &*windows[next], 4, put(mine)).expect_err("a put past the end fails");
    end.barrier();
    assert!(contents(exposed.pages()) == [&[0; 3][..], &pattern(previous, LEN - 3)].concat());

    for (pe, window) in windows.iter().enumerate() {
        let fetched = holding(&[0xff; 1000]);
        complete(&mut end, &**window, 103, Access::Get(fetched.clone()))
            .expect("a get in bounds succeeds");
        assert_eq!(contents(&fetched), pattern((pe + 2) % 3, 1100)[100..]);
        complete(&mut end, &**window, usize::MAX, Access::Get(fetched))
            .expect_err("a get past the end fails");
    }
    end.barrier();
    end.leave();
}

pub(super) fn atomics(mut end: End<impl Lamellae>) {
    const ROUNDS: u64 = 500;
    let Some((_exposed, windows)) = share(&mut end) else { return end.leave() };
    if !windows.iter().all(|window| window.has_atomics()) {
        return end.leave();
    }
    for (at, width) in [(8, Width::U64), (4, Width::U32)] {
        let apply = |end: &mut End<_>, op| {
            complete(end, &*windows[0], at, Access::Atomic(width, op))
                .expect("an aligned atomic succeeds")
        };
        for _ in 0..ROUNDS {
            let mut current = apply(&mut end, AtomicOp::Add(1));
            loop {
                match apply(&mut end, AtomicOp::CompareExchange { current, new: current + 2 }) {
                    previous if previous == current => break,
                    previous => current = previous,
                }
                thread::yield_now();
            }
        }
        end.barrier();
        if end.pe == 1 {
            assert_eq!(apply(&mut end, AtomicOp::Swap(5)), 3 * 3 * ROUNDS);
            assert_eq!(apply(&mut end, AtomicOp::Load), 5);
        }
    }
    complete(&mut end, &*windows[0], 2, Access::Atomic(Width::U32, AtomicOp::Load))
        .expect_err("a misaligned atomic fails");
    end.barrier();
    end.leave();
}

pub(super) fn pull(mut end: End<impl Lamellae>) {
    let (peer, mine) = (1 - end.pe, pattern(end.pe, LEN));
    end.send(peer, &[&mine.as_ptr().expose_provenance().to_le_bytes()]);
    let address = usize::from_le_bytes(end.receive(peer).try_into().expect("an address was sent"));
    let mut pulled = vec![0; LEN];
    assert!(!end.transport.pull(peer, address, &mut pulled) || pulled == pattern(peer, LEN));
    assert!(!end.transport.pull(peer, 8, &mut pulled), "a pull from an unmapped address must fail");
    end.barrier();
    end.leave();
}
