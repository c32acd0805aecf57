//! A receive that may have to wait.

use std::borrow::Borrow;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::{Awaited, Operation, WaitKind, Waiter, of, wait_for};
use concrt_scheduler::{Error, ErrorKind, Result, block_on};

use crate::core::{Attempt, Condition, OnRecord, Outlet, Watch};
use crate::network::explain;

/// A place among those who take from an outlet, which it owns or borrows. It can be used for one
/// message after another.
#[derive(Debug)]
pub struct Taker<T, O: Borrow<Outlet<T>>> {
    outlet: O,
    waiter: Waiter,
    message: PhantomData<fn() -> T>,
}

impl<T, O: Borrow<Outlet<T>>> Taker<T, O> {
    /// It does nothing until polled.
    pub fn new(outlet: O) -> Self {
        Self { outlet, waiter: Waiter::default(), message: PhantomData }
    }

    /// Takes the next message, or has `waker` woken when there may be one.
    #[inline]
    pub fn poll_next(&mut self, waker: &Waker) -> Poll<Result<T>> {
        let outlet = self.outlet.borrow();
        // After a wake-up the message is nearly always there, and the waker need not be cloned.
        if self.waiter.has_ticket()
            && let Some(message) = outlet.port.take_as_woken(&mut self.waiter)
        {
            return Poll::Ready(Ok(message));
        }
        self.waiter.arm(waker);
        outlet.port.poll_take(outlet.cursor.as_ref(), &mut self.waiter)
    }
}

impl<T, O: Borrow<Outlet<T>>> Drop for Taker<T, O> {
    fn drop(&mut self) {
        if self.waiter.has_ticket() {
            self.outlet.borrow().port.leave(Condition::Message, &mut self.waiter);
        }
    }
}

/// A taker that the stall report knows of.
pub(crate) struct Receive<T, O: Borrow<Outlet<T>>>(Taker<T, O>, OnRecord);

impl<T, O: Borrow<Outlet<T>>> Receive<T, O> {
    pub(crate) fn new(outlet: O) -> Self {
        Self(Taker::new(outlet), OnRecord::default())
    }
}

impl<T, O: Borrow<Outlet<T>> + Send> Operation for Receive<T, O> {
    type Output = T;

    fn poll(&mut self, waker: &Waker) -> Poll<Result<T>> {
        let poll = self.0.poll_next(waker);
        if poll.is_pending() {
            let port = &self.0.outlet.borrow().port;
            self.1.note(WaitKind::Receive, || {
                Awaited::new(&"to receive from", Arc::downgrade(&port.node()) as _)
            });
        }
        poll
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn last_try(&mut self) -> Poll<Option<Result<T>>> {
        self.0.outlet.borrow().try_take(false).into_last_try()
    }

    fn explain(&self, error: Error) -> Error {
        explain(error, self.0.outlet.borrow().port.node())
    }
}

/// A receive, and what is made of its outcome in the same poll.
pub(super) struct Then<'a, T, F>(pub(super) Receive<T, &'a Outlet<T>>, pub(super) F);

impl<T, R, F: FnMut(Result<T>) -> Result<R> + Send> Operation for Then<'_, T, F> {
    type Output = R;

    fn poll(&mut self, waker: &Waker) -> Poll<Result<R>> {
        self.0.poll(waker).map(&mut self.1)
    }

    fn is_interruptible(&self) -> bool {
        true
    }

    fn last_try(&mut self) -> Poll<Option<Result<R>>> {
        self.0.last_try().map(|last| last.map(&mut self.1))
    }

    fn explain(&self, error: Error) -> Error {
        self.0.explain(error)
    }
}

/// An error of user code is always `Failed`, so `Closed` can only be the normal end.
pub(crate) fn unless_closed<T>(received: Result<T>) -> Result<Option<T>> {
    match received {
        Err(end) if end.kind() == ErrorKind::Closed => Ok(None),
        other => other.map(Some),
    }
}

#[inline(never)]
pub(super) fn receive<T>(outlet: &Outlet<T>) -> Result<T> {
    match outlet.try_take(false) {
        Attempt::Got(message) => Ok(message),
        _ => wait_for(Receive::new(outlet)).block(),
    }
}

pub(crate) fn try_receive<T>(outlet: &Outlet<T>) -> Result<T> {
    let attempt = || match outlet.try_take(true) {
        Attempt::Empty => Poll::Ready(Err(of(ErrorKind::Empty, Some(outlet.port.name())))),
        other => other.into_poll(),
    };
    if let Poll::Ready(outcome) = attempt() {
        return outcome;
    }
    // Whether there is a message is known only when the claim on it is released.
    let mut watch = Watch::new(outlet.port.node(), Condition::Arrival);
    block_on(poll_fn(|cx| {
        watch.renew(cx.waker());
        attempt()
    }))
}
