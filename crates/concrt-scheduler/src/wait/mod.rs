//! The one way to wait.
//!
//! Whatever can be waited for is an [`Operation`]. [`Wait`] makes a future of it and adds the
//! deadline and the interruption, and [`block_on`] makes any future a blocking call.

mod blocking;
mod canceling;
mod coop;
mod event;
mod interrupt;
mod record;
mod timeout;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use smallbox::{SmallBox, smallbox};

pub(crate) use blocking::forbid_blocking;
pub use blocking::{block_on, block_uninterruptibly, may_block};
pub(crate) use canceling::{CancelWatch, unless_canceled};
pub(crate) use coop::with_allowance;
pub use coop::{WaitsLeft, poll_cooperatively};
pub use event::wait_uninterruptibly;
pub use interrupt::Interrupt;
pub use record::{OnRecord, WaitObserver, set_consumer};
pub(crate) use timeout::Timeout;

use crate::error::{Error, Result};
use crate::simulation::{mark_panic_seen, note_wait};
use crate::time::{self, Alarm};

/// Something to wait for. Dropping it must give up its place in any queue, and lose nothing.
pub trait Operation: Send {
    /// The result of a wait that succeeds.
    type Output;

    /// Finishes, or arranges for `waker` to be woken when it is worth another try.
    fn poll(&mut self, waker: &Waker) -> Poll<Result<Self::Output>>;

    /// Whether the wait ends early when the waiting agent is asked to stop.
    fn is_interruptible(&self) -> bool {
        false
    }

    /// Tries once more before the wait is given up, and returns `None` if that was in vain. It is
    /// `Pending` if another thread is in the way for a moment, so that it is too soon to tell.
    fn last_try(&mut self) -> Poll<Option<Result<Self::Output>>> {
        Poll::Ready(None)
    }

    /// Completes "it waits" in a simulation's report. An operation that records its wait with its
    /// activity returns `None`.
    fn describe(&self) -> Option<String> {
        None
    }

    /// Adds what the operation knows to the error with which the wait is given up.
    fn explain(&self, error: Error) -> Error {
        error
    }
}

/// Makes a future of `operation`.
pub fn wait_for<'a, O: Operation + 'a>(operation: O) -> Wait<'a, O::Output> {
    Wait {
        operation: Some(smallbox!(operation)),
        alarm: Alarm::default(),
        interrupt: Interrupt::default(),
    }
}

/// A wait that has not ended yet: await it on any executor, or [`block`](Self::block) on it.
///
/// A wait does nothing until polled, and dropping it loses neither a message nor a wake-up.
///
/// ```
/// use std::time::Duration;
/// use concrt_scheduler::{ErrorKind, Event};
///
/// let never = Event::new();
/// let error = never.wait_async().timeout(Duration::from_millis(1)).block().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::TimedOut);
/// ```
#[must_use = "a wait does nothing until it is awaited or blocked on"]
pub struct Wait<'a, T> {
    /// `None` once the wait has ended. A receive fits inline, and so allocates nothing.
    operation: Option<SmallBox<dyn Operation<Output = T> + 'a, [u64; 9]>>,
    alarm: Alarm,
    interrupt: Interrupt,
}

impl<T> Wait<'_, T> {
    /// Gives up with `TimedOut` once `limit` has passed from now. With zero it tries once.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.alarm.shorten(time::now().checked_add(limit));
        self
    }

    /// Gives up with `TimedOut` at `deadline`. Of several deadlines the earliest counts.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.alarm.shorten(Some(deadline));
        self
    }

    /// Waits on this thread. A worker first hands its virtual processor to another thread.
    ///
    /// # Errors
    /// The errors of the wait itself; and if it cannot end at once, `InvalidState` inside one of
    /// our async tasks and `TooManyThreads` at the scheduler's thread limit.
    pub fn block(self) -> Result<T> {
        block_on(self)
    }

    #[inline]
    fn poll_once(&mut self, waker: &Waker) -> Poll<Result<T>> {
        let operation = self.operation.as_mut().expect("`Wait` polled after it ended");
        let is_interruptible = operation.is_interruptible();
        let alarm = &mut self.alarm;
        let mut poll = || {
            let mut poll = operation.poll(waker);
            if poll.is_pending() {
                note_wait(|| operation.describe());
                if let Poll::Ready(reason) = alarm.poll_give_up(waker) {
                    poll = give_up(&mut **operation, reason, waker);
                }
            }
            poll
        };
        let poll = if is_interruptible { self.interrupt.guard(waker, poll) } else { poll() };
        if let Poll::Ready(Err(error)) = &poll {
            mark_panic_seen(error);
        }
        if poll.is_ready() {
            // The caller may keep an ended future, which must not keep its place in a queue.
            self.operation = None;
            self.alarm = Alarm::default();
            self.interrupt = Interrupt::default();
        }
        poll
    }
}

/// Ends a pending wait with `reason`, unless its last try succeeds.
#[cold]
fn give_up<T>(
    operation: &mut (dyn Operation<Output = T> + '_),
    reason: Error,
    waker: &Waker,
) -> Poll<Result<T>> {
    let last = operation.last_try();
    if last.is_pending() {
        waker.wake_by_ref();
    }
    last.map(|outcome| outcome.unwrap_or_else(|| Err(operation.explain(reason))))
}

// No operation is pinned: each is polled through `&mut`.
impl<T> Unpin for Wait<'_, T> {}

impl<T> Future for Wait<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        poll_cooperatively(cx.waker(), || self.poll_once(cx.waker()))
    }
}

impl<T> fmt::Debug for Wait<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wait").field("ended", &self.operation.is_none()).finish_non_exhaustive()
    }
}
