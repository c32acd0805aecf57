//! A block as everything outside the engine sees it, without its kind.

use std::fmt;
use std::sync::{Arc, Weak};
use std::task::Poll;

use concrt_scheduler::internal::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use concrt_scheduler::internal::sync::atomic::{AtomicU32, AtomicU64};
use concrt_scheduler::internal::{Activity, Place, Waiter, in_context, trace};
use concrt_scheduler::{Error, Result};

use super::admission::Permit;
use super::links::Ending;
use super::route::Route;
use super::signal::Signals;
use super::{
    ActorNews, Claimant, Condition, Delivery, Edge, End, Entry, Inspection, LinkObserver, Neighbor,
    Offer, Queue, Refusal, Screen, Signal, Tag, TimeLimit, Witness, signal,
};
use crate::profile::Metered;

/// Any block.
pub(crate) trait Node: Activity + Metered {
    fn node(&self) -> Arc<dyn Node>;

    fn place(&self) -> &Place;

    fn delivery(&self) -> Delivery;

    fn handles(&self) -> &Handles;

    /// The blocks behind it for which it stands as one, from the first to the last.
    fn parts(&self) -> Vec<Arc<dyn Node>>;

    /// The block whose end is this one's.
    fn last_part(&self) -> Arc<dyn Node> {
        self.parts().pop().unwrap_or_else(|| self.node())
    }

    /// Takes `signal`, and leaves those that follow from it in `signals`.
    fn deliver(&self, signal: Signal, signals: &mut Signals);

    /// Adds an input, or says why the block takes none.
    fn add_input(&self, id: u64, end: End) -> Result<()>;

    /// How the block has ended this input, if it has.
    fn ending_of_input(&self, id: u64) -> Option<Ending>;

    /// Adds an output that takes messages itself.
    fn add_output(&self, id: u64, end: End);

    /// Has `observer` told of the links that are made from now on, and gives those that there are.
    fn observe_links(&self, observer: Weak<dyn LinkObserver>) -> Vec<Arc<Edge>>;

    fn link_observers(&self) -> Vec<Arc<dyn LinkObserver>>;

    /// What tells its observers of the senders that end with its code.
    fn witness(&self) -> Arc<dyn Witness>;

    fn add_neighbor(&self, neighbor: Neighbor);

    fn neighbors(&self) -> Vec<Neighbor>;

    /// Names the party that receives from it.
    fn set_reader(&self, reader: Weak<dyn Activity>);

    fn reader(&self) -> Option<Weak<dyn Activity>>;

    /// Names the actor that has ended and left its messages.
    fn abandon(&self, reader: Arc<str>);

    /// Whether it takes input.
    fn is_open(&self) -> bool;

    /// The condition that all which it has admitted so far is processed.
    fn barrier(&self) -> Condition;

    /// What a wait for `condition` would give, if that holds now.
    fn check(&self, condition: Condition) -> Option<Result<()>>;

    /// Takes news from the host of an actor that reads it, and gives what the news says it does.
    fn hear(&self, news: ActorNews) -> usize;

    /// Ready if `condition` holds. Otherwise the armed `waiter` is woken when it may.
    fn poll(&self, condition: Condition, waiter: &mut Waiter) -> Poll<Result<()>>;

    /// Ends a wait, and passes on a wake-up that it has not used.
    fn leave(&self, condition: Condition, waiter: &mut Waiter);

    /// Copies its state, with at most so many of its inputs, outputs and waiting senders.
    fn inspect(&self, most: usize) -> Inspection;

    /// Call it in each operation that a handle can begin, other than its drop.
    ///
    /// # Panics
    /// If the block belongs to another simulated world than the calling thread.
    #[inline]
    fn check_world(&self) {
        self.place().stamp().check(|| format!("the block {:?}", self.name()));
    }

    /// Names this block as the place where user code went wrong. Call it under no lock.
    fn blame(&self, error: Error) -> Error {
        blame(self.name(), error)
    }
}

/// As [`Node::blame`], for a stage that need not be a block.
#[cold]
pub(crate) fn blame(name: &Arc<str>, error: Error) -> Error {
    let error = in_context(error, name);
    trace!(warn, "block error", block = name, error = error);
    error
}

/// The side of a block that takes messages.
pub(crate) trait InPort<T>: Node {
    fn screen(&self) -> Option<&Screen<T>>;

