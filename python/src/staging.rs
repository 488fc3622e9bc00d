//! How far the package has loaded a running call's input, and how much of its output has come.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use lamellar_core::binding::Staging;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::buffer::Buffer;

/// The addresses of a buffer, cut into pieces.
#[derive(Default)]
struct Pieces {
    addresses: Range<usize>,
    piece_len: usize,
}

impl Pieces {
    fn of(buffer: Option<&Buffer>, piece_items: usize) -> Self {
        let of = |buffer: &Buffer| Self {
            addresses: buffer.addresses(),
            piece_len: piece_items * buffer.item_size(),
        };
        buffer.map(of).unwrap_or_default()
    }

    fn lengths(&self) -> Vec<usize> {
        Vec::from_iter(self.overlaps(self.addresses.clone()).map(|(_, len)| len))
    }

    /// Each piece that `addresses` touch, with the number of its bytes among them.
    fn overlaps(&self, addresses: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let Range { start: first, end: last } = self.addresses;
        let [start, end] = [addresses.start, addresses.end].map(|it| it.clamp(first, last) - first);
        let len = self.piece_len;
        let touched = if start < end { start / len..end.div_ceil(len) } else { 0..0 };
        touched.map(move |piece| (piece, end.min((piece + 1) * len) - start.max(piece * len)))
    }
}

pub struct Shared {
    input: Pieces,
    output: Pieces,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_loaded: Vec<bool>,
    /// The bytes that each piece of the output still lacks.
    missing: Vec<usize>,
    /// The pieces of the output, as they have become complete.
    complete: Vec<usize>,
    has_ended: bool,
    wakers: Vec<Waker>,
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut State) -> bool) {
        let mut state = self.state.lock();
        let wakers =
            if change(&mut state) { std::mem::take(&mut state.wakers) } else { Vec::new() };
        drop(state);
        for waker in wakers {
            waker.wake();
        }
    }

    fn poll<T>(&self, waker: &Waker, ready: impl FnOnce(&State) -> Option<T>) -> Poll<T> {
        let mut state = self.state.lock();
        if let Some(value) = ready(&state) {
            return Poll::Ready(value);
        }
        if !state.wakers.iter().any(|known| known.will_wake(waker)) {
            state.wakers.push(waker.clone());
        }
        Poll::Pending
    }

    pub fn note_end(&self) {
        self.change(|state| !std::mem::replace(&mut state.has_ended, true));
    }

    /// The piece of the output that is complete after `earlier` others, or `None` if the call ends first.
    pub async fn complete_piece(self: Arc<Self>, earlier: usize) -> Option<usize> {
        let known = |state: &State| {
            let piece = state.complete.get(earlier).copied();
            (piece.is_some() || state.has_ended).then_some(piece)
        };
        poll_fn(|cx| self.poll(cx.waker(), known)).await
    }
}

fn addresses_of(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

impl Staging for Shared {
    fn poll_loaded(&self, bytes: &[u8], waker: &Waker) -> Poll<()> {
        let mut pieces = self.input.overlaps(addresses_of(bytes));
        self.poll(waker, |state| pieces.all(|(piece, _)| state.is_loaded[piece]).then_some(()))
    }

    fn note_received(&self, bytes: &[u8]) {
        self.change(|state| {
            let known = state.complete.len();
            for (piece, len) in self.output.overlaps(addresses_of(bytes)) {
                state.missing[piece] -= len;
                if state.missing[piece] == 0 {
                    state.complete.push(piece);
                }
            }
            state.complete.len() > known
        });
    }
}

/// The progress of one call's staging. It is given only the buffers that are copies.
#[pyclass(frozen, module = "lamellar._native")]
pub struct Progress(pub Arc<Shared>);

#[pymethods]
impl Progress {
    #[new]
    fn new(input: Option<&Buffer>, output: Option<&Buffer>, piece_items: usize) -> Self {
        let [input, output] = [input, output].map(|buffer| Pieces::of(buffer, piece_items));
        let (is_loaded, missing) = (vec![false; input.lengths().len()], output.lengths());
        let state = Mutex::new(State { is_loaded, missing, ..State::default() });
        Self(Arc::new(Shared { input, output, state }))
    }

    fn note_loaded(&self, piece: usize) {
        self.0.change(|state| !std::mem::replace(&mut state.is_loaded[piece], true));
    }
}
