//! `Stream` for a [`Receiver`], behind the feature `futures`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use concrt_scheduler::Result;
use concrt_scheduler::internal::simulation;
use concrt_scheduler::internal::waits::{Interrupt, OnRecord, poll_cooperatively};

use super::endpoint::Receiver;
use super::receiving::{closed_to_none, record_receive};
use crate::block::{Condition, Outlet, Watch};

/// A [`Receiver`] as a `Stream`. The stream ends when the block does. If the block fails, the last
/// item is the error.
///
/// A message wakes every stream that waits on its block, because a stream is not told when the
/// future of its `next` is dropped. For many workers on one queue, prefer [`Receiver::next_async`],
/// which wakes one worker for each message.
///
/// ```
/// use futures::StreamExt;
///
/// let numbers = concrt_blocks::Pipeline::new(1..=3).start().into_stream();
/// assert_eq!(futures::executor::block_on(numbers.count()), 3);
/// ```
#[must_use = "streams do nothing unless polled"]
pub struct ReceiverStream<T>(Option<OpenStream<T>>);

/// A stream that has not ended.
struct OpenStream<T> {
    /// Set while the stream waits for a message.
    waiting: Option<(Watch, OnRecord)>,
    interrupt: Interrupt,
    receiver: Receiver<T>,
}

impl<T: Send + 'static> Receiver<T> {
    /// Turns the receiver into a `Stream`. Needs the feature `futures`.
    pub fn into_stream(self) -> ReceiverStream<T> {
        ReceiverStream(Some(OpenStream {
            waiting: None,
            interrupt: Interrupt::default(),
            receiver: self,
        }))
    }
}

/// Takes a message. If there is none, this registers `waker` and tries again, since a message may
/// have come in between.
fn poll_receive<T>(
    outlet: &Outlet<T>,
    waiting: &mut Option<(Watch, OnRecord)>,
    waker: &Waker,
) -> Poll<Result<T>> {
    let mut poll = outlet.take_now();
    if poll.is_pending() {
        let (watch, record) = waiting.get_or_insert_with(|| {
            (Watch::new(outlet.block().clone(), Condition::Arrival), OnRecord::default())
        });
        record_receive(record, outlet.block());
        watch.renew(waker);
        poll = outlet.take_now();
    }
    if poll.is_ready() {
        *waiting = None;
    }
    poll
}

impl<T> futures_core::Stream for ReceiverStream<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let Some(OpenStream { waiting, interrupt, receiver }) = &mut self.0 else {
            return poll_cooperatively(cx.waker(), || Poll::Ready(None));
        };
        let waker = cx.waker();
        let receive = || poll_receive(&receiver.outlet, waiting, waker);
        let received = ready!(poll_cooperatively(waker, || interrupt.guard(waker, receive)));
        if let Err(end) = &received {
            simulation::mark_panic_seen(end);
            self.0 = None;
        }
        Poll::Ready(closed_to_none(received).transpose())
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
