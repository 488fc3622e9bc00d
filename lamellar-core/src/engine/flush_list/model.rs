//! The flush list under loom. `membarrier` and the writer's compiler fence act as a pair of real
//! fences, so that is how they are modelled. `.ci/checks loom` runs this.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use loom::sync::atomic::{AtomicUsize, fence};
use loom::sync::{Mutex, MutexGuard};
use loom::thread;

use super::{Buffered, Flag, FlushList};

#[derive(Default)]
pub(super) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub(super) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok()
    }
}

pub(super) fn fence_all_threads() -> bool {
    fence(SeqCst);
    true
}

struct Counts {
    flag: Flag,
    written: AtomicUsize,
    flushed: AtomicUsize,
}

impl Buffered for Counts {
    fn flag(&self) -> &Flag {
        &self.flag
    }

    fn flush(&self) -> bool {
        let written = self.written.load(Acquire);
        self.flushed.swap(written, Relaxed) != written
    }
}

#[test]
fn a_write_beside_the_ticks_that_unlist_its_buffer_is_flushed() {
    loom::model(|| {
        let (written, flushed) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let buffer = Arc::new(Counts { flag: Flag::new(), written, flushed });
        let list = Arc::new(FlushList::default());
        list.add(&buffer);
        let writer = thread::spawn({
            let (list, buffer) = (list.clone(), buffer.clone());
            move || {
                buffer.written.store(1, Release);
                if !buffer.flag.is_watched() {
                    list.add(&buffer);
                }
            }
        });
        list.tick();
        list.tick();
        writer.join().unwrap();
        while !list.is_empty() {
            list.tick();
        }
        assert_eq!(buffer.flushed.load(Relaxed), 1);
    });
}
