//! Takes the messages of a source for an actor, and only when the actor is free to handle them.

use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use concrt_scheduler::internal::Activity;

use crate::api::Source;
use crate::core::{
    Attempt, Condition, Delivery, KeepOpen, Node, Outlet, Signal, Terms, Watch, signal,
};
use crate::kinds::{broadcast, subscribe_on};

/// It is no output of its source, so neither's end touches the other.
pub struct Subscription<T> {
    /// Unlike a taker's, its wake-up is not one that another reader has to do without.
    arrivals: Watch,
    outlet: Outlet<T>,
    /// If the source is a broadcast, whose copies `outlet` holds: a wait for it to make those.
    topic: Option<Watch>,
    _receiver: KeepOpen,
}

impl<T: Send + 'static> Subscription<T> {
    /// For `reader`, whom reports will name.
    pub fn new(source: &dyn Source<Out = T>, reader: Weak<dyn Activity>) -> Self {
        let port = &source.outlet().port;
        let outlet = subscribe_on(source.outlet(), Terms { isolated: true, ..Terms::default() });
        let topic = (port.delivery() == Delivery::Broadcast).then(|| {
            signal(&**port, Signal::Wake(broadcast::TOPIC));
            Watch::new(port.node(), Condition::Offered)
        });
        outlet.port.set_reader(reader);
        let arrivals = Watch::new(outlet.port.node(), Condition::Arrival);
        Self { arrivals, outlet, topic, _receiver: source.keep_open() }
    }

    fn topic(&self) -> Option<&Arc<dyn Node>> {
        self.topic.as_ref().map(|watch| &watch.node)
    }

    /// Whether it holds copies of the messages of `source`, which would be lost with it.
    pub fn has_copies_of(&self, source: &Outlet<T>) -> bool {
        self.topic().is_some_and(|topic| Arc::ptr_eq(topic, &source.port.node()))
    }

    /// Whether it holds copies at all.
    pub fn has_copies(&self) -> bool {
        self.topic.is_some()
    }

    /// Ready if it is worth a [`take`](Self::take). Otherwise `waker` is woken when it may be.
    pub fn poll(&mut self, waker: &Waker) -> Poll<()> {
        self.arrivals.renew(waker);
        match self.outlet.peek() {
            Attempt::Got(()) | Attempt::Ended(_) => Poll::Ready(()),
            Attempt::Empty | Attempt::Busy(_) => Poll::Pending,
        }
    }

    /// Ready once a [`take`](Self::take) finds nothing only if it has had all that was published.
    pub fn poll_published(&mut self, waker: &Waker) -> Poll<()> {
        match &mut self.topic {
            Some(topic) if self.outlet.port.inspect(0).accounts.held() == 0 => {
                topic.poll(waker).map(drop)
            }
            _ => Poll::Ready(()),
        }
    }

    /// How many messages wait.
    pub fn backlog(&self) -> u64 {
        self.outlet.port.inspect(0).accounts.held()
    }

    /// At most how many of the messages so far are meant for this subscriber. Those of a queue are
    /// not, since they stay there for others.
    pub fn published(&self) -> u64 {
        // The topic comes first, so that a message on its way is counted twice and not missed.
        let uncopied = self.topic().map(|topic| topic.inspect(0).accounts.held());
        match uncopied {
            Some(uncopied) => uncopied + self.backlog(),
            None => self.outlet.port.delivery().copies().into(),
        }
    }

    /// Ready with a message, or with `None` if there will be no more.
    pub fn take(&mut self) -> Poll<Option<T>> {
        self.outlet.try_take(false).into_poll().map(Result::ok)
    }
}
