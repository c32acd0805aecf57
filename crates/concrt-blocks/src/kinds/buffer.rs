//! A queue: what is admitted is at once ready to leave. It may be an actor's [mailbox](super::mailbox).

use std::marker::PhantomData;
use std::sync::Arc;

use concrt_scheduler::internal::Place;

use super::mailbox::Reader;
use crate::core::{
    Admitted, Delivery, Engine, Inlet, Kind, Locked, Outlet, Setup, Status, Store, Tag, Terms, link,
};
use crate::profile::{Occupancy, Reading, Role};

pub(crate) struct Buffer<T: Send + 'static> {
    pub(super) reader: Option<Reader<T>>,
}

/// The buffer behind a timer.
struct Ticks<T>(PhantomData<fn(T) -> T>);

pub(crate) fn build<T: Send + 'static>(setup: Setup<T>) -> (Inlet<T>, Outlet<T>) {
    Engine::build(setup, |_, _| Buffer { reader: None })
}

pub(super) fn build_for_ticks<T: Send + 'static>(setup: Setup<T>) -> (Inlet<T>, Outlet<T>) {
    Engine::build(setup, |_, _| Ticks(PhantomData))
}

/// A buffer that `source` feeds for as long as anybody can read it, as a `part` of another block.
pub(super) fn behind<T: Send + 'static>(
    source: &Outlet<T>,
    whole: &str,
    part: &str,
    place: &Place,
    capacity: usize,
    terms: Terms<T>,
) -> Outlet<T> {
    let (inlet, outlet) = build(Setup::part_of(whole, part, place, capacity));
    link(source, &inlet, terms).expect("a new buffer is open");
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

impl<T: Send + 'static> Kind for Buffer<T> {
    type In = T;
    type Out = T;
    type Shared = ();
    const DELIVERY: Delivery = Delivery::Buffered;

    #[inline(always)]
    fn accept(&mut self, message: T, tag: Tag, store: &mut Store<T>) {
        self.reader.iter().for_each(|reader| reader.prefetch(store));
        pass_through(message, tag, store);
    }

    fn accept_run(&mut self, run: Admitted<'_, T>, store: &mut Store<T>) {
        pass_run_through(run, store);
    }

    #[inline]
    fn has_work(&self, store: &Store<T>) -> bool {
        self.reader.as_ref().is_some_and(|reader| reader.has_work(store))
    }

    /// Behind a message that the links have no room for, there is nothing new to offer them.
    #[inline]
    fn input_can_wait(&self, store: &Store<T>) -> bool {
        let output = &store.output;
        self.only_holds()
            && (store.has_turn_queued()
                || !output.has_links()
                || !output.is_empty()
                || output.is_claimed())
    }

    #[inline]
    fn only_holds(&self) -> bool {
        self.reader.is_none()
    }

    #[inline]
    fn work<'a>(block: &'a Arc<Engine<Self>>, mut state: Locked<'a, Self>) -> Locked<'a, Self> {
        (state.kind.reader().read)(block, state)
    }

    fn wake(&mut self, _: u64, _: &mut Store<T>) {
        self.reader.iter_mut().for_each(Reader::wake);
    }

    fn status(&self, _: &Store<T>) -> Status {
        self.reader.as_ref().map(Reader::status).unwrap_or_default()
    }

    fn role(&self) -> (Role, usize) {
        (if self.reader.is_some() { Role::Actor } else { Role::Holding }, 1)
    }

    fn amend(&self, reading: &mut Reading) {
        self.reader.iter().for_each(|reader| reader.amend(reading));
    }

    #[inline(always)]
    fn plain_occupancy(&self, store: &Store<T>) -> Option<Occupancy> {
        self.reader.as_ref()?.occupancy(store)
    }

    #[inline]
    fn meter(&self, store: &mut Store<T>) {
        match &self.reader {
            Some(reader) => reader.meter(store),
            None => store.note_occupancy(store.occupancy(|| store.idle(store.accounts.held() > 0))),
        }
    }
}

impl<T: Send + 'static> Kind for Ticks<T> {
    type In = T;
    type Out = T;
    type Shared = ();
    const DELIVERY: Delivery = Delivery::Ticks;

    fn accept(&mut self, message: T, tag: Tag, store: &mut Store<T>) {
        pass_through(message, tag, store);
    }
}
