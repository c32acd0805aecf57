//! How a message gets out of a block other than by a link.
//!
//! A receiver makes the links their offer itself, rather than wait for a worker to.

use std::sync::Arc;
use std::task::Poll;

use concrt_scheduler::internal::{Waiter, error, flush_activity};
use concrt_scheduler::{ErrorKind, Result};

use super::output::Reserve;
use super::port::OutPort;
use super::route::Route;
use super::{
    Attempt, Condition, Cursor, Delivery, End, Engine, Kind, Locked, Node, Reservation, Reserved,
    State, Store,
};

impl<K: Kind> Engine<K> {
    /// Says why nothing can be taken.
    pub(crate) fn nothing<T>(&self, store: &mut Store<K::Out>) -> Attempt<T> {
        match store.output.claimant() {
            Some(_) if store.output.is_claimed_here() => {
                let cause = "it is read from inside its own filter, or twice by one join";
                Attempt::Ended(error(ErrorKind::InvalidState, Some(self.name.get()), cause))
            }
            Some(claimant) => {
                store.output.announce_release();
                Attempt::Busy(claimant)
            }
            None if store.has_ended() => Attempt::Ended(self.end(store)),
            None => Attempt::Empty,
        }
    }

    /// Locks the block once the links have had their offer.
    #[inline]
    pub(crate) fn lock_for_taking(&self) -> Locked<'_, K> {
        self.route_for_taker(self.lock())
    }

    #[inline]
    fn route_for_taker<'a>(&'a self, mut state: Locked<'a, K>) -> Locked<'a, K> {
        if state.store.output.is_routing_due() {
            // Committed, because the offer may have failed the block.
            self.commit(self.route_if_due(state));
            state = self.lock();
        }
        state
    }

    #[inline]
    fn take_queued(&self, store: &mut Store<K::Out>) -> Attempt<K::Out> {
        store.waiting.note_reader();
        let Some(message) = store.take() else { return self.nothing(store) };
        store.count_for_agent(0, 1);
        Attempt::Got(message)
    }

    /// Commits a receive of one message.
    #[inline]
    fn commit_receive(&self, mut state: Locked<'_, K>) {
        if !self.offer_receive_window(&mut state) {
            self.commit(state);
        }
    }

    #[inline(never)]
    fn try_take_locked(&self, now: bool) -> Attempt<K::Out> {
        let state = self.lock_for_receive();
        if now && state.store.output.is_behind_a_filter() {
            self.commit(state);
            return Attempt::Empty;
        }
        let mut state = self.route_for_taker(state);
        let output = &state.store.output;
        if now && state.kind.awaits_demand() && output.is_empty() && !output.has_links() {
            drop(state);
            // A worker watches one block at a time, and this one takes the caller's place.
            flush_activity();
            let this = self.arc();
            self.commit(K::serve_now(&this, this.lock()));
            state = self.lock();
        }
        match self.take_queued(&mut state.store) {
            Attempt::Got(message) => {
                self.commit_receive(state);
                Attempt::Got(message)
            }
            Attempt::Busy(_) if now && state.store.output.is_behind_a_filter() => Attempt::Empty,
            nothing => nothing,
        }
    }

    pub(crate) fn reserve_queued(
        self: &Arc<Self>,
        mut state: Locked<'_, K>,
    ) -> Attempt<Reservation<K::Out>> {
        state.store.windows.quiet_receives = 0;
        let Some(reserve) = state.store.output.begin_reserve() else {
            return self.nothing(&mut state.store);
        };
        drop(state);
        let claimed = (reserve.run.len(), reserve.run.weight());
        Attempt::Got(Box::new(Queued { block: self.clone(), reserve, claimed }))
    }
}

impl<K: Kind> State<K> {
    /// The number of the message at which a new link begins, if the block copies. That is the value
    /// that is kept, or what has been waiting for a first link.
    pub(super) fn first_for_a_new_link(&self) -> u64 {
        let Self { kind, store } = self;
        let earlier = match kind.status(store).kept {
            0 if store.output.has_links() => 0,
            0 => store.accounts.held(),
            _ => 1,
        };
        store.output.paused_at().unwrap_or(store.accounts.accepted().wrapping_sub(earlier))
    }
}

