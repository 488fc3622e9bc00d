//! Borrowed forms of keys.

use std::path::{Path, PathBuf};

/// A key of the type `K`, or a borrowed form of one, which is copied to be sent.
pub trait IntoKey<K> {
    /// The key.
    fn into_key(self) -> K;
}

impl<K> IntoKey<K> for K {
    fn into_key(self) -> K {
        self
    }
}

impl<K: Clone> IntoKey<K> for &K {
    fn into_key(self) -> K {
        self.clone()
    }
}

impl IntoKey<String> for &str {
    fn into_key(self) -> String {
        self.to_owned()
    }
}

impl<T: Clone> IntoKey<Vec<T>> for &[T] {
    fn into_key(self) -> Vec<T> {
        self.to_vec()
    }
}

impl IntoKey<PathBuf> for &Path {
    fn into_key(self) -> PathBuf {
        self.to_owned()
    }
}
