//! The standard channel, for cold paths. Values are boxed, so that it is compiled only once: a copy
//! for each type would be a seventh of this crate's code.

#![allow(missing_docs, missing_debug_implementations)]

use std::any::Any;
use std::marker::PhantomData;
use std::sync::mpsc::{self, RecvError, RecvTimeoutError, SendError};
use std::time::Duration;

type Boxed = Box<dyn Any + Send>;

pub struct Sender<T>(mpsc::Sender<Boxed>, PhantomData<fn(T)>);
pub struct Receiver<T>(mpsc::Receiver<Boxed>, PhantomData<fn() -> T>);

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = mpsc::channel();
    (Sender(sender, PhantomData), Receiver(receiver, PhantomData))
}

fn unbox<T: 'static>(value: Boxed) -> T {
    *value.downcast().expect("both ends have one type")
}

impl<T: Send + 'static> Sender<T> {
    pub fn send(&self, value: T) -> Result<(), SendError<T>> {
        self.0.send(Box::new(value)).map_err(|refused| SendError(unbox(refused.0)))
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: 'static> Receiver<T> {
    pub fn recv(&self) -> Result<T, RecvError> {
        self.0.recv().map(unbox)
    }

    pub fn recv_timeout(&self, limit: Duration) -> Result<T, RecvTimeoutError> {
        self.0.recv_timeout(limit).map(unbox)
    }

    pub fn try_iter(&self) -> impl Iterator<Item = T> {
        self.0.try_iter().map(unbox)
    }
}