    /// Admits a message if there is room now. It is the fast path of every send.
    fn try_admit(&self, message: T) -> Result<(), (T, Refusal)>;

    /// Admits a message, which is screened unless it has a tag, and returns its number.
    fn admit(&self, message: T, tag: Option<Tag>, entry: Entry<'_>) -> Result<u64, (T, Refusal)>;

    /// Screens and admits as much of `run` as there is room and time for. The offer must be armed.
    fn admit_run(
        &self,
        run: &mut Queue<T>,
        offer: &mut Offer,
        limit: &mut TimeLimit,
    ) -> Result<(), Refusal>;

    /// Admits the first `count` messages, whose tags are in the armed `offer`. With `force`, which is
    /// for those that come just before a failure, it does so whatever the capacity.
    fn admit_screened(
        &self,
        run: &mut Queue<T>,
        count: usize,
        offer: &mut Offer,
        force: bool,
    ) -> Result<(), Refusal>;

    /// How much weight an offer would find room for, unless somebody else comes first.
    fn room_for(&self, offer: &Offer) -> usize;

    /// Whether there is room for a unit. If not, the armed `permit` now waits.
    fn probe(&self, permit: &mut Permit) -> bool;

    #[cfg_attr(not(feature = "futures"), allow(dead_code))]
    fn has_granted(&self, permit: &Permit) -> bool;

    /// Gives up the place or grant of `permit`.
    fn withdraw(&self, permit: &mut Permit);

    /// Whether it has no room of its own, and puts each message in the mailbox of its key.
    fn has_members(&self) -> bool {
        false
    }

    /// What [`InPort::member`] knows the mailbox of this message by.
    fn locate(&self, _: &T) -> Option<u64> {
        None
    }

    /// For reports only, since it tells keys by their hashes.
    fn member(&self, _location: u64) -> Option<Arc<dyn Node>> {
        None
    }
}

/// The side of a block that gives messages.
pub(crate) trait OutPort<T>: Node {
    fn add_route(&self, end: End, route: Box<Route<T>>);

    /// Takes a message from the receive window, which is the fast path of a blocking receive.
    fn take_lent(&self) -> Option<T>;

    /// Takes a message if one is there. With `now`, a block that releases messages on demand is
    /// asked on this thread, and a message that a link's filter has yet to decline is not there.
    fn try_take(&self, cursor: Option<&Cursor>, now: bool) -> Attempt<T>;

    /// Takes a message, or has the armed `waiter` wait for [`Condition::Message`].
    fn poll_take(&self, cursor: Option<&Cursor>, waiter: &mut Waiter) -> Poll<Result<T>>;

    /// Ends a wait in [`OutPort::poll_take`] if a message is there to be taken.
    fn take_as_woken(&self, waiter: &mut Waiter) -> Option<T>;

    /// Whether [`OutPort::reserve`] is worth a try.
    fn peek(&self, cursor: Option<&Cursor>) -> Attempt<()>;

    /// Claims what can be received, so that it can be taken or left.
    fn reserve(&self, cursor: Option<&Cursor>) -> Attempt<Reservation<T>>;
}

/// How many values a subscriber has seen of a block that keeps only its latest.
pub(crate) type Cursor = Arc<AtomicU64>;

/// The outcome of one try to receive.
#[must_use]
pub(crate) enum Attempt<T> {
    Got(T),
    Empty,
    /// The output is claimed. Watchers are woken when it is released.
    Busy(Claimant),
    /// `Closed` if the block ended normally.
    Ended(Error),
}

impl<T> Attempt<T> {
    pub(crate) fn and_then<U>(self, next: impl FnOnce(T) -> Attempt<U>) -> Attempt<U> {
        match self {
            Self::Got(value) => next(value),
            Self::Empty => Attempt::Empty,
            Self::Busy(claimant) => Attempt::Busy(claimant),
            Self::Ended(error) => Attempt::Ended(error),
        }
    }

    pub(crate) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Attempt<U> {
        self.and_then(|value| Attempt::Got(convert(value)))
    }

    pub(crate) fn into_poll(self) -> Poll<Result<T>> {
        match self {
            Self::Got(value) => Poll::Ready(Ok(value)),
            Self::Empty | Self::Busy(_) => Poll::Pending,
            Self::Ended(error) => Poll::Ready(Err(error)),
        }
    }

