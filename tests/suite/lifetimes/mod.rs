//! How long a `Darc` or a region lives, and what it takes from its process meanwhile.

mod abandoned;
mod darc;
mod forgery;
mod last_handle;
mod memory;
mod subject;
