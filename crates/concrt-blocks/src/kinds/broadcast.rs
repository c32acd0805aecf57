//! A queue that every link reads with a cursor of its own. A message leaves when all are past it.

use std::marker::PhantomData;
use std::sync::Arc;

use concrt_scheduler::Result;

use super::buffer::{pass_run_through, pass_through};
use crate::core::{
    Admitted, Delivery, Engine, Inlet, Kind, Locked, Outlet, Routing, Setup, Store, Tag,
};

/// The token of the wake-up that makes a broadcast a topic.
pub(crate) const TOPIC: u64 = 1;

struct Broadcast<T> {
    /// An actor has subscribed. From then on a message that no link is left for is dropped, where it
    /// would wait for the next one.
    is_topic: bool,
    message: PhantomData<fn(T) -> T>,
}

pub(crate) fn build<T: Clone + Send + 'static>(setup: Setup<T>) -> (Inlet<T>, Outlet<T>) {
    Engine::build(setup, |_, _| Broadcast { is_topic: false, message: PhantomData })
}

impl<T: Send + 'static> Broadcast<T> {
    #[inline]
    fn is_unheard(&self, store: &Store<T>) -> bool {
        self.is_topic && !store.output.has_links()
    }

    /// A link may want a new message though another is stuck at an earlier one.
    #[inline]
    fn offer(&self, store: &mut Store<T>) {
        if self.is_unheard(store) { store.drop_output() } else { store.output.offer_again() }
    }
}

impl<T: Clone + Send + 'static> Kind for Broadcast<T> {
    type In = T;
    type Out = T;
    type Shared = ();
    const DELIVERY: Delivery = Delivery::Broadcast;

    #[inline]
    fn accept(&mut self, message: T, tag: Tag, store: &mut Store<T>) {
        pass_through(message, tag, store);
        self.offer(store);
    }

    fn accept_run(&mut self, run: Admitted<'_, T>, store: &mut Store<T>) {
        pass_run_through(run, store);
        self.offer(store);
    }

    /// It also calls for the commit that drops its garbage.
    #[inline]
    fn has_work(&self, store: &Store<T>) -> bool {
        self.is_unheard(store) && !(store.output.is_empty() && store.garbage.is_empty())
    }

    fn work<'a>(_: &'a Arc<Engine<Self>>, mut state: Locked<'a, Self>) -> Locked<'a, Self> {
        state.store.drop_output();
        state
    }

    fn wake(&mut self, token: u64, _: &mut Store<T>) {
        self.is_topic |= token == TOPIC;
    }

    fn route(_: &Engine<Self>, routing: &mut Routing<T>) -> Result<()> {
        routing.broadcast()
    }
}
