//! A queue that every link reads with a cursor of its own. A message leaves when all are past it.

use std::marker::PhantomData;

use concrt_scheduler::Result;

use super::buffer::{pass_run_through, pass_through};
use crate::core::{Admitted, Delivery, Engine, Inlet, Kind, Outlet, Routing, Setup, Store, Tag};

struct Broadcast<T>(PhantomData<fn(T) -> T>);

pub(crate) fn build<T: Clone + Send + 'static>(setup: Setup<T>) -> (Inlet<T>, Outlet<T>) {
    Engine::build(setup, |_, _| Broadcast(PhantomData))
}

impl<T: Clone + Send + 'static> Kind for Broadcast<T> {
    type In = T;
    type Out = T;
    const DELIVERY: Delivery = Delivery::Broadcast;

    /// A link may want it though another is stuck at an earlier message.
    #[inline]
    fn accept(&mut self, message: T, tag: Tag, store: &mut Store<T>) {
        pass_through(message, tag, store);
        store.output.offer_again();
    }

    fn accept_run(&mut self, run: Admitted<'_, T>, store: &mut Store<T>) {
        pass_run_through(run, store);
        store.output.offer_again();
    }

    fn route(_: &Engine<Self>, routing: &mut Routing<T>) -> Result<()> {
        routing.broadcast()
    }
}
