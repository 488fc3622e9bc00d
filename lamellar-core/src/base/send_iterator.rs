//! The iterators that batch calls take.
//!
//! They must be `Send`, since each call promises a future that is. If that were left to inference, the
//! compiler would refuse any handler that passes a `flat_map` over borrowed data.

use send_wrapper::SendWrapper;

/// Any iterator that is `Send`. [`on_this_thread`] makes one of any other.
#[diagnostic::on_unimplemented(
    message = "the iterator `{Self}` is not `Send`",
    note = "in `main`, wrap it in `lamellar::on_this_thread(..)`; in a handler or a task, collect it first"
)]
pub trait SendIterator: Send {}

#[diagnostic::do_not_recommend]
impl<I: Iterator + Send> SendIterator for I {}

/// Lets a batch call in `main` take `items` that are not `Send`, such as those behind an `Rc` or a lock.
///
/// # Panics
/// If the iterator is used or dropped on another thread, as it may be in a handler or a task.
pub fn on_this_thread<I: IntoIterator>(items: I) -> impl Iterator<Item = I::Item> + Send {
    let mut items = SendWrapper::new(items.into_iter());
    std::iter::from_fn(move || items.next())
}
