//! The kind of block that takes messages from other blocks itself: choices and joins.
//!
//! A [`Puller`] watches the sources, and pokes the block when one may have something. Whoever has
//! taken the puller out of the block may use it.

use std::convert::Infallible;
use std::sync::{Arc, Weak};

use concrt_scheduler::internal::catch;
use concrt_scheduler::{Error, ErrorKind};

use crate::Outlet;
use crate::engine::{
    Attempt, Core, Cursor, Kind, Locked, Node, Phase, Progress, Queue, Reservation, Reserved,
    Setup, Signal, State, Store, Tag, signal,
};

pub(super) trait Puller<T>: Send {
    /// Watches the sources again, and then reserves what they can give.
    fn pull(&mut self) -> Attempt<Reservation<T>>;

    /// Whether a source has been canceled.
    fn is_canceled(&self) -> bool;

    /// How many messages go into one result.
    fn width(&self) -> usize;
}

/// When it takes messages.
pub(super) const ONCE: u8 = 0;
pub(super) const WHILE_ROOM: u8 = 1;
pub(super) const FOR_A_TAKER: u8 = 2;

pub(super) struct Gather<T, const WHEN: u8> {
    puller: Option<Box<dyn Puller<T>>>,
    poked: bool,
    /// The sources had a result when they were last asked.
    ready: bool,
    /// The latest pull used up the room.
    filled: bool,
    retired: bool,
}

/// Builds the block, and then its puller, which needs the block to link to and to poke.
pub(super) fn build<T: Send + 'static, const WHEN: u8>(
    setup: Setup<Infallible>,
    puller: impl FnOnce(&Arc<dyn Node>) -> Result<Box<dyn Puller<T>>, Error>,
) -> Outlet<T> {
    let mut this = Weak::new();
    let (inlet, outlet) = Core::build(Setup { needs_reader: true, ..setup }, |core| {
        this = core.clone();
        Gather::<T, WHEN> { puller: None, poked: true, ready: false, filled: false, retired: false }
    });
    let node = inlet.into_port().node();
    let (core, puller) = (this.upgrade().expect("the outlet keeps it"), puller(&node));
    let mut state = core.lock();
    match puller {
        Ok(puller) => state.kind.puller = Some(puller),
        Err(error) => {
            state.kind.retired = true;
            state.store.fail(
                Phase::Halted,
                concrt_scheduler::internal::in_context(error, core.name.get()),
            );
        }
    }
    core.commit(state);
    outlet
}

impl<T: Send + 'static, const WHEN: u8> Gather<T, WHEN> {
    /// How many results to take now.
    fn appetite(&self, store: &Store<T>) -> usize {
        match WHEN {
            ONCE => 1,
            WHILE_ROOM => store.gate.room(),
            _ => usize::from(store.outbox.is_empty() && store.has_room_downstream()),
        }
    }

    fn put_back(&mut self, puller: Box<dyn Puller<T>>, results: usize, store: &mut Store<T>) {
        store.count_input(results * puller.width(), 0);
        store.count_processed(results * puller.width(), Tag::weighing(0));
        self.puller = Some(puller);
        if WHEN == FOR_A_TAKER {
            store.release();
        }
    }
}

/// Ends the block as its source ended.
fn follow<T>(end: Error, puller: &dyn Puller<T>) -> Signal {
    match end.kind() {
        ErrorKind::Closed => Signal::Close,
        _ if puller.is_canceled() => Signal::Fail(Phase::Canceled, end),
        _ => Signal::Fail(Phase::Draining, end),
    }
}

