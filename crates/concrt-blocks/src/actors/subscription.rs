//! Takes the messages of a source for an actor, and only when the actor is free to handle them.

use std::sync::Weak;
use std::task::{Poll, Waker};

use concrt_scheduler::internal::Activity;

use crate::api::Source;
use crate::core::{Attempt, Condition, Delivery, KeepOpen, Outlet, Signal, Terms, Watch, signal};
use crate::kinds::{broadcast, subscribe_on};

/// It is no output of its source, so neither's end touches the other.
pub struct Subscription<T> {
    /// Unlike a taker's, its wake-up is not one that another reader has to do without.
    arrivals: Watch,
    outlet: Outlet<T>,
    _receiver: KeepOpen,
}

impl<T: Send + 'static> Subscription<T> {
    /// For `reader`, whom reports will name.
    pub fn new(source: &dyn Source<Out = T>, reader: Weak<dyn Activity>) -> Self {
        let port = &source.outlet().port;
        let outlet = subscribe_on(source.outlet(), Terms { isolated: true, ..Terms::default() });
        if port.delivery() == Delivery::Broadcast {
            signal(&**port, Signal::Wake(broadcast::TOPIC));
        }
        outlet.port.set_reader(reader);
        let arrivals = Watch::new(outlet.port.node(), Condition::Arrival);
        Self { arrivals, outlet, _receiver: source.keep_open() }
    }

    /// Ready if it is worth a [`take`](Self::take). Otherwise `waker` is woken when it may be.
    pub fn poll(&mut self, waker: &Waker) -> Poll<()> {
        self.arrivals.renew(waker);
        match self.outlet.peek() {
            Attempt::Got(()) | Attempt::Ended(_) => Poll::Ready(()),
            Attempt::Empty | Attempt::Busy(_) => Poll::Pending,
        }
    }

    /// How many messages wait.
    pub fn backlog(&self) -> u64 {
        self.outlet.port.inspect(0).accounts.held()
    }

    /// Ready with a message, or with `None` if there will be no more.
    pub fn take(&mut self) -> Poll<Option<T>> {
        self.outlet.try_take(false).into_poll().map(Result::ok)
    }
}
