//! Thin wrappers over the operating system: threads, locks, forks, Unix sockets, `/proc` and random bytes.

pub mod channel;
#[allow(unsafe_code)]
pub(crate) mod copier;
#[allow(unsafe_code)]
pub mod copy;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
#[allow(unsafe_code)]
pub(crate) mod file;
#[allow(unsafe_code)]
pub mod fork;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
#[allow(unsafe_code)]
pub(crate) mod helper_thread;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
#[allow(unsafe_code)]
pub(crate) mod libfabric_env;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
#[allow(unsafe_code)]
pub(crate) mod loader;
#[allow(unsafe_code)]
pub mod lock;
pub mod membarrier;
pub mod monitor;
pub mod newer_std;
#[allow(unsafe_code)]
pub mod platform;
#[allow(unsafe_code)]
pub mod prefetch;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub(crate) mod procfs;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub(crate) mod random;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
#[allow(unsafe_code)]
pub(crate) mod signal;
pub mod sort;
pub mod timer_queue;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
#[allow(unsafe_code)]
pub(crate) mod unix_socket;

pub(crate) use channel::{Receiver, Sender, channel};
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub(crate) use fork::{CloseOnFork, close_on_fork};

/// A map with integer keys and no order. It compiles faster than a `BTreeMap`.
pub(crate) type IdMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

pub(crate) type IdSet<K> = std::collections::HashSet<K, foldhash::fast::FixedState>;
