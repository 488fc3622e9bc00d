//! The standard channel, for cold paths. Values are boxed, so that it is compiled only once: a copy
//! for each type would be a seventh of this crate's code.

#![allow(missing_docs, missing_debug_implementations)]

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvError, RecvTimeoutError, SendError};
use std::time::Duration;

type Boxed = Box<dyn Any + Send>;
type SendFn = Arc<dyn Fn(Boxed) -> Result<(), SendError<Boxed>> + Send + Sync>;
type ReceiveFn = Box<dyn Fn(Duration) -> Result<Boxed, RecvTimeoutError> + Send>;

pub struct Sender<T>(SendFn, PhantomData<fn(T)>);
pub struct Receiver<T>(ReceiveFn, PhantomData<fn() -> T>);

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (send, receive) = erased_channel();
    (Sender(send, PhantomData), Receiver(receive, PhantomData))
}

fn erased_channel() -> (SendFn, ReceiveFn) {
    let (sender, receiver) = mpsc::channel();
    (Arc::new(move |value| sender.send(value)), Box::new(move |limit| receiver.recv_timeout(limit)))
}

fn unbox<T: 'static>(value: Boxed) -> T {
    *value.downcast().expect("both ends have one type")
}

impl<T: Send + 'static> Sender<T> {
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        self.0(Box::new(value)).map_err(|refused| SendError(unbox(refused.0)))
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: 'static> Receiver<T> {
    pub fn recv(&self) -> Result<T, RecvError> {
        self.recv_timeout(Duration::MAX).map_err(|_| RecvError)
    }

    pub fn recv_timeout(&self, limit: Duration) -> Result<T, RecvTimeoutError> {
        self.0(limit).map(unbox)
    }

    pub fn try_iter(&self) -> impl Iterator<Item = T> {
        std::iter::from_fn(|| self.recv_timeout(Duration::ZERO).ok())
    }
}
