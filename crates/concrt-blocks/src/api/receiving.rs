//! Waiting for the messages of one block.
//!
//! A queue wakes only one of its waiting receivers for each message. A receiver that stops waiting
//! must therefore call `Block::leave`, which passes an unused wake-up on to the next receiver. Each
//! type here does that when it is dropped.

use std::borrow::{Borrow, BorrowMut};
use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::activity::{Awaited, WaitKind};
use concrt_scheduler::internal::simulation;
use concrt_scheduler::internal::waits::{Interrupt, OnRecord, Operation, Ticket, Waiter, wait_for};
use concrt_scheduler::{Error, ErrorKind, Result, block_on};

use crate::block::{
    AnyOutlet, Attempt, Block, Condition, Destination, Outlet, ReaderCall, ReaderId, TakeOptions,
    Watch,
};
use crate::chunk::Chunk;
use crate::observe::network::explain;

/// Polls an outlet for one message at a time. `O` is the outlet or a reference to it.
#[derive(Debug)]
pub struct OutletPoller<T, O: Borrow<Outlet<T>>> {
    outlet: O,
    waiter: Waiter,
    message: PhantomData<fn() -> T>,
}

/// Calls `take`, which takes messages or else enqueues `waiter`, and makes sure that a waiter which
/// is left waiting has `waker`.
#[inline]
fn take_or_wait<T>(
    waiter: &mut Waiter,
    waker: &Waker,
    mut take: impl FnMut(&mut Waiter) -> Attempt<T>,
) -> Poll<Result<T>> {
    // Queueing a waiter takes its waker, and waking it does not give that back. A waiter that has
    // been woken usually finds its message. So its first attempt does without a clone of the waker,
    // and is repeated with one only if it finds nothing.
    let was_woken = waiter.has_ticket() && !waiter.is_armed();
    let mut should_arm = !was_woken;
    loop {
        if should_arm {
            waiter.arm(waker);
        }
        match take(waiter).into_poll() {
            Poll::Pending if !should_arm => should_arm = true,
            poll => return poll,
        }
    }
}

impl<T, O: Borrow<Outlet<T>>> OutletPoller<T, O> {
    /// Creates a poller, which joins the block's waiters only when it is polled.
    pub fn new(outlet: O) -> Self {
        Self { outlet, waiter: Waiter::default(), message: PhantomData }
    }

    /// Returns the outlet that is polled.
    pub fn outlet(&self) -> &Outlet<T> {
        self.outlet.borrow()
    }

    /// Returns the next message, or the reason why there will be none.
    #[inline]
    pub fn poll_next(&mut self, waker: &Waker) -> Poll<Result<T>> {
        let outlet = self.outlet.borrow();
        take_or_wait(&mut self.waiter, waker, |waiter| {
            outlet.take(TakeOptions { waiter: Some(waiter), ..TakeOptions::default() })
        })
    }

    /// Stops waiting, so that another receiver gets the wake-up for the next message.
    pub(crate) fn leave(&mut self) {
        self.outlet.borrow().block().leave(Condition::Message, &mut self.waiter);
    }
}

impl<T, O: Borrow<Outlet<T>>> Drop for OutletPoller<T, O> {
    fn drop(&mut self) {
        self.leave();
    }
}

/// Like [`OutletPoller`], for one of a block's readers. It keeps only a ticket between polls, to
/// stay small, since very many readers may be idle.
#[derive(Debug)]
pub struct ReaderPoller<T> {
    outlet: Outlet<T>,
    ticket: Ticket,
}

impl<T> ReaderPoller<T> {
    /// Creates a poller, which joins the block's waiters only when it is polled.
    pub fn new(outlet: Outlet<T>) -> Self {
        Self { outlet, ticket: Ticket::default() }
    }

    /// Returns the next message for the reader with this `id`, or the reason why there will be
    /// none. The flag says whether the reader should measure its CPU time for the message.
    #[inline]
    pub fn poll_next(&mut self, id: ReaderId, waker: &Waker) -> Poll<Result<(T, bool)>> {
        let mut call = ReaderCall { id, is_sampled: false };
        let mut waiter = Waiter::resume(self.ticket);
        let poll = take_or_wait(&mut waiter, waker, |waiter| {
            let reader = Some(&mut call);
            self.outlet.take(TakeOptions { waiter: Some(waiter), is_immediate: false, reader })
        });
        self.ticket = waiter.into_ticket();
        poll.map_ok(|message| (message, call.is_sampled))
    }

    /// Stops waiting, so that another receiver gets the wake-up for the next message.
    pub fn leave(&mut self) {
        let mut waiter = Waiter::resume(std::mem::take(&mut self.ticket));
        self.outlet.block().leave(Condition::Message, &mut waiter);
    }
}

impl<T> Drop for ReaderPoller<T> {
    fn drop(&mut self) {
        self.leave();
    }
}

/// Records for the stall reports that the current activity waits to receive from `block`.
pub(super) fn record_receive(record: &mut OnRecord, block: &Block) {
    record.note(WaitKind::Receive, || Awaited::new(&"to receive from", block.weak() as _));
}

/// The wait for one message.
pub(crate) struct Receive<T, O: Borrow<Outlet<T>>> {
    poller: OutletPoller<T, O>,
    record: OnRecord,
}

impl<T, O: Borrow<Outlet<T>>> Receive<T, O> {
    pub(crate) fn new(outlet: O) -> Self {
        Self { poller: OutletPoller::new(outlet), record: OnRecord::default() }
    }
}

