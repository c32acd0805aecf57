//! A send that may have to wait.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use concrt_scheduler::internal::{Alarm, Interrupt, error, may_block, take_turns};
use concrt_scheduler::{Error, ErrorKind, block_on};

use super::SendError;
use crate::core::{InPort, Inlet, Parcel};
use crate::network::{Caller, explain, follow_message};

/// Whether a send goes on to wait for its message to be processed.
pub(super) enum Receipt {
    None,
    Wanted,
    /// The lock is never taken, and only makes the send `Sync`.
    Awaited(Mutex<Processing>),
}

type Processing = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;

/// A send that has not ended yet: await it on any executor, or [`block`](Self::block) on it.
///
/// The message is admitted only while this is being polled, and a plain send is ready in that same
/// poll. So one that loses a `select!` has sent nothing; keep it, or take the message back.
///
/// ```
/// use std::time::Duration;
/// use concrt_blocks::{BoundedBuffer, Target};
///
/// let full = BoundedBuffer::new(1);
/// full.send(1)?;
/// let refused = full.send_async(2).timeout(Duration::from_millis(1)).block().unwrap_err();
/// assert_eq!(refused.into_inner(), 2);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
#[must_use = "a send does nothing until it is awaited or blocked on"]
pub struct Sending<'a, T> {
    port: &'a dyn InPort<T>,
    parcel: Parcel<T>,
    alarm: Alarm,
    interrupt: Interrupt,
    receipt: Receipt,
}

impl<'a, T> Sending<'a, T> {
    #[inline]
    pub(super) fn new(inlet: &'a Inlet<T>, parcel: Parcel<T>, receipt: Receipt) -> Self {
        Self {
            port: &*inlet.port,
            parcel,
            alarm: Alarm::default(),
            interrupt: Interrupt::default(),
            receipt,
        }
    }

    /// Gives up with `TimedOut` if the message is not admitted within `limit` from now.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.alarm.shorten(concrt_scheduler::Context::now().checked_add(limit));
        self
    }

    /// Gives up with `TimedOut` if the message is not admitted by `deadline`.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.alarm.shorten(Some(deadline));
        self
    }

    /// Waits on this thread.
    ///
    /// # Errors
    /// A refusal, `TimedOut`, or one of [`Wait::block`](concrt_scheduler::Wait::block).
    pub fn block(mut self) -> Result<(), SendError<T>> {
        // After admission there is no message left to refuse with.
        if matches!(self.receipt, Receipt::Wanted)
            && let Err(reason) = may_block()
        {
            return Err(self.refuse(reason));
        }
        block_on(self)
    }

    /// Abandons the send, and gives the message back unless it has been admitted.
    pub fn into_inner(mut self) -> Option<T> {
        self.parcel.take()
    }

    fn refuse(&mut self, reason: Error) -> SendError<T> {
        self.end();
        SendError::new(self.parcel.take().expect("it was not admitted"), reason)
    }

    fn end(&mut self) {
        self.parcel.withdraw(self.port);
        (self.alarm, self.interrupt) = Default::default();
    }

    #[inline]
    fn step(&mut self, waker: &Waker) -> Poll<Result<(), SendError<T>>> {
        if matches!(self.receipt, Receipt::None)
            && self.parcel.is_new()
            && let Poll::Ready(admitted) = self.parcel.try_admit(self.port)
        {
            return Poll::Ready(admitted.map_err(|reason| self.refuse(reason)));
        }
        loop {
            if let Receipt::Awaited(processed) = &mut self.receipt {
                let processed = processed.get_mut().unwrap_or_else(PoisonError::into_inner);
                let poll = processed.as_mut().poll(&mut Context::from_waker(waker));
                return poll.map_err(SendError::after_admission);
            }
            let number = ready!(self.poll_admit(waker)).map_err(|reason| self.refuse(reason))?;
            self.end();
            if matches!(self.receipt, Receipt::None) {
                return Poll::Ready(Ok(()));
            }
            let entered = self.parcel.entered().cloned();
            let processed = follow_message(self.port.node(), number, entered, Caller::current());
            self.receipt = Receipt::Awaited(Mutex::new(Box::pin(processed)));
        }
    }

    /// Tells whether the caller would wait for itself.
    fn prepare_receipt(&mut self) -> bool {
        self.parcel.track(self.port.has_members().then(Arc::default));
        let key = self.parcel.message().and_then(|message| self.port.locate(message));
        Caller::current()
            .is(&key.and_then(|key| self.port.member(key)).unwrap_or_else(|| self.port.node()))
    }

    fn poll_admit(&mut self, waker: &Waker) -> Poll<Result<u64, Error>> {
        let has_receipt = matches!(self.receipt, Receipt::Wanted);
        if has_receipt && self.parcel.is_new() && self.prepare_receipt() {
            let cause = "a block's function or an actor cannot wait for itself to process a message; use `send_unbounded`";
            return Poll::Ready(Err(error(ErrorKind::InvalidState, Some(self.port.name()), cause)));
        }
        match self.parcel.poll_admit(self.port, waker, has_receipt) {
            Poll::Pending => {
                let refusal = self.interrupt.poll_refusal(|| self.port.node(), waker);
                if refusal.is_ready() {
                    return refusal.map(Err);
                }
                self.alarm.poll_give_up(waker).map(|reason| Err(explain(reason, self.port.node())))
            }
            ready => ready,
        }
    }
}

// The message is moved, never pinned.
impl<T> Unpin for Sending<'_, T> {}

impl<T> Future for Sending<'_, T> {
    type Output = Result<(), SendError<T>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        take_turns(cx.waker(), || self.step(cx.waker()))
    }
}

impl<T> Drop for Sending<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.parcel.withdraw(self.port);
    }
}

impl<T> fmt::Debug for Sending<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sending").field("to", self.port.name()).finish_non_exhaustive()
    }
}
