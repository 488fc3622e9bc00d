//! The spin lock that the hot paths use, which one thread can take with no atomic update.
//!
//! Such an update costs as much as the rest of a short section, and most locks are taken by one thread
//! nearly every time. A lock that a [hot thread](mark_hot_thread) has taken often enough in a row becomes
//! *biased* to it. That *owner* then only sets `held_by_owner`, and checks that the bias still stands.
//!
//! # Why two threads never hold it
//!
//! Any other way in first takes `held`, an ordinary spin lock. If there is a bias, it then clears that,
//! [fences every thread](membarrier), and goes in only if `held_by_owner` is clear. An owner that checked
//! the bias before that fence had already set its flag, so the flag is seen. One that checks afterwards
//! finds no bias, and backs out. A lock never changes its owner, because a former one that is about to back
//! out could clear its successor's flag.

use std::cell::{Cell, UnsafeCell};

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};
use std::time::Duration;
use std::{fmt, process};

use super::membarrier;

const YIELDS: u32 = 64;
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// The uses in a row that earn a bias. They double, up to `MOST_DOUBLINGS` times, whenever a bias ends
/// before it has had `WORTHWHILE_USES`, which save several times the cost of the fence.
const STREAK: u32 = 64;
const MOST_DOUBLINGS: u8 = 14;
const WORTHWHILE_USES: u32 = 2048;

/// No bias, and no owner.
const NOBODY: u32 = 0;
/// The number of every thread that is not hot.
const COLD: u32 = u32::MAX;

thread_local! {
    static THREAD: Cell<u32> = const { Cell::new(COLD) };
    static IS_HELPER: Cell<bool> = const { Cell::new(false) };
}

/// Lets locks become biased to the calling thread. Helper threads stay cold, or they would become the
/// owners while a program starts.
pub fn mark_hot_thread() {
    static LAST: AtomicU32 = AtomicU32::new(NOBODY);
    if THREAD.get() == COLD && !IS_HELPER.get() && membarrier::is_available() {
        let last = LAST.fetch_update(Relaxed, Relaxed, |last| last.checked_add(1));
        THREAD.set(last.map_or(COLD, |last| last + 1));
    }
}

/// Keeps the calling thread cold, whatever it goes on to do.
pub fn mark_helper_thread() {
    IS_HELPER.set(true);
}

/// A lock for short sections that are rarely contended, and that run no user code. Taking it is no
/// fence. Releasing it is a plain store, where a lock that wakes its waiters needs an atomic update.
#[derive(Default)]
pub struct Lock<T> {
    state: State,
    value: UnsafeCell<T>,
}

#[derive(Default)]
struct State {
    held: AtomicBool,
    held_by_owner: AtomicBool,
    /// The owner's number while the lock is biased. It changes only under `held`.
    bias: AtomicU32,
    /// Used only by the thread that is inside.
    history: UnsafeCell<History>,
}

#[derive(Default)]
struct History {
    owner: u32,
    /// The uses in a row by one hot thread with no bias, or those since the bias began.
    uses: u32,
    last_user: u32,
    is_biased: bool,
    doublings: u8,
}

// SAFETY: one thread at a time reaches `value` and `history`, as the module's comment argues.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// A free lock.
    pub fn new(value: T) -> Self {
        Self { state: State::default(), value: UnsafeCell::new(value) }
    }

    /// Waits for the lock.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        self.guard(self.state.enter_as_owner().unwrap_or_else(|| self.state.wait_to_enter()))
    }

    /// Fails if any thread holds the lock or is trying for it, the calling one included.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.state.enter_as_owner().or_else(|| self.state.enter()).map(|flag| self.guard(flag))
    }

    /// Whether some thread held the lock just now.
    #[inline]
    pub fn is_locked(&self) -> bool {
        self.state.is_locked()
    }

    #[inline(always)]
    fn guard<'a>(&'a self, flag: &'a AtomicBool) -> Guard<'a, T> {
        Guard { flag, value: &self.value }
    }
}

/// Each way in returns the flag whose clearing releases the lock.
impl State {
    #[inline(always)]
    fn enter_as_owner(&self) -> Option<&AtomicBool> {
        let me = THREAD.get();
        if self.bias.load(Relaxed) != me || self.held_by_owner.load(Relaxed) {
            return None;
        }
        self.held_by_owner.store(true, Relaxed);
        compiler_fence(SeqCst);
        // Only the owner sets a bias, so since then nobody else has been inside.
        if self.bias.load(Acquire) != me {
            self.held_by_owner.store(false, Release);
            return None;
        }
        // SAFETY: this thread is inside.
        let history = unsafe { &mut *self.history.get() };
        history.uses = history.uses.wrapping_add(1);
        Some(&self.held_by_owner)
    }