    /// As the last try of a wait. A rival receiver lets go in a moment, where a filter may not.
    pub(crate) fn into_last_try(self) -> Poll<Option<Result<T>>> {
        match self {
            Self::Empty | Self::Busy(Claimant::UserCode) => Poll::Ready(None),
            attempt => attempt.into_poll().map(Some),
        }
    }
}

/// At least one message that nobody else can take. Dropping it leaves those not taken in place.
pub(crate) trait Reserved<T> {
    fn available(&self) -> usize;

    /// Takes the next of those that are available.
    fn take(&mut self) -> T;

    fn take_into(&mut self, count: usize, into: &mut Vec<T>) {
        into.extend((0..count).map(|_| self.take()));
    }
}

pub(crate) type Reservation<T> = Box<dyn Reserved<T>>;

/// How many `Inlet`s and `Outlet`s a block has, its own handles included.
#[derive(Default)]
pub(crate) struct Handles {
    inlets: AtomicU32,
    outlets: AtomicU32,
}

impl Handles {
    pub(super) fn has_inlets(&self) -> bool {
        self.inlets.load(Acquire) > 0
    }

    pub(crate) fn outlets(&self) -> u32 {
        self.outlets.load(Acquire)
    }
}

/// Any target of `T`. Unlike a [`Sender`](crate::Sender), it does not keep the block's input from ending.
///
/// ```
/// use concrt_blocks::{Call, Inlet, Target, UnboundedBuffer};
///
/// let targets: [Inlet<u8>; 2] =
///     [UnboundedBuffer::new().inlet().clone(), Call::new(|n| println!("{n}")).inlet().clone()];
/// assert!(targets.iter().all(|target| target.send(1).is_ok()));
/// ```
pub struct Inlet<T> {
    pub(crate) port: Arc<dyn InPort<T>>,
}

impl<T> Inlet<T> {
    pub(crate) fn new(port: Arc<dyn InPort<T>>) -> Self {
        port.handles().inlets.fetch_add(1, Relaxed);
        Self { port }
    }

    /// Gives it up without that ever counting as the last: the block feeds itself.
    pub(crate) fn into_node(self) -> Arc<dyn Node> {
        self.port.handles().inlets.fetch_add(1, Relaxed);
        self.port.node()
    }
}

impl<T> Clone for Inlet<T> {
    fn clone(&self) -> Self {
        Self::new(self.port.clone())
    }
}

impl<T> Drop for Inlet<T> {
    fn drop(&mut self) {
        if self.port.handles().inlets.fetch_sub(1, AcqRel) == 1 {
            signal(&*self.port, Signal::InletsChanged);
        }
    }
}

impl<T> fmt::Debug for Inlet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Inlet").field(self.port.name()).finish()
    }
}

/// Any source of `T`. Unlike a [`Receiver`](crate::Receiver), it does not keep the block's output from ending.
///
/// ```
/// use concrt_blocks::{Outlet, SingleAssignment, Source, Target};
///
/// let answer = SingleAssignment::new();
/// let read_only: Outlet<u8> = answer.outlet().clone();
/// answer.send(42)?;
/// assert_eq!(read_only.receive()?, 42);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
pub struct Outlet<T> {
    pub(crate) port: Arc<dyn OutPort<T>>,
    pub(crate) cursor: Option<Cursor>,
}

impl<T> Outlet<T> {
    pub(crate) fn new(port: Arc<dyn OutPort<T>>, cursor: Option<Cursor>) -> Self {
        port.handles().outlets.fetch_add(1, Relaxed);
        Self { port, cursor }
    }

    #[inline]
    pub(crate) fn try_take(&self, now: bool) -> Attempt<T> {
        self.port.try_take(self.cursor.as_ref(), now)
    }

    pub(crate) fn peek(&self) -> Attempt<()> {
        self.port.peek(self.cursor.as_ref())
    }

    pub(crate) fn reserve(&self) -> Attempt<Reservation<T>> {
        self.port.reserve(self.cursor.as_ref())
    }
}

impl<T> Clone for Outlet<T> {
    fn clone(&self) -> Self {
        Self::new(self.port.clone(), self.cursor.clone())
    }
}

impl<T> Drop for Outlet<T> {
    fn drop(&mut self) {
        if self.port.handles().outlets.fetch_sub(1, AcqRel) == 1 {
            signal(&*self.port, Signal::LastOutletGone);
        }
    }
}

impl<T> fmt::Debug for Outlet<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Outlet").field(self.port.name()).finish()
    }
}
