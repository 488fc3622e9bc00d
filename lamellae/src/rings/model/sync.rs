//! Shared memory and futexes as loom sees them.
//!
//! The real memory stays, and holds the payloads. Each word in use gets one of loom's atomics, and
//! each cache line of payload a cell, which finds accesses that nothing orders. Loom runs all its
//! threads on one, and switches only at its own operations.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::atomic as modelled;
pub(super) use loom::sync::atomic::fence;
use loom::thread::{self, Thread};

pub(super) const IS_MODEL: bool = true;

const LINE: usize = 64;

/// Loom objects that shadow addresses. Loom counts creation as a write, so all are made up front.
struct Shadows<T> {
    shadows: Vec<T>,
    addresses: RefCell<Vec<usize>>,
}

impl<T> Shadows<T> {
    fn new(count: usize, make: fn() -> T) -> Self {
        Self { shadows: (0..count).map(|_| make()).collect(), addresses: RefCell::default() }
    }

    fn of(&self, address: usize) -> &T {
        let mut addresses = self.addresses.borrow_mut();
        let index = addresses.iter().position(|&known| known == address).unwrap_or_else(|| {
            addresses.push(address);
            addresses.len() - 1
        });
        self.shadows.get(index).expect("the model needs more shadows")
    }
}

pub(super) struct Machine {
    narrow: Shadows<modelled::AtomicU32>,
    wide: Shadows<modelled::AtomicU64>,
    lines: Shadows<UnsafeCell<()>>,
    sleepers: RefCell<Vec<(*const modelled::AtomicU32, Thread)>>,
    /// Makes the next `futex_wake` do nothing, as if its caller had just been killed.
    pub(super) loses_next_wake: Cell<bool>,
}

loom::lazy_static! {
    static ref MACHINE: Machine = Machine {
        narrow: Shadows::new(6, || modelled::AtomicU32::new(0)),
        wide: Shadows::new(40, || modelled::AtomicU64::new(0)),
        lines: Shadows::new(32, || UnsafeCell::new(())),
        sleepers: RefCell::default(),
        loses_next_wake: Cell::new(false),
    };
}

/// A model calls this first, before it starts any thread.
pub(super) fn machine() -> &'static Machine {
    &MACHINE
}

pub(super) trait Word {
    type Shadow: 'static;

    fn shadow(&self) -> &'static Self::Shadow;
}

impl Word for AtomicU32 {
    type Shadow = modelled::AtomicU32;

    fn shadow(&self) -> &'static Self::Shadow {
        machine().narrow.of(self.as_ptr().addr())
    }
}

impl Word for AtomicU64 {
    type Shadow = modelled::AtomicU64;

    fn shadow(&self) -> &'static Self::Shadow {
        machine().wide.of(self.as_ptr().addr())
    }
}

pub(super) type Shared<W> = <W as Word>::Shadow;

pub(super) fn shared<W: Word>(word: &W) -> &Shared<W> {
    word.shadow()
}

fn lines(start: *const u8, len: usize) -> impl Iterator<Item = &'static UnsafeCell<()>> {
    (start.addr() / LINE..(start.addr() + len).div_ceil(LINE)).map(|line| machine().lines.of(line))
}

pub(super) fn note_write(start: *const u8, len: usize) {
    for line in lines(start, len) {
        line.with_mut(|_| ());
    }
}

pub(super) fn note_read(start: *const u8, len: usize) {
    for line in lines(start, len) {
        line.with(|_| ());
    }
}

/// What the kernel sees. Unlike a load it is never stale, and unlike a lock it orders nothing else.
fn latest(word: &modelled::AtomicU32) -> u32 {
    word.fetch_add(0, Relaxed)
}

/// Any limit passes at once.
pub(super) fn futex_wait(word: &modelled::AtomicU32, expected: u32, limit: Option<Duration>) {
    if latest(word) == expected && limit.is_none() {
        machine().sleepers.borrow_mut().push((word, thread::current()));
        thread::park();
    }
}

pub(super) fn futex_wake(word: &modelled::AtomicU32) {
    if machine().loses_next_wake.take() {
        return;
    }
    latest(word);
    let is_here = |(place, _): &mut (_, _)| ptr::eq(*place, word);
    let sleeper = machine().sleepers.borrow_mut().extract_if(.., is_here).next();
    if let Some((_, sleeper)) = sleeper {
        sleeper.unpark();
    }
}
