//! The lock around a station, and sleeping until the station has something to report.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::Mutex;

use super::endpoint::Readiness;
use super::station::{Report, Station};
use crate::error::Context;
use crate::net::Notifier;
use crate::{Departure, Result};

const FIRST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(2);
/// Some providers have work, such as sending again, that their descriptor does not tell of.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// What the transport, its windows and its connection manager all use.
pub(super) struct Shared {
    /// `None` once closed.
    station: Mutex<Option<Station>>,
    descriptor: Option<OwnedFd>,
    notifier: Notifier,
    is_woken: AtomicBool,
}

impl Shared {
    pub(super) fn new(station: Station) -> Result<Self> {
        Ok(Self {
            descriptor: station.endpoint.wait_descriptor(),
            station: Mutex::new(Some(station)),
            notifier: Notifier::new().cannot("make an event descriptor")?,
            is_woken: AtomicBool::new(false),
        })
    }

    /// Returns `None` if the station is closed. `act` must neither call nor drop a `Done`.
    pub(super) fn with<T>(&self, act: impl FnOnce(&mut Station) -> T) -> Option<T> {
        let (output, has_news) = {
            let mut station = self.station.lock();
            let station = station.as_mut()?;
            (act(station), mem::take(&mut station.has_news))
        };
        if has_news {
            self.wake();
        }
        Some(output)
    }

    pub(super) fn wake(&self) {
        self.is_woken.store(true, SeqCst);
        self.notifier.notify();
    }

    /// As [`Lamellae::wait`](crate::Lamellae::wait). It keeps the provider going, so that peers'
    /// accesses are served. `tend` is called at every look.
    pub(super) fn wait(&self, limit: Option<Duration>, mut tend: impl FnMut(&mut Station)) {
        let (start, mut nap) = (Instant::now(), FIRST_NAP);
        loop {
            let look = self.with(|station| {
                tend(station);
                self.look(station)
            });
            let (readiness, must_retry) = match look {
                Some(Some(outlook)) => outlook,
                Some(None) => return,
                None => (Readiness::CannotTell, false),
            };
            let left = limit.map_or(Duration::MAX, |limit| limit.saturating_sub(start.elapsed()));
            if self.is_woken.swap(false, SeqCst) || left.is_zero() {
                return;
            }
            let descriptor = match readiness {
                Readiness::MaySleep => self.descriptor.as_ref(),
                Readiness::MustRead if start.elapsed() < LONGEST_NAP => {
                    thread::yield_now();
                    continue;
                }
                _ => None,
            };
            let time = if descriptor.is_some() && !must_retry { LONGEST_SLEEP } else { nap };
            let watched = descriptor.map(|descriptor| descriptor.as_fd());
            let is_ready = self.notifier.sleep_on(watched, Some(time.min(left)));
            if self.is_woken.swap(false, SeqCst) || is_ready {
                return;
            }
            nap = LONGEST_NAP.min(2 * nap);
        }
    }

    /// How to sleep, and whether only briefly, or `None` if there is something to report.
    fn look(&self, station: &mut Station) -> Option<(Readiness, bool)> {
        // Nothing more is received until what there is has been taken.
        let has_completed = !station.has_reports() && station.progress();
        if station.has_reports() {
            return None;
        }
        let readiness = match self.descriptor {
            _ if has_completed => Readiness::MustRead,
            Some(_) => station.endpoint.prepare_to_sleep(),
            None => Readiness::CannotTell,
        };
        Some((readiness, station.must_retry()))
    }

    /// Closes the endpoint, and then fails the accesses that were still under way.
    pub(super) fn close(&self, how: &Departure) {
        let station = self.station.lock().take();
        let reports = station.map(|mut station| {
            let can_be_dropped = station.can_be_dropped(how);
            let reports = station.cancel_all(how);
            if !can_be_dropped {
                mem::forget(station);
                return reports;
            }
            #[cfg(test)]
            super::tests::retire(station);
            reports
        });
        for report in reports.into_iter().flatten() {
            if let Report::Finished(done, outcome) = report {
                done(outcome);
            }
        }
        self.wake();
    }
}