    #[inline(never)]
    fn enter(&self) -> Option<&AtomicBool> {
        if self.is_locked() || self.held.swap(true, Acquire) {
            return None;
        }
        if self.bias.load(Relaxed) != NOBODY {
            self.end_bias();
        }
        if self.held_by_owner.load(Acquire) {
            self.held.store(false, Release);
            return None;
        }
        let me = THREAD.get();
        // SAFETY: this thread is inside.
        if !unsafe { &mut *self.history.get() }.earns_bias(me) {
            return Some(&self.held);
        }
        // Staying inside as the owner, so that a nested attempt fails.
        self.held_by_owner.store(true, Relaxed);
        self.bias.store(me, Relaxed);
        self.held.store(false, Release);
        Some(&self.held_by_owner)
    }

    #[cold]
    fn end_bias(&self) {
        self.bias.store(NOBODY, SeqCst);
        if !membarrier::fence_all_threads() {
            eprintln!(
                "lamellar: the `membarrier` system call was allowed at the start, and is now refused"
            );
            process::abort();
        }
    }

    #[inline(never)]
    fn wait_to_enter(&self) -> &AtomicBool {
        let mut attempts = 0;
        loop {
            if let Some(flag) = self.enter() {
                return flag;
            }
            back_off(attempts);
            attempts = attempts.saturating_add(1);
        }
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.held.load(Relaxed) || self.held_by_owner.load(Relaxed)
    }
}

impl History {
    /// Notes a use by the thread `user` while there is no bias, and returns whether one now begins.
    #[inline]
    fn earns_bias(&mut self, user: u32) -> bool {
        if std::mem::take(&mut self.is_biased) {
            let was_worthwhile = self.uses >= WORTHWHILE_USES;
            self.doublings =
                if was_worthwhile { 0 } else { MOST_DOUBLINGS.min(self.doublings + 1) };
            self.uses = 0;
        }
        let is_repeat = std::mem::replace(&mut self.last_user, user) == user;
        self.uses = if is_repeat && user != COLD { self.uses.saturating_add(1) } else { 0 };
        if self.uses >= STREAK << self.doublings && [NOBODY, user].contains(&self.owner) {
            (self.owner, self.uses, self.is_biased) = (user, 0, true);
        }
        self.is_biased
    }
}

/// Access to a lock's value. Dropping it releases the lock. The `UnsafeCell` keeps it on its thread.
pub struct Guard<'a, T> {
    flag: &'a AtomicBool,
    value: &'a UnsafeCell<T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held while the guard lives.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above, and the guard is borrowed exclusively.
        unsafe { &mut *self.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.flag.store(false, Release);
    }
}

impl<T> fmt::Debug for Lock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Guard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}

/// Yields at first, since the holder may need this core. A holder that takes longer is in a system
/// call or has been descheduled, so the waiter then sleeps.
fn back_off(attempts: u32) {
    match attempts.checked_sub(YIELDS) {
        None => std::thread::yield_now(),
        Some(sleeps) => {
            std::thread::sleep(SHORTEST_SLEEP.saturating_mul(sleeps + 1).min(LONGEST_SLEEP));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::thread;

    use super::*;

    fn earn_bias<T>(lock: &Lock<T>) {
        membarrier::register();
        mark_hot_thread();
        for _ in 0..=STREAK {
            drop(lock.lock());
        }
        assert_eq!(lock.state.bias.load(Relaxed), THREAD.get());
    }

    #[test]
    fn a_biased_lock_excludes_its_owner_and_the_others() {
        let lock = Lock::new(());
        earn_bias(&lock);
        let is_free_elsewhere =
            || thread::scope(|scope| scope.spawn(|| lock.try_lock().is_some()).join().unwrap());
        let guard = lock.lock();
        assert!(lock.is_locked() && lock.try_lock().is_none() && !is_free_elsewhere());
        drop(guard);
        assert!(is_free_elsewhere());
        assert_eq!(lock.state.bias.load(Relaxed), NOBODY);
    }

    #[test]
    fn no_update_is_lost_while_the_bias_comes_and_goes() {
        const INTRUSIONS: u64 = 2000;
        let (lock, is_done) = (Lock::new(0_u64), AtomicBool::new(false));
        let add = || {
            let mut count = lock.lock();
            *count = black_box(*count) + 1;
            // Or else a bias would take ever longer to come back.
            // SAFETY: this thread is inside.
            unsafe { (*lock.state.history.get()).doublings = 0 };
        };
        earn_bias(&lock);
        let mut own = 0;
        thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..INTRUSIONS {
                    while lock.state.bias.load(Relaxed) == NOBODY {
                        thread::yield_now();
                    }
                    add();
                }
                is_done.store(true, Relaxed);
            });
            while !is_done.load(Relaxed) {
                add();
                own += 1;
            }
        });
        assert_eq!(*lock.lock(), own + INTRUSIONS);
    }
}
