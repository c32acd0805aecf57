//! A flag that can be waited for.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;
use std::task::{Poll, Waker};

use smallvec::SmallVec;

use crate::error::{abort_on_panic, error};
use crate::sync::Lock;
use crate::wait::{Operation, Waiter, Waiters, Wakeups, wait_for};
use crate::{ErrorKind, Result, Wait, block_on};

/// A flag that stays set until it is reset, and that any number of tasks can wait for.
/// Clones share one flag.
///
/// ```
/// let done = concrt_scheduler::Event::new();
/// let signal = done.clone();
/// std::thread::spawn(move || signal.set());
/// done.wait()?;
/// # Ok::<(), concrt_scheduler::Error>(())
/// ```
#[derive(Clone, Default)]
#[doc(alias = "event")]
pub struct Event(Arc<Lock<State>>);

#[derive(Default)]
struct State {
    /// Counts changes, so it is odd while the event is set.
    changes: u64,
    waiters: Waiters,
}

impl State {
    fn is_set(&self) -> bool {
        self.changes % 2 == 1
    }
}

impl Event {
    /// An event that is not set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets it and releases everyone who waits, even if it is reset before they run.
    pub fn set(&self) {
        let mut wakeups = Wakeups::default();
        let mut state = self.0.lock();
        state.changes |= 1;
        state.waiters.wake_all(&mut wakeups);
    }

    /// Clears it.
    pub fn reset(&self) {
        let mut state = self.0.lock();
        state.changes = state.changes.next_multiple_of(2);
    }

    /// Whether it is set now.
    pub fn is_set(&self) -> bool {
        self.0.lock().is_set()
    }

    /// Waits until it is set.
    ///
    /// # Errors
    /// `Canceled` in an agent that was asked to stop, and those of [`Wait::block`].
    pub fn wait(&self) -> Result<()> {
        self.wait_async().block()
    }

    /// The future form of [`wait`](Self::wait).
    pub fn wait_async(&self) -> Wait<'_, ()> {
        wait_for(Listener::new(self))
    }

    /// Waits until one of `events` is set, and gives its index; on a tie, the lowest.
    /// With no event at all it fails with `InvalidState`.
    #[doc(alias = "wait_for_multiple")]
    pub fn any<'a>(events: impl IntoIterator<Item = &'a Event>) -> Wait<'a, usize> {
        wait_for(Any(events.into_iter().map(Listener::new).collect()))
    }

    /// Waits until it finds all of `events` set at the same moment.
    pub fn all<'a>(events: impl IntoIterator<Item = &'a Event>) -> Wait<'a, ()> {
        wait_for(All { events: events.into_iter().collect(), missing: None })
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("is_set", &self.is_set()).finish()
    }
}

/// Waits for `event` whatever happens, as a scope must before what it borrows goes away.
pub fn outwait(event: &Event) {
    let mut listener = Listener::new(event);
    abort_on_panic(|| block_on(std::future::poll_fn(|cx| listener.poll_set(cx.waker()))));
}

/// Waits for one event.
pub(crate) struct Listener<E: Borrow<Event>> {
    event: E,
    waiter: Waiter,
}

impl<E: Borrow<Event>> Listener<E> {
    pub(crate) fn new(event: E) -> Self {
        Self { event, waiter: Waiter::default() }
    }

    pub(crate) fn listens_to(&self, event: &Event) -> bool {
        Arc::ptr_eq(&self.event.borrow().0, &event.0)
    }

    pub(crate) fn poll_set(&mut self, waker: &Waker) -> Poll<()> {
        self.waiter.arm(waker);
        let mut state = self.event.borrow().0.lock();
        if state.is_set() || state.waiters.has_woken(&self.waiter) {
            state.waiters.leave(&mut self.waiter);
            return Poll::Ready(());
        }
        state.waiters.enqueue(&mut self.waiter, ());
        Poll::Pending
    }
}

impl<E: Borrow<Event>> Drop for Listener<E> {
    fn drop(&mut self) {
        if self.waiter.has_ticket() {
            self.event.borrow().0.lock().waiters.leave(&mut self.waiter);
        }
    }
}

impl Operation for Listener<&Event> {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        self.poll_set(waker).map(Ok)
    }

    fn is_interruptible(&self) -> bool {
        true
    }
}

struct Any<'a>(Vec<Listener<&'a Event>>);

impl Operation for Any<'_> {
    type Output = usize;

    fn poll(&mut self, waker: &Waker) -> Poll<Result<usize>> {
        if self.0.is_empty() {
            return Poll::Ready(Err(error(
                ErrorKind::InvalidState,
                None,
                "there is no event to wait for",
            )));
        }
        let first = self.0.iter_mut().position(|listener| listener.poll_set(waker).is_ready());
        first.map_or(Poll::Pending, |index| Poll::Ready(Ok(index)))
    }

    fn is_interruptible(&self) -> bool {
        true
    }
}

struct All<'a> {
    events: SmallVec<[&'a Event; 4]>,
    missing: Option<Listener<&'a Event>>,
}

impl Operation for All<'_> {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let changes = |event: &&Event| event.0.lock().changes;
        loop {
            let seen: SmallVec<[u64; 4]> = self.events.iter().map(changes).collect();
            if let Some(clear) = seen.iter().position(|changes| changes % 2 == 0) {
                std::task::ready!(
                    self.missing.insert(Listener::new(self.events[clear])).poll_set(waker)
                );
            } else if self.events.iter().map(changes).eq(seen) {
                // None changed between the two passes, so all were set in between.
                return Poll::Ready(Ok(()));
            }
        }
    }

    fn is_interruptible(&self) -> bool {
        true
    }
}
