//! A send that may have to wait.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::{Duration, Instant};

use concrt_scheduler::internal::{Alarm, Awaited, error, may_block, of, take_turns, with_activity};
use concrt_scheduler::{Error, ErrorKind, block_on};

use crate::engine::{Condition, Entry, InPort, Pass, Refusal, Tag, Watch};
use crate::network::{OnRecord, explain};
use crate::{Inlet, SendError};

fn screen<T>(port: &dyn InPort<T>, message: &T) -> Result<Tag, Error> {
    port.screen(message)?.ok_or_else(|| of(ErrorKind::Declined, Some(port.name())))
}

/// A send that never waits.
pub(crate) fn admit<T>(
    port: &dyn InPort<T>,
    message: T,
    entry: Entry<'_>,
) -> Result<(), SendError<T>> {
    let (message, reason) = match screen(port, &message) {
        Err(reason) => (message, reason),
        Ok(tag) => match port.admit(message, tag, None, entry) {
            Ok(_) => return Ok(()),
            Err((message, Refusal::Full)) => (message, of(ErrorKind::Full, Some(port.name()))),
            Err((message, Refusal::Ended(reason))) => (message, reason),
        },
    };
    Err(SendError::new(message, reason))
}

/// Whether a send goes on to wait for its message to be processed.
pub(crate) enum Receipt {
    None,
    Wanted,
    Awaited(Box<Watch>),
}

/// The state of a send, apart from the target that it borrows.
pub(crate) struct Parcel<T> {
    pub(crate) message: Option<T>,
    /// Known once the message has been screened, which happens once.
    tag: Option<Tag>,
    pass: Pass,
    record: OnRecord,
}

impl<T> Parcel<T> {
    pub(crate) fn new(message: Option<T>) -> Self {
        Self { message, tag: None, pass: Pass::default(), record: OnRecord::default() }
    }

    /// Gives up the place in the queue, or the room that was granted.
    pub(crate) fn withdraw(&mut self, port: &dyn InPort<T>) {
        if self.pass.is_in_use() {
            port.withdraw(&mut self.pass);
        }
        (self.tag, self.record) = Default::default();
    }

    /// Ready with the message's number once it is admitted. After an error the message is still here.
    pub(crate) fn poll_admit(
        &mut self,
        port: &dyn InPort<T>,
        waker: &Waker,
    ) -> Poll<Result<u64, Error>> {
        const ENDED: &str = "`Sending` polled after it ended";
        let tag = match self.tag {
            Some(tag) => tag,
            None => screen(port, self.message.as_ref().expect(ENDED))?,
        };
        self.tag = Some(tag);
        self.record
            .note(|| Awaited { verb: &"to send to", object: Arc::downgrade(&port.node()) as _ });
        self.pass.arm(waker, self.record.party());
        let message = self.message.take().expect(ENDED);
        let (message, refusal) = match port.admit(message, tag, None, Entry::Wait(&mut self.pass)) {
            Ok(number) => return Poll::Ready(Ok(number)),
            Err(refused) => refused,
        };
        self.message = Some(message);
        match refusal {
            Refusal::Full => Poll::Pending,
            Refusal::Ended(reason) => Poll::Ready(Err(reason)),
        }
    }
}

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
    receipt: Receipt,
}

impl<'a, T> Sending<'a, T> {
    pub(crate) fn new(inlet: &'a Inlet<T>, message: T, receipt: Receipt) -> Self {
        Self {
            port: &*inlet.port,
            parcel: Parcel::new(Some(message)),
            alarm: Alarm::default(),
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
        self.parcel.message.take()
    }

    fn refuse(&mut self, reason: Error) -> SendError<T> {
        self.end();
        SendError::new(self.parcel.message.take().expect("it was not admitted"), reason)
    }

    fn end(&mut self) {
        self.parcel.withdraw(self.port);
        self.alarm = Alarm::default();
    }

    #[inline]
    fn step(&mut self, waker: &Waker) -> Poll<Result<(), SendError<T>>> {
        if matches!(self.receipt, Receipt::None)
            && self.parcel.tag.is_none()
            && let Some(message) = self.parcel.message.take()
        {
            let Err(message) = self.port.admit_at_once(message) else { return Poll::Ready(Ok(())) };
            self.parcel.message = Some(message);
        }
        loop {
            if let Receipt::Awaited(watch) = &mut self.receipt {
                return watch.poll(waker).map(|_| Ok(()));
            }
            let number = ready!(self.poll_admit(waker)).map_err(|reason| self.refuse(reason))?;
            self.end();
            if matches!(self.receipt, Receipt::None) {
                return Poll::Ready(Ok(()));
            }
            self.receipt = Receipt::Awaited(Box::new(Watch::new(
                self.port.node(),
                Condition::PassedOn(number),
            )));
        }
    }

    fn poll_admit(&mut self, waker: &Waker) -> Poll<Result<u64, Error>> {
        let is_own = |activity: &Arc<_>| std::ptr::addr_eq(Arc::as_ptr(activity), self.port);
        if matches!(self.receipt, Receipt::Wanted) && with_activity(is_own).unwrap_or(false) {
            let cause = "a block's function cannot wait for that block to process a message; use `send_unbounded`";
            return Poll::Ready(Err(error(ErrorKind::InvalidState, Some(self.port.name()), cause)));
        }
        match self.parcel.poll_admit(self.port, waker) {
            Poll::Pending => {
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
