//! A queue: what is admitted is at once ready to leave.

use std::marker::PhantomData;

use crate::engine::{Core, Kind, Queue, Setup, Store, Tag};
use crate::{Inlet, Outlet};

struct Buffer<T, const TICKS: bool>(PhantomData<fn(T) -> T>);

pub(crate) fn build<T: Send + 'static>(setup: Setup<T>) -> (Inlet<T>, Outlet<T>) {
    Core::build(setup, |_| Buffer::<T, false>(PhantomData))
}

pub(super) fn build_for_ticks<T: Send + 'static>(setup: Setup<T>) -> (Inlet<T>, Outlet<T>) {
    Core::build(setup, |_| Buffer::<T, true>(PhantomData))
}

#[inline]
pub(super) fn pass_through<T: Send + 'static>(message: T, tag: Tag, store: &mut Store<T>) {
    store.count_processed(1, tag);
    store.produce(|outbox| outbox.push(message, tag));
}

impl<T: Send + 'static, const TICKS: bool> Kind for Buffer<T, TICKS> {
    type In = T;
    type Out = T;
    const SETS_ASIDE: bool = !TICKS;
    const TICKS: bool = TICKS;

    #[inline]
    fn accept(&mut self, message: T, tag: Tag, store: &mut Store<T>) {
        pass_through(message, tag, store);
    }

    fn accept_run(&mut self, run: &mut Queue<T>, count: usize, store: &mut Store<T>) {
        store.count_input(count, count as u128);
        store.count_processed(count, Tag::UNIT);
        store.produce(|outbox| outbox.take_from(run, count));
    }

    #[inline]
    fn is_calm(&self, store: &Store<T>) -> bool {
        !store.has_receivers_waiting()
            && !store.is_unread()
            && (store.scheduled || !store.is_routing_due())
    }
}