impl<T, O: Borrow<Outlet<T>> + Send> Operation for Receive<T, O> {
    type Output = T;

    fn poll(&mut self, waker: &Waker) -> Poll<Result<T>> {
        let poll = self.poller.poll_next(waker);
        if poll.is_pending() {
            record_receive(&mut self.record, self.poller.outlet().block());
        }
        poll
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn last_try(&mut self) -> Poll<Option<Result<T>>> {
        self.poller.outlet().take(TakeOptions::default()).into_last_try()
    }

    fn explain(&self, error: Error) -> Error {
        explain(error, self.poller.outlet().block().clone())
    }
}

/// The wait for at least one message, of any type. Returns how many messages it added to `into`.
pub(crate) struct ReceiveMany<'a, C: BorrowMut<Chunk>> {
    outlet: &'a AnyOutlet,
    into: C,
    limit: usize,
    waiter: Waiter,
    record: OnRecord,
}

/// Moves up to `limit` messages into `into`, and returns how many. If there is none, this enqueues
/// `waiter`.
fn take_many(
    outlet: &AnyOutlet,
    into: &mut Chunk,
    limit: usize,
    waiter: Option<&mut Waiter>,
) -> Attempt<usize> {
    let before = into.len();
    let attempt = outlet
        .take(Destination::Many(into, limit), TakeOptions { waiter, ..TakeOptions::default() });
    attempt.map(|()| into.len() - before)
}

impl<'a, C: BorrowMut<Chunk> + Send> ReceiveMany<'a, C> {
    pub(crate) fn new(outlet: &'a AnyOutlet, into: C, limit: usize) -> Self {
        Self { outlet, into, limit, waiter: Waiter::default(), record: OnRecord::default() }
    }
}

/// Waits for at least one message, adds up to `limit` to `into`, and returns how many.
pub(crate) fn receive_many(outlet: &AnyOutlet, into: &mut Chunk, limit: usize) -> Result<usize> {
    simulation::checkpoint();
    Interrupt::check()?;
    match take_many(outlet, into, limit, None) {
        Attempt::Got(count) => Ok(count),
        _ => wait_for(ReceiveMany::new(outlet, into, limit)).block(),
    }
}

impl<C: BorrowMut<Chunk> + Send> Operation for ReceiveMany<'_, C> {
    type Output = usize;

    fn poll(&mut self, waker: &Waker) -> Poll<Result<usize>> {
        let Self { outlet, into, limit, waiter, record } = self;
        let take = |waiter: &mut Waiter| take_many(outlet, into.borrow_mut(), *limit, Some(waiter));
        let poll = take_or_wait(waiter, waker, take);
        if poll.is_pending() {
            record_receive(record, outlet.block());
        }
        poll
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn last_try(&mut self) -> Poll<Option<Result<usize>>> {
        take_many(self.outlet, self.into.borrow_mut(), self.limit, None).into_last_try()
    }

    fn explain(&self, error: Error) -> Error {
        explain(error, self.outlet.block().clone())
    }
}

impl<C: BorrowMut<Chunk>> Drop for ReceiveMany<'_, C> {
    fn drop(&mut self) {
        self.outlet.block().leave(Condition::Message, &mut self.waiter);
    }
}

/// The wait for one message, which returns `None` at the block's normal end.
pub(super) struct ReceiveNext<'a, T>(pub(super) Receive<T, &'a Outlet<T>>);

impl<T> Operation for ReceiveNext<'_, T> {
    type Output = Option<T>;

    fn poll(&mut self, waker: &Waker) -> Poll<Result<Option<T>>> {
        self.0.poll(waker).map(closed_to_none)
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn last_try(&mut self) -> Poll<Option<Result<Option<T>>>> {
        self.0.last_try().map(|last| last.map(closed_to_none))
    }

    fn explain(&self, error: Error) -> Error {
        self.0.explain(error)
    }
}

/// Turns `Closed`, the error that stands for a normal end, into `None`.
pub(crate) fn closed_to_none<T>(received: Result<T>) -> Result<Option<T>> {
    match received {
        Err(end) if end.kind() == ErrorKind::Closed => Ok(None),
        other => other.map(Some),
    }
}

/// The slow path of a blocking receive, for when the receive bypass is empty.
#[inline(never)]
pub(super) fn receive<T>(outlet: &Outlet<T>) -> Result<T> {
    match outlet.take(TakeOptions::default()) {
        Attempt::Got(message) => Ok(message),
        _ => wait_for(Receive::new(outlet)).block(),
    }
}

/// Takes a message, or fails with `Empty`. This waits only while another receiver has claimed the
/// block's output, which is brief.
pub(crate) fn try_receive<T>(outlet: &Outlet<T>) -> Result<T> {
    let attempt = || match outlet.take(TakeOptions { is_immediate: true, ..TakeOptions::default() })
    {
        Attempt::Empty => Poll::Ready(Err(
            Error::from(ErrorKind::Empty).with_origin(outlet.block().name().clone())
        )),
        other => other.into_poll(),
    };
    if let Poll::Ready(outcome) = attempt() {
        return outcome;
    }
    let mut watch = Watch::new(outlet.block().clone(), Condition::Arrival);
    block_on(poll_fn(|cx| {
        watch.renew(cx.waker());
        attempt()
    }))
}
