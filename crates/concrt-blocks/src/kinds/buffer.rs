//! A queue: what is admitted is at once ready to leave.

use std::marker::PhantomData;

use concrt_scheduler::internal::Place;

use crate::core::{
    Admitted, Delivery, Engine, Inlet, Kind, Outlet, Setup, Store, Tag, Terms, link,
};

struct Buffer<T, const TICKS: bool>(PhantomData<fn(T) -> T>);

pub(crate) fn build<T: Send + 'static>(setup: Setup<T>) -> (Inlet<T>, Outlet<T>) {
    Engine::build(setup, |_, _| Buffer::<T, false>(PhantomData))
}

pub(super) fn build_for_ticks<T: Send + 'static>(setup: Setup<T>) -> (Inlet<T>, Outlet<T>) {
    Engine::build(setup, |_, _| Buffer::<T, true>(PhantomData))
}

/// A buffer that `source` feeds for as long as anybody can read it, as a `part` of another block.
pub(super) fn behind<T: Send + 'static>(
    source: &Outlet<T>,
    whole: &str,
    part: &str,
    place: &Place,
    capacity: usize,
) -> Outlet<T> {
    let (inlet, outlet) = build(Setup::part_of(whole, part, place, capacity));
    link(source, &inlet, Terms::default()).expect("a new buffer is open");
    outlet
}

#[inline(always)]
pub(super) fn pass_through<T: Send + 'static>(message: T, tag: Tag, store: &mut Store<T>) {
    let weight = store.produce(|output| output.push(message, tag.weight));
    store.count_next_processed(1, weight);
}

pub(super) fn pass_run_through<T: Send + 'static>(run: Admitted<'_, T>, store: &mut Store<T>) {
    let count = run.len();
    let weight = store.produce(|output| run.append_to(output));
    store.count_next_processed(count, weight);
}

impl<T: Send + 'static, const TICKS: bool> Kind for Buffer<T, TICKS> {
    type In = T;
    type Out = T;
    const DELIVERY: Delivery = if TICKS { Delivery::Ticks } else { Delivery::Buffered };

    #[inline(always)]
    fn accept(&mut self, message: T, tag: Tag, store: &mut Store<T>) {
        pass_through(message, tag, store);
    }

    fn accept_run(&mut self, run: Admitted<'_, T>, store: &mut Store<T>) {
        pass_run_through(run, store);
    }
}
