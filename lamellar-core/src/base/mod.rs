//! What every layer uses, and what knows nothing of engines or teams.

pub(crate) mod bounds;
pub(crate) mod codec;
pub(crate) mod completion;
pub(crate) mod counter;
pub(crate) mod error;
pub(crate) mod failures;
pub(crate) mod futures;
pub(crate) mod huge_pages;
pub(crate) mod items;
pub(crate) mod log;
pub(crate) mod number;
pub mod op;
pub(crate) mod pe_list;
pub(crate) mod records;
pub(crate) mod returned;
pub mod selection;
pub(crate) mod send_iterator;
pub(crate) mod sparse_table;
pub(crate) mod spawn;
pub mod stats;
pub mod time;
pub(crate) mod type_mark;
pub(crate) mod vectorise;
pub(crate) mod wakers;

pub(crate) use lamellae::copy::copy_bytes;
pub(crate) use lamellae::lock;

/// Compiles faster than a `BTreeMap`. Its order too is the same in every run, as a replay needs.
pub(crate) type IdMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
