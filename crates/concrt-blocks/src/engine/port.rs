//! A block as everything outside the engine sees it, without its kind.

use std::sync::{Arc, Weak};
use std::task::{Poll, Wake, Waker};

use concrt_scheduler::internal::sync::atomic::{AtomicU32, AtomicU64};
use concrt_scheduler::internal::{Activity, Waiter};
use concrt_scheduler::{Error, Result};

use super::wiring::Agenda;
use super::{
    Condition, End, Ending, Entry, Inspection, Pass, Queue, Refusal, Route, Signal, Tag, signal,
};
use crate::{Outlet, Overflow};

/// How many `Inlet`s and `Outlet`s a block has, its own handles included.
#[derive(Default)]
pub(crate) struct Handles {
    pub(crate) inlets: AtomicU32,
    pub(crate) outlets: AtomicU32,
}

/// Any block.
pub(crate) trait Node: Activity {
    fn node(&self) -> Arc<dyn Node>;

    fn handles(&self) -> &Handles;

    /// Takes `signal`, and leaves those that follow from it on `agenda`.
    fn deliver(&self, signal: Signal, agenda: &mut Agenda);

    /// Adds an input, or says why the block takes none.
    fn add_input(&self, id: u64, end: End) -> Result<()>;

    /// How the block has ended this input, if it has.
    fn ending_of_input(&self, id: u64) -> Option<Ending>;

    /// Adds an output that takes messages itself.
    fn add_output(&self, id: u64, end: End);

    /// Names the party that receives from it.
    fn set_reader(&self, reader: Weak<dyn Activity>);

    /// Ready if `condition` holds. Otherwise the armed `waiter` is woken when it may.
    fn poll(&self, condition: Condition, waiter: &mut Waiter) -> Poll<Result<()>>;

    fn leave(&self, condition: Condition, waiter: &mut Waiter);

    /// Whether receiving from it moves messages out of a queue, rather than copying or making them.
    fn is_queue(&self) -> bool;

    /// Copies its state, with at most so many of its inputs, outputs and waiting senders.
    fn inspect(&self, most: usize) -> Inspection;
}

/// The side of a block that takes messages.
pub(crate) trait InPort<T>: Node {
    /// The fast path of a send. It hands the message back if there is anything to think about.
    fn admit_at_once(&self, message: T) -> Result<(), T>;

    /// Whether it has a filter.
    fn is_filtered(&self) -> bool;

    /// Whether messages must go through [`InPort::screen`].
    fn is_screened(&self) -> bool;

    /// Runs the filter, weight and key. `None` means declined, and an error that the block has failed.
    fn screen(&self, message: &T) -> Result<Option<Tag>>;

    /// Admits a screened message, and returns its number. A link gives its id.
    fn admit(
        &self,
        message: T,
        tag: Tag,
        link: Option<u64>,
        entry: Entry<'_>,
    ) -> Result<u64, (T, Refusal)>;

    /// Admits as much of a run as fits, or says why not all of it. `pass` must be armed.
    fn admit_run(
        &self,
        run: &mut Queue<T>,
        link: u64,
        overflow: Overflow,
        pass: &mut Pass,
    ) -> Result<(), Refusal>;

    /// How many units there is room for. If none, the armed `pass` now waits.
    fn probe(&self, pass: &mut Pass) -> usize;

    /// Gives up the place or grant of `pass`.
    fn withdraw(&self, pass: &mut Pass);
}

/// The side of a block that gives messages.
pub(crate) trait OutPort<T>: Node {
    fn add_route(&self, end: End, route: Box<Route<T>>);

    /// Takes a message if one is there. With `now`, a block that releases messages on demand is
    /// asked on this thread.
    fn try_take(&self, cursor: Option<&Cursor>, now: bool) -> Attempt<T>;

    /// Takes a message, or has the armed `waiter` woken when one may be there.
    fn poll_take(&self, cursor: Option<&Cursor>, waiter: &mut Waiter) -> Poll<Result<T>>;

    /// Ends a wait in [`OutPort::poll_take`] if a message is there to be taken.
    fn take_as_woken(&self, waiter: &mut Waiter) -> Option<T>;

    /// Ends a wait in [`OutPort::poll_take`], and passes on its wake-up.
    fn stop_taking(&self, waiter: &mut Waiter);

    /// Whether [`OutPort::reserve`] is worth a try.
    fn peek(&self, cursor: Option<&Cursor>) -> Attempt<()>;

    /// Claims what can be received, so that it can be taken or left.
    fn reserve(&self, cursor: Option<&Cursor>) -> Attempt<Reservation<T>>;

    /// The outlet that a new subscriber reads, if that is not `outlet` itself.
    fn subscribe(&self, outlet: &Outlet<T>) -> Option<Outlet<T>>;
}

/// How many values a subscriber has seen of a block that keeps only its latest.
pub(crate) type Cursor = Arc<AtomicU64>;

/// The outcome of one try to receive.
#[must_use]
pub(crate) enum Attempt<T> {
    Got(T),
    Empty,
    /// Somebody has the claim. Watchers are woken when it is released.
    Busy,
    /// `Closed` if the block ended normally.
    Ended(Error),
}

impl<T> Attempt<T> {
    pub(crate) fn and_then<U>(self, next: impl FnOnce(T) -> Attempt<U>) -> Attempt<U> {
        match self {
            Self::Got(value) => next(value),
            Self::Empty => Attempt::Empty,
            Self::Busy => Attempt::Busy,
            Self::Ended(error) => Attempt::Ended(error),
        }
    }

    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Attempt<U> {
        self.and_then(|value| Attempt::Got(convert(value)))
    }

    pub(crate) fn into_poll(self) -> Poll<Result<T>> {
        match self {
            Self::Got(value) => Poll::Ready(Ok(value)),
            Self::Empty | Self::Busy => Poll::Pending,
            Self::Ended(error) => Poll::Ready(Err(error)),
        }
    }
}

/// At least one message that nobody else can take. Dropping it leaves those not taken in place.
pub(crate) trait Reserved<T> {
    fn available(&self) -> usize;

    /// Takes the next of those that are available.
    fn take(&mut self) -> T;

    fn take_into(&mut self, count: usize, into: &mut Queue<T>) {
        into.extend((0..count).map(|_| self.take()), Tag::UNIT);
    }
}

pub(crate) type Reservation<T> = Box<dyn Reserved<T>>;

/// A waker that sends `node` the signal that `make` gives, while it lives.
pub(crate) fn poker(
    node: Weak<dyn Node>,
    make: impl Fn() -> Signal + Send + Sync + 'static,
) -> Waker {
    struct Poker<F>(Weak<dyn Node>, F);

    impl<F: Fn() -> Signal> Wake for Poker<F> {
        fn wake(self: Arc<Self>) {
            if let Some(node) = self.0.upgrade() {
                signal(&*node, self.1());
            }
        }
    }
    Arc::new(Poker(node, make)).into()
}
