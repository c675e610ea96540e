//! A connection that outlives the transfer which it is lent to.

use std::{
    cell::RefCell,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
};

use futures_util::{Sink, Stream};
use hashfirst::{Error, Frame};

use crate::address::Connection;

#[derive(Clone)]
pub struct Kept(Rc<RefCell<Connection>>);

impl From<Connection> for Kept {
    fn from(connection: Connection) -> Self {
        Self(Rc::new(RefCell::new(connection)))
    }
}

impl Sink<Frame> for Kept {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.borrow_mut().0.as_mut().poll_ready(cx)
    }

    fn start_send(self: Pin<&mut Self>, frame: Frame) -> Result<(), Error> {
        self.0.borrow_mut().0.as_mut().start_send(frame)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.borrow_mut().0.as_mut().poll_flush(cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.borrow_mut().0.as_mut().poll_close(cx)
    }
}

impl Stream for Kept {
    type Item = Result<Frame, Error>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.borrow_mut().1.as_mut().poll_next(cx)
    }
}
