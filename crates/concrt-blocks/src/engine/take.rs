//! How a message gets out of a block other than by a link.
//!
//! Links have the first offer. A receiver gets what they have set aside or passed over, and makes
//! that offer itself rather than wait for a worker to.

use std::sync::{Arc, Weak};
use std::task::Poll;

use concrt_scheduler::internal::{Waiter, error, flush_activity, with_activity};
use concrt_scheduler::{ErrorKind, Result};

use super::claim::this_thread;
use super::route::Change;
use super::{
    Attempt, Condition, Core, Cursor, End, Kind, Locked, Node, OutPort, Queue, Reservation,
    Reserved, Route, State, Store,
};
use crate::Outlet;

impl<T: Send + 'static> Store<T> {
    /// How many messages of the outbox a receiver may take.
    #[inline]
    fn passed_over(&self) -> usize {
        match &self.wiring {
            Some(wiring) if wiring.links > 0 && self.offer_due => 0,
            Some(wiring) if wiring.links > 0 => wiring.passed.min(self.outbox.len()),
            _ => self.outbox.len(),
        }
    }

    #[inline]
    fn set_aside(&self) -> usize {
        self.wiring.as_ref().map_or(0, |wiring| wiring.aside.len())
    }

    #[inline]
    pub(crate) fn takeable(&self) -> usize {
        if self.is_claimed() { 0 } else { self.set_aside() + self.passed_over() }
    }

    /// Whether a receiver that finds nothing never will.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.exhausted && self.outbox.is_empty() && self.set_aside() == 0 && !self.is_claimed()
    }

    /// The queue that a receiver takes from.
    #[inline]
    fn oldest(&mut self, aside: bool) -> &mut Queue<T> {
        if aside { &mut self.wiring().aside } else { &mut self.outbox }
    }

    #[inline]
    fn count_taken(&mut self, count: usize, weight: u128) {
        self.ledger.delivered += count as u64;
        self.gate.remove(weight);
        self.outbox.trim();
        if let Some(wiring) = &mut self.wiring {
            wiring.aside.trim();
            // The links have been asked only about the first message.
            self.offer_due |= wiring.passed == 1 && count > 0;
        }
    }

    #[inline]
    fn note_reader(&mut self) {
        with_activity(|activity| {
            if self
                .reader
                .as_ref()
                .is_none_or(|known| !std::ptr::addr_eq(Weak::as_ptr(known), Arc::as_ptr(activity)))
            {
                self.reader = Some(Arc::downgrade(activity));
            }
        });
    }
}

impl<K: Kind> Core<K> {
    /// Says why nothing can be taken.
    pub(crate) fn nothing<T>(&self, store: &mut Store<K::Out>) -> Attempt<T> {
        match store.claimant {
            Some(claimant) if claimant == this_thread() => {
                let cause = "it is read from inside its own filter, or twice by one join";
                Attempt::Ended(error(ErrorKind::InvalidState, Some(self.name.get()), cause))
            }
            Some(_) => {
                store.announce_release();
                Attempt::Busy
            }
            None if store.has_ended() => Attempt::Ended(self.end(store)),
            None => Attempt::Empty,
        }
    }

    /// Locks the block once the links have had their offer.
    #[inline]
    pub(crate) fn lock_for_taking(&self) -> Locked<'_, K> {
        let mut state = self.lock();
        if state.store.is_routing_due() {
            // Committed, because the offer may have failed the block.
            self.commit(self.route_if_due(state));
            state = self.lock();
        }
        state
    }

    #[inline]
    fn take_stored(&self, store: &mut Store<K::Out>) -> Attempt<K::Out> {
        store.note_reader();
        if store.takeable() == 0 {
            return self.nothing(store);
        }
        let (message, tag) = store.oldest(store.set_aside() > 0).pop().expect("one is takeable");
        store.count_taken(1, tag.weight as u128);
        Attempt::Got(message)
    }

    pub(crate) fn reserve_stored(
        self: &Arc<Self>,
        mut state: Locked<'_, K>,
    ) -> Attempt<Reservation<K::Out>> {
        let store = &mut state.store;
        if store.takeable() == 0 {
            return self.nothing(store);
        }
        let aside = store.set_aside() > 0;
        let available = if aside { store.set_aside() } else { store.passed_over() };
        let spare = std::mem::take(&mut store.wiring().spare);
        let run = std::mem::replace(store.oldest(aside), spare);
        store.claim();
        drop(state);
        let (count, weight) = (run.len(), run.weight());
        Attempt::Got(Box::new(Stored { core: self.clone(), run, aside, available, count, weight }))
    }
}