impl<T: Send + 'static, const WHEN: u8> Kind for Gather<T, WHEN> {
    type In = Infallible;
    type Out = T;
    const STORES: bool = WHEN != FOR_A_TAKER;

    fn accept(&mut self, message: Infallible, _: Tag, _: &mut Store<T>) {
        match message {}
    }

    fn has_work(&self, store: &Store<T>) -> bool {
        let wanted = match WHEN {
            ONCE => self.poked,
            // Once full it waits for half of the room, so that it goes on in runs.
            WHILE_ROOM => {
                self.poked
                    && self.appetite(store) > if self.filled { store.gate.capacity / 2 } else { 0 }
            }
            _ => !store.is_claimed() && (self.poked || (self.ready && self.appetite(store) > 0)),
        };
        self.puller.is_some() && (wanted || !store.is_open())
    }

    fn work<'a>(core: &'a Arc<Core<Self>>, mut state: Locked<'a, Self>) -> Locked<'a, Self> {
        let State { kind, store } = &mut *state;
        let mut puller = kind.puller.take().expect("it has work");
        if !store.is_open() {
            (kind.retired, kind.ready) = (true, false);
            store.trash.add(puller);
            return state;
        }
        let appetite = kind.appetite(store);
        kind.poked = false;
        if WHEN == FOR_A_TAKER {
            store.claim();
        }
        core.commit(state);

        let mut results = Queue::default();
        // Leaving a copy untaken drops it, which is user code.
        let take = |mut reserved: Reservation<T>| {
            // Once it is closed or abandoned, what is sent to its sources is not for it.
            let count =
                if core.lock().store.is_open() { appetite.min(reserved.available()) } else { 0 };
            reserved.take_into(count, &mut results);
        };
        let pull = || puller.pull().map(take);
        let attempt = catch(pull).unwrap_or_else(|panic| Attempt::Ended(core.blame(panic)));
        if let Attempt::Ended(end) = &attempt {
            signal(&**core, follow(end.clone(), &*puller));
        }

        let mut state = core.lock();
        let State { kind, store } = &mut *state;
        let count = results.len();
        kind.put_back(puller, count, store);
        store.produce(|outbox| outbox.take_from(&mut results, count));
        kind.ready = matches!(attempt, Attempt::Got(()));
        kind.filled = store.gate.room() == 0;
        match WHEN {
            ONCE if count > 0 => store.close(),
            WHILE_ROOM => kind.poked |= count > 0,
            _ => store.ask_links_again(),
        }
        state
    }

    fn poke(&mut self, store: &mut Store<T>) {
        self.poked = true;
        store.arrived |= WHEN == FOR_A_TAKER;
    }

    fn progress(&self, _: &Store<T>) -> Progress {
        if self.retired { Progress::Retired } else { Progress::Working }
    }

    fn has_more_coming(&self) -> bool {
        self.puller.is_none() && !self.retired
    }

    fn seeks_taker(&self) -> bool {
        WHEN == FOR_A_TAKER && self.ready
    }

    fn may_give(&self, store: &Store<T>, _: Option<&Cursor>) -> bool {
        WHEN == FOR_A_TAKER && store.is_open() && (self.ready || self.poked || store.is_claimed())
    }

    /// A non-greedy join gives a taker the messages straight from its sources, so it never holds
    /// any for one that has gone.
    fn reserve(core: Arc<Core<Self>>, _: Option<&Cursor>) -> Attempt<Reservation<T>> {
        let mut state = core.lock_for_taking();
        let State { kind, store } = &mut *state;
        let from_sources = WHEN == FOR_A_TAKER && store.is_open();
        let is_free = store.outbox.is_empty() && !store.is_claimed();
        let Some(puller) = kind.puller.take_if(|_| from_sources && is_free) else {
            // The sources have not been asked, and tell nobody of what they already hold. So the
            // taker must hear when whatever is in its way has gone, and this lock must be kept.
            if from_sources && store.takeable() == 0 {
                store.announce_release();
            }
            return core.reserve_stored(state);
        };
        store.claim();
        drop(state);
        let mut direct = Direct { reserved: None, puller: Some(puller), taken: 0, core };
        let puller = direct.puller.as_deref_mut().expect("only the destructor takes it");
        match puller.pull() {
            Attempt::Ended(end) => {
                signal(&*direct.core, follow(end.clone(), puller));
                Attempt::Ended(end)
            }
            attempt => attempt.map(|reserved| {
                direct.reserved = Some(reserved);
                Box::new(direct) as _
            }),
        }
    }
}

/// A reservation of the sources, made through the join.
struct Direct<T: Send + 'static, const WHEN: u8> {
    reserved: Option<Reservation<T>>,
    puller: Option<Box<dyn Puller<T>>>,
    taken: usize,
    core: Arc<Core<Gather<T, WHEN>>>,
}

impl<T: Send + 'static, const WHEN: u8> Reserved<T> for Direct<T, WHEN> {
    fn available(&self) -> usize {
        self.reserved.as_ref().map_or(0, |reserved| reserved.available())
    }

    fn take(&mut self) -> T {
        self.taken += 1;
        self.reserved.as_mut().expect("one is available").take()
    }
}

impl<T: Send + 'static, const WHEN: u8> Drop for Direct<T, WHEN> {
    fn drop(&mut self) {
        _ = catch(|| self.reserved = None);
        let mut state = self.core.lock();
        let State { kind, store } = &mut *state;
        kind.put_back(self.puller.take().expect("only this takes it"), self.taken, store);
        store.ledger.produced += self.taken as u64;
        store.ledger.delivered += self.taken as u64;
        self.core.commit(state);
    }
}
