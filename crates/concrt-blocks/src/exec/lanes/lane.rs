//! A lane: an operator that has one message at a time, and the waker of its futures.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::Duration;

use concrt_scheduler::internal::busy_clock;
use concrt_scheduler::internal::sync::atomic::AtomicU64;
use concrt_scheduler::internal::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::messages::Ticket;
use super::serve::Serve;
use crate::core::{Node, Signal, Tag, signal};
use crate::exec::Style;
use crate::exec::call::Report;

pub(super) struct Lane<I, O> {
    pub(super) operator: Box<dyn Serve<I, O> + Send>,
    /// The error of its message, while that waits for room in its target.
    pub(super) report: Option<Box<Report>>,
    pub(super) waker: Waker,
    /// What is behind the waker, for an async operator.
    pub(super) wakeup: Option<Arc<Wakeup>>,
    /// That of its latest message.
    pub(super) ticket: Ticket,
    /// When that began, on the busy clock.
    pub(super) since: Duration,
}

/// A lane with a message that it has begun and not finished.
pub(super) type Suspended<I, O> = Box<Lane<I, O>>;

/// It does not hold the lane, so no waker keeps a future from being dropped.
pub(super) struct Wakeup {
    block: Weak<dyn Node>,
    /// One of the constants, or the number of the message with which the lane is parked.
    state: AtomicU64,
}

const POLLED: u64 = u64::MAX - 1;
const WOKEN: u64 = u64::MAX;

impl Wakeup {
    /// Forgets the wake-ups so far. A poll that follows sees what came before them.
    #[inline]
    pub(super) fn begin_poll(&self, is_first: bool) {
        if is_first {
            // Whoever can wake it now was given the waker by an earlier message's future.
            self.state.store(POLLED, Relaxed);
        } else {
            self.state.swap(POLLED, AcqRel);
        }
    }
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    /// Unless the lane is parked, the block finds out when the lane comes back.
    fn wake_by_ref(self: &Arc<Self>) {
        if let parked @ ..POLLED = self.state.swap(WOKEN, AcqRel)
            && let Some(block) = self.block.upgrade()
        {
            signal(&*block, Signal::Wake(parked));
        }
    }
}

impl<I, O> Lane<I, O> {
    pub(super) fn new(operator: Box<dyn Serve<I, O> + Send>, block: &Weak<dyn Node>) -> Box<Self> {
        let wakeup = (operator.style() == Style::Async)
            .then(|| Arc::new(Wakeup { block: block.clone(), state: AtomicU64::new(WOKEN) }));
        let waker = wakeup.clone().map_or_else(|| Waker::noop().clone(), Waker::from);
        let (ticket, since) = (Ticket { number: 0, tag: Tag::UNIT }, busy_clock());
        Box::new(Self { operator, report: None, waker, wakeup, ticket, since })
    }

    /// Has the next wake-up signal the block with the message's number, unless one has come already.
    /// Call it under the block's lock.
    #[inline]
    pub(super) fn park(&self) -> bool {
        let state = &self.wakeup.as_ref().expect("only an async operator waits to be woken").state;
        state.load(Relaxed) == POLLED
            && state.compare_exchange(POLLED, self.ticket.number, AcqRel, Relaxed).is_ok()
    }
}
