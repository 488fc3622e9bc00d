//! Tagged transfers of [`Items`].

use std::future::poll_fn;
use std::task::Poll;

use super::rendezvous::Rendezvous;
use super::{Envelope, Received};
use crate::base::items::{Items, ItemsMut, Resizable};
use crate::{Error, ErrorKind, Result, Team};

/// As [`Team::send_slice`].
#[inline]
#[track_caller]
pub fn send<S: Items + ?Sized>(
    team: &Team,
    pe: usize,
    tag: u64,
    data: &S,
) -> impl Future<Output = Result<()>> + Send {
    // Boxed, so that the future of an eager send is small.
    let mut serving = post(team, pe, tag, data).map(|rendezvous| {
        rendezvous.map(|rendezvous| Box::pin(rendezvous.serve(pe, data.bytes(), data.staging())))
    });
    poll_fn(move |cx| match &mut serving {
        Ok(None) => Poll::Ready(Ok(())),
        Ok(Some(serving)) => serving.as_mut().poll(cx),
        Err(error) => Poll::Ready(Err(error.clone())),
    })
}

#[inline]
#[track_caller]
pub(super) fn post<'a, S: Items + ?Sized>(
    team: &'a Team,
    pe: usize,
    tag: u64,
    data: &S,
) -> Result<Option<Box<Rendezvous<'a>>>> {
    let is_staged = data.staging().is_some();
    Rendezvous::post_send(team, pe, (tag, data.count()), data.mark(), data.bytes(), is_staged)
}

/// As [`Team::receive_slice`].
#[inline]
#[track_caller]
pub fn receive<R: ItemsMut + ?Sized>(
    team: &Team,
    source: Option<usize>,
    tag: u64,
    buffer: &mut R,
) -> impl Future<Output = Result<Received>> + Send {
    let mut posted = Rendezvous::post_receive(team, source, tag);
    async move {
        let rendezvous = posted.as_mut().map_err(|error| error.clone())?;
        match take_whole(rendezvous, buffer).await? {
            Some(received) => Ok(received),
            // Boxed, so that the future of a short receive is small.
            None => Box::pin(fill(rendezvous, buffer)).await,
        }
    }
}

/// As [`receive`], into a buffer that is resized to fit. That is quickest if it need not grow.
#[track_caller]
pub fn receive_any_length(
    team: &Team,
    source: Option<usize>,
    tag: u64,
    buffer: &mut impl Resizable,
) -> impl Future<Output = Result<Received>> + Send {
    let mut posted = Rendezvous::post_receive(team, source, tag);
    async move {
        let rendezvous = posted.as_mut().map_err(|error| error.clone())?;
        match take_whole(rendezvous, buffer).await? {
            Some(received) => {
                buffer.try_resize(received.len);
                Ok(received)
            }
            None => Box::pin(resize_and_fill(rendezvous, buffer)).await,
        }
    }
}

/// Waits for the message, and takes it if it has all its data and that fits.
#[inline(always)]
fn take_whole<R: ItemsMut + ?Sized>(
    rendezvous: &mut Rendezvous<'_>,
    buffer: &mut R,
) -> impl Future<Output = Result<Option<Received>>> + Send {
    poll_fn(move |cx| {
        let (item, room) = (buffer.mark(), buffer.count());
        rendezvous.poll_whole(cx.waker(), item, (buffer.bytes_mut(), room))
    })
}

async fn fill<R: ItemsMut + ?Sized>(
    rendezvous: &mut Rendezvous<'_>,
    buffer: &mut R,
) -> Result<Received> {
    let (received, message) = rendezvous.take_message(buffer.mark(), buffer.type_name()).await?;
    if received.len > buffer.count() {
        let (Envelope { tag, len, .. }, pe, room) =
            (message.envelope, message.source, buffer.count());
        let text =
            format!("PE {pe} sent {len} items with tag {tag}, but the receive buffer holds {room}");
        return Err(rendezvous.refuse(message, Error::on_pe(ErrorKind::Mismatch, pe, text)));
    }
    let (len, staging) = (received.len * buffer.item_size(), buffer.staging());
    rendezvous
        .take_data(message, &mut buffer.bytes_mut()[..len], staging.as_deref())
        .await
        .map(|()| received)
}

pub(super) async fn resize_and_fill(
    rendezvous: &mut Rendezvous<'_>,
    buffer: &mut impl Resizable,
) -> Result<Received> {
    let (received, message) = rendezvous.take_message(buffer.mark(), buffer.type_name()).await?;
    if !buffer.try_resize(received.len) {
        let text = format!("there is no memory to receive {} items", received.len);
        return Err(rendezvous.refuse(message, Error::new(ErrorKind::OutOfMemory, text)));
    }
    rendezvous.take_data(message, buffer.bytes_mut(), None).await.map(|()| received)
}