/// The claim on a block's oldest messages.
struct Queued<K: Kind> {
    block: Arc<Engine<K>>,
    reserve: Reserve<K::Out>,
    /// How many there were, and their weight.
    claimed: (usize, u128),
}

impl<K: Kind> Reserved<K::Out> for Queued<K> {
    fn available(&self) -> usize {
        self.reserve.available
    }

    fn take(&mut self) -> K::Out {
        self.reserve.available -= 1;
        self.reserve.run.pop().expect("one is available").0
    }

    fn take_into(&mut self, count: usize, into: &mut Vec<K::Out>) {
        self.reserve.available -= count;
        self.reserve.run.take_into(count, into);
    }
}

impl<K: Kind> Drop for Queued<K> {
    fn drop(&mut self) {
        let ((count, weight), left) = (self.claimed, &self.reserve.run);
        let (count, weight) = (count - left.len(), weight - left.weight());
        let mut state = self.block.lock();
        state.store.output.end_reserve(&mut self.reserve, count > 0);
        state.store.count_delivered(count, weight);
        state.store.count_for_agent(0, count);
        self.block.commit(state);
    }
}

impl<K: Kind> OutPort<K::Out> for Engine<K> {
    fn add_route(&self, end: End, mut route: Box<Route<K::Out>>) {
        let mut state = self.lock();
        route.cursor = state.first_for_a_new_link();
        let store = &mut state.store;
        store.links.outputs().insert(route.id, end);
        store.output.add_route(route);
        self.commit(state);
    }

    fn take_lent(&self) -> Option<K::Out> {
        self.check_world();
        self.receive_through_window(true)
    }

    fn try_take(&self, cursor: Option<&Cursor>, now: bool) -> Attempt<K::Out> {
        self.check_world();
        if !K::DELIVERY.is_queued() {
            let is_behind_a_filter = || now && self.lock().store.output.is_behind_a_filter();
            if K::DELIVERY == Delivery::Direct && is_behind_a_filter() {
                return Attempt::Empty;
            }
            return match self.reserve(cursor) {
                Attempt::Busy(_) if is_behind_a_filter() => Attempt::Empty,
                attempt => attempt.map(|mut reserved| reserved.take()),
            };
        }
        self.receive_through_window(false).map_or_else(|| self.try_take_locked(now), Attempt::Got)
    }

    fn poll_take(&self, cursor: Option<&Cursor>, waiter: &mut Waiter) -> Poll<Result<K::Out>> {
        self.check_world();
        if !K::DELIVERY.is_queued() {
            _ = self.poll(Condition::Message, waiter);
            return self.try_take(cursor, false).into_poll();
        }
        if !waiter.has_ticket()
            && let Some(message) = self.receive_through_window(false)
        {
            return Poll::Ready(Ok(message));
        }
        let mut state = self.route_for_taker(self.lock_for_receive());
        let poll = self.take_queued(&mut state.store).into_poll();
        match poll {
            Poll::Ready(_) => state.store.waiting.leave(Condition::Message, waiter),
            Poll::Pending => state.store.waiting.enqueue(Condition::Message, waiter),
        }
        if poll.is_ready() {
            self.commit_receive(state);
        } else if state.kind.awaits_demand() {
            self.commit(state);
        }
        poll
    }

    fn take_as_woken(&self, waiter: &mut Waiter) -> Option<K::Out> {
        self.check_world();
        let mut state = K::DELIVERY.is_queued().then(|| self.lock())?;
        let Attempt::Got(message) = self.take_queued(&mut state.store) else { return None };
        state.store.waiting.leave(Condition::Message, waiter);
        self.commit(state);
        Some(message)
    }

    fn peek(&self, cursor: Option<&Cursor>) -> Attempt<()> {
        self.check_world();
        let State { kind, store } = &mut *self.lock_for_taking();
        let has_message = store.output.takeable() > 0 || kind.may_give(store, cursor);
        if has_message { Attempt::Got(()) } else { self.nothing(store) }
    }

    fn reserve(&self, cursor: Option<&Cursor>) -> Attempt<Reservation<K::Out>> {
        self.check_world();
        K::reserve(self.arc(), cursor)
    }
}