/// The claim on a block's oldest messages.
struct Stored<K: Kind> {
    core: Arc<Core<K>>,
    run: Queue<K::Out>,
    aside: bool,
    available: usize,
    /// The run as it was claimed.
    count: usize,
    weight: u128,
}

impl<K: Kind> Reserved<K::Out> for Stored<K> {
    fn available(&self) -> usize {
        self.available
    }

    fn take(&mut self) -> K::Out {
        self.available -= 1;
        self.run.pop().expect("one is available").0
    }

    fn take_into(&mut self, count: usize, into: &mut Queue<K::Out>) {
        self.available -= count;
        into.take_from(&mut self.run, count);
    }
}

impl<K: Kind> Drop for Stored<K> {
    fn drop(&mut self) {
        let (count, weight) = (self.count - self.run.len(), self.weight - self.run.weight());
        let mut state = self.core.lock();
        let store = &mut state.store;
        store.release();
        store.oldest(self.aside).prepend(&mut self.run);
        self.run.trim();
        store.wiring().spare = std::mem::take(&mut self.run);
        store.count_taken(count, weight);
        self.core.commit(state);
    }
}

impl<K: Kind> OutPort<K::Out> for Core<K> {
    fn add_route(&self, end: End, mut route: Box<Route<K::Out>>) {
        let mut state = self.lock();
        let store = &mut state.store;
        route.cursor = K::first_for_link(store);
        let wiring = store.wiring();
        wiring.outputs.insert(route.id, end);
        (wiring.links, wiring.has_new_link) = (wiring.links + 1, true);
        store.change_routes(Change::Add(route));
        self.commit(state);
    }

    fn try_take(&self, cursor: Option<&Cursor>, now: bool) -> Attempt<K::Out> {
        if !K::STORES {
            return self.reserve(cursor).map(|mut reserved| reserved.take());
        }
        let mut state = self.lock_for_taking();
        if now
            && state.kind.seeks_taker()
            && state.store.outbox.is_empty()
            && !state.store.has_links()
        {
            drop(state);
            // A worker watches one block at a time, and this one takes the caller's place.
            flush_activity();
            let this = self.arc();
            self.commit(K::answer(&this, this.lock()));
            state = self.lock();
        }
        let attempt = self.take_stored(&mut state.store);
        if matches!(attempt, Attempt::Got(_)) {
            self.commit(state);
        }
        attempt
    }

    fn poll_take(&self, cursor: Option<&Cursor>, waiter: &mut Waiter) -> Poll<Result<K::Out>> {
        if !K::STORES {
            _ = self.poll(Condition::Arrival, waiter);
            return self.try_take(cursor, false).into_poll();
        }
        let mut state = self.lock_for_taking();
        let store = &mut state.store;
        let poll = self.take_stored(store).into_poll();
        if (poll.is_ready() || store.takers.has_woken(waiter)) && store.takers.leave(waiter) {
            store.woken_takers -= 1;
        }
        if poll.is_pending() {
            store.takers.enqueue(waiter, ());
        }
        if poll.is_ready() || state.kind.seeks_taker() {
            self.commit(state);
        }
        poll
    }

    fn take_as_woken(&self, waiter: &mut Waiter) -> Option<K::Out> {
        let mut state = K::STORES.then(|| self.lock())?;
        let store = &mut state.store;
        let Attempt::Got(message) = self.take_stored(store) else { return None };
        store.woken_takers -= u32::from(store.takers.leave(waiter));
        self.commit(state);
        Some(message)
    }

    fn stop_taking(&self, waiter: &mut Waiter) {
        if !K::STORES {
            return self.leave(Condition::Arrival, waiter);
        }
        let mut state = self.lock();
        if state.store.takers.leave(waiter) {
            state.store.woken_takers -= 1;
            self.commit(state);
        }
    }

    fn peek(&self, cursor: Option<&Cursor>) -> Attempt<()> {
        let State { kind, store } = &mut *self.lock_for_taking();
        let has_message = store.takeable() > 0 || kind.may_give(store, cursor);
        if has_message { Attempt::Got(()) } else { self.nothing(store) }
    }

    fn reserve(&self, cursor: Option<&Cursor>) -> Attempt<Reservation<K::Out>> {
        K::reserve(self.arc(), cursor)
    }

    fn subscribe(&self, outlet: &Outlet<K::Out>) -> Option<Outlet<K::Out>> {
        K::subscribe(self, outlet)
    }
}
