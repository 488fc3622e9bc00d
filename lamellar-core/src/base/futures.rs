//! Two small tools for futures.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use crate::Result;

/// Lets the thread do its other work once.
pub async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Runs two futures side by side, until both succeed or one fails.
pub(crate) async fn try_join(
    first: impl Future<Output = Result<()>>,
    second: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (mut first, mut second) = (pin!(first), pin!(second));
    let (mut first_done, mut second_done) = (false, false);
    poll_fn(|cx| {
        first_done = first_done || first.as_mut().poll(cx)?.is_ready();
        second_done = second_done || second.as_mut().poll(cx)?.is_ready();
        if first_done && second_done { Poll::Ready(Ok(())) } else { Poll::Pending }
    })
    .await
}
