//! The [`Exposed`] of the built-in transports.

use super::{Exposed, Pages};

struct Exposure<F: Fn(&Pages)> {
    withdraw: F,
    pages: Pages,
    key: Vec<u8>,
}

/// Returns `pages` as exposed under `key`. Dropping the result calls `withdraw`.
pub(crate) fn exposed(
    pages: Pages,
    key: Vec<u8>,
    withdraw: impl Fn(&Pages) + Send + Sync + 'static,
) -> Box<dyn Exposed> {
    Box::new(Exposure { withdraw, pages, key })
}

impl<F: Fn(&Pages) + Send + Sync> Exposed for Exposure<F> {
    fn pages(&self) -> &Pages {
        &self.pages
    }

    fn key(&self) -> Vec<u8> {
        self.key.clone()
    }
}

impl<F: Fn(&Pages)> Drop for Exposure<F> {
    fn drop(&mut self) {
        (self.withdraw)(&self.pages);
    }
}
