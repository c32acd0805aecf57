//! `Stream` and `Sink`, behind the feature `futures`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use concrt_scheduler::internal::{Interrupt, Operation, take_turns};
use concrt_scheduler::{Error, Result};

use crate::receiving::{Receive, unless_closed};
use crate::sending::Parcel;
use crate::{Outlet, Receiver, SendError, Sender, Source, Target};

/// A [`Receiver`] as a `Stream`. It ends when the block does, and yields a failure once.
///
/// ```
/// use futures::StreamExt;
///
/// let numbers = concrt_blocks::Pipeline::new(1..=3).start().into_stream();
/// assert_eq!(futures::executor::block_on(numbers.count()), 3);
/// ```
#[must_use = "streams do nothing unless polled"]
pub struct ReceiverStream<T>(Option<Open<T>>);

struct Open<T> {
    receive: Receive<T, Outlet<T>>,
    interrupt: Interrupt,
    receiver: Receiver<T>,
}

impl<T: Send + 'static> Receiver<T> {
    /// Makes a `Stream` of it. Needs the feature `futures`.
    pub fn into_stream(self) -> ReceiverStream<T> {
        let receive = Receive::new(self.outlet().clone());
        ReceiverStream(Some(Open { receive, interrupt: Interrupt::default(), receiver: self }))
    }
}

impl<T> futures_core::Stream for ReceiverStream<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let Some(Open { receive, interrupt, .. }) = &mut self.0 else { return Poll::Ready(None) };
        let waker = cx.waker();
        let received = ready!(take_turns(waker, || interrupt.guard(waker, || receive.poll(waker))));
        if received.is_err() {
            self.0 = None;
        }
        Poll::Ready(unless_closed(received).transpose())
    }
}

impl<T> futures_core::FusedStream for ReceiverStream<T> {
    fn is_terminated(&self) -> bool {
        self.0.is_none()
    }
}

impl<T> fmt::Debug for ReceiverStream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReceiverStream").field(&self.0.as_ref().map(|open| &open.receiver)).finish()
    }
}

/// A [`Sender`] as a `Sink`. It holds at most one message until it is flushed, and closing it drops
/// the sender.
///
/// ```
/// use concrt_blocks::Source;
/// use futures::SinkExt;
///
/// let (sender, receiver) = concrt_blocks::channel(1);
/// futures::executor::block_on(sender.into_sink().send(7))?;
/// assert_eq!(receiver.receive()?, 7);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
#[must_use = "sinks do nothing unless polled"]
pub struct SenderSink<T> {
    /// Or why it takes no more.
    sender: Result<Sender<T>, Error>,
    parcel: Parcel<T>,
}

impl<T: Send + 'static> Sender<T> {
    /// Makes a `Sink` of it. Needs the feature `futures`.
    pub fn into_sink(self) -> SenderSink<T> {
        SenderSink { sender: Ok(self), parcel: Parcel::new(None) }
    }
}

// The message is moved, never pinned.
impl<T> Unpin for SenderSink<T> {}

impl<T: Send + 'static> futures_sink::Sink<T> for SenderSink<T> {
    type Error = SendError<T>;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), SendError<T>>> {
        self.poll_flush(cx)
    }

    fn start_send(mut self: Pin<&mut Self>, message: T) -> Result<(), SendError<T>> {
        assert!(
            self.parcel.message.is_none(),
            "`start_send` needs a successful `poll_ready` before it"
        );
        match &self.sender {
            Ok(sender) => self.parcel.message = sender.inlet().port.admit_at_once(message).err(),
            Err(closed) => return Err(SendError::new(message, closed.clone())),
        }
        Ok(())
    }

    fn poll_flush(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), SendError<T>>> {
        let Self { sender: Ok(sender), parcel: parcel @ Parcel { message: Some(_), .. } } =
            &mut *self
        else {
            return Poll::Ready(Ok(()));
        };
        let admitted = ready!(parcel.poll_admit(&*sender.inlet().port, cx.waker()));
        parcel.withdraw(&*sender.inlet().port);
        let refused = admitted.err().zip(parcel.message.take());
        Poll::Ready(
            refused.map_or(Ok(()), |(reason, message)| Err(SendError::new(message, reason))),
        )
    }

    fn poll_close(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), SendError<T>>> {
        ready!(self.as_mut().poll_flush(cx))?;
        self.sender =
            Err(concrt_scheduler::internal::of(concrt_scheduler::ErrorKind::Closed, None));
        Poll::Ready(Ok(()))
    }
}

impl<T> Drop for SenderSink<T> {
    fn drop(&mut self) {
        if let Ok(sender) = &self.sender {
            self.parcel.withdraw(&*sender.inlet.port);
        }
    }
}

impl<T> fmt::Debug for SenderSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SenderSink").field(&self.sender).finish()
    }
}
