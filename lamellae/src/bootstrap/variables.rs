//! A snapshot of the environment, which tests can also construct.

use std::env;
use std::ops::RangeInclusive;

use crate::contract::{Error, Result};

/// Bounds what a job's size can make a PE allocate.
pub(super) const MAX_PES: usize = 1 << 20;

/// Values are trimmed, and a blank one counts as unset.
pub(super) struct Variables(Vec<(String, String)>);

impl Variables {
    pub(super) fn of_process() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self(env::vars_os().map(|(name, value)| (text(name), text(value))).collect())
    }

    /// From `NAME=value` words.
    #[cfg(test)]
    pub(super) fn of(words: &str) -> Self {
        let pairs = words.split_whitespace().map(|word| word.split_once('=').unwrap());
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().rfind(|(its_name, _)| its_name == name)?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    pub(super) fn number(&self, name: &str, good: RangeInclusive<usize>) -> Result<Option<usize>> {
        let Some(text) = self.text(name) else { return Ok(None) };
        text.parse().ok().filter(|number| good.contains(number)).map(Some).ok_or_else(|| {
            let (least, most) = good.into_inner();
            Error::config(format!("{name} must be a number from {least} to {most}, not {text:?}"))
        })
    }

    /// Reads a number that is required because the variable `cause` is set.
    pub(super) fn required(
        &self,
        name: &str,
        good: RangeInclusive<usize>,
        cause: &str,
    ) -> Result<usize> {
        self.number(name, good)?
            .ok_or_else(|| Error::config(format!("{cause} is set, so {name} must be set too")))
    }
}
