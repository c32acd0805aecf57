//! A block that keeps one value, and gives copies: the overwrite buffer and the single assignment.
//!
//! Values are numbered as they are admitted, and each link and subscriber has a cursor.

use std::collections::VecDeque;
use std::sync::Arc;

use concrt_scheduler::Result;
use concrt_scheduler::internal::sync::atomic::Ordering::Relaxed;
use concrt_scheduler::internal::{Place, catch};

use crate::engine::{
    Attempt, Claim, Core, Cursor, DEFAULT_CAPACITY, Kind, Name, Offer, Phase, Reservation,
    Reserved, Setup, Signal, State, Store, Tag, signal,
};
use crate::{Inlet, Outlet, OverwriteBuffer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    First,
    Latest,
}

struct Latest<T> {
    /// The last is the value. Those before it have yet to be offered to the links.
    values: VecDeque<Arc<T>>,
    /// The values below this number have been read, or overtaken by one that was.
    read: u64,
    keep: Keep,
}

pub(crate) fn build<T: Clone + Send + Sync + 'static>(
    setup: Setup<T>,
    keep: Keep,
) -> (Inlet<T>, Outlet<T>) {
    Core::build(setup, |_| Latest { values: VecDeque::new(), read: 0, keep })
}

/// An overwrite buffer for the status of the agent called `name`.
pub fn status_buffer<T: Clone + Send + Sync + 'static>(
    name: &str,
    place: Place,
) -> OverwriteBuffer<T> {
    let name = Name::new(Some(format!("{name} status").into()), &"overwrite_buffer");
    let (inlet, outlet) =
        build(Setup { name, place, capacity: 1, screen: None, needs_reader: false }, Keep::Latest);
    OverwriteBuffer { inlet, outlet }
}

impl<T: Send + Sync + 'static> Latest<T> {
    fn first(&self, store: &Store<T>) -> u64 {
        store.ledger.accepted - self.values.len() as u64
    }

    /// Lets go of the oldest values, until `count` are left.
    fn keep_only(&mut self, count: usize, store: &mut Store<T>) {
        while self.values.len() > count {
            let was_read = self.first(store) < self.read;
            *if was_read {
                &mut store.ledger.delivered
            } else {
                &mut store.ledger.dropped_output
            } += 1;
            store.trash.add(self.values.pop_front());
        }
    }
}

impl<T: Clone + Send + Sync + 'static> Kind for Latest<T> {
    type In = T;
    type Out = T;
    const COPIES: bool = true;
    const STORES: bool = false;

    fn accept(&mut self, message: T, tag: Tag, store: &mut Store<T>) {
        store.count_processed(1, tag);
        store.ledger.produced += 1;
        (store.offer_due, store.arrived) = (true, true);
        self.values.push_back(Arc::new(message));
        self.keep_only(if store.has_links() { DEFAULT_CAPACITY } else { 1 }, store);
        if self.keep == Keep::First {
            store.close();
        }
    }

    fn halt(&mut self, store: &mut Store<T>) {
        if store.phase >= Phase::Aborted {
            self.keep_only(0, store);
        }
    }

    fn kept(&self) -> usize {
        self.values.len()
    }

    fn first_for_link(store: &Store<T>) -> u64 {
        store.ledger.accepted.saturating_sub(1)
    }

    fn route(core: &Core<Self>, claim: &mut Claim<T>) -> Result<()> {
        let state = core.lock();
        let (first, values) = (state.kind.first(&state.store), state.kind.values.clone());
        drop(state);
        let (end, mut read) = (first + values.len() as u64, 0);
        for route in claim.routes.iter_mut().filter(|_| !values.is_empty()) {
            if route.cursor < first {
                route.cursor = end - 1;
            }
            while let Some(value) = values.get((route.cursor - first) as usize) {
                match route.offer_copy(value) {
                    Offer::Blocked => break,
                    Offer::Taken => read = read.max(route.cursor + 1),
                    Offer::Dropped => claim.dropped_copies += 1,
                    Offer::Declined => {}
                }
                route.cursor += 1;
            }
            claim.owes_copy |= route.cursor < end;
        }
        drop(values);
        let State { kind, store } = &mut *core.lock();
        kind.read = kind.read.max(read);
        kind.keep_only(((store.ledger.accepted - end) as usize).max(1), store);
        Ok(())
    }

    fn may_give(&self, store: &Store<T>, cursor: Option<&Cursor>) -> bool {
        // The clones of a subscriber share its cursor, so they take turns by the claim.
        let is_behind =
            |cursor: &Cursor| !store.is_claimed() && cursor.load(Relaxed) < store.ledger.accepted;
        !self.values.is_empty() && cursor.is_none_or(is_behind)
    }

    fn reserve(core: Arc<Core<Self>>, cursor: Option<&Cursor>) -> Attempt<Reservation<T>> {
        let mut state = core.lock();
        let State { kind, store } = &mut *state;
        let count = store.ledger.accepted;
        let Some(value) = kind.values.back().filter(|_| kind.may_give(store, cursor)).cloned()
        else {
            return core.nothing(store);
        };
        if cursor.is_some() {
            store.claim();
        }
        drop(state);
        let mut copy = Copy { core, cursor: cursor.cloned(), count, value: None, taken: false };
        match catch(move || T::clone(&value)) {
            Ok(value) => {
                copy.value = Some(value);
                Attempt::Got(Box::new(copy))
            }
            Err(panic) => {
                let panic = copy.core.blame(panic);
                signal(&*copy.core, Signal::Fail(Phase::Aborted, panic.clone()));
                Attempt::Ended(panic)
            }
        }
    }

    fn subscribe(_: &Core<Self>, outlet: &Outlet<T>) -> Option<Outlet<T>> {
        outlet.cursor.is_none().then(|| Outlet::new(outlet.port.clone(), Some(Cursor::default())))
    }
}

struct Copy<T: Clone + Send + Sync + 'static> {
    core: Arc<Core<Latest<T>>>,
    cursor: Option<Cursor>,
    /// How many values the block had admitted, this one included.
    count: u64,
    value: Option<T>,
    taken: bool,
}

impl<T: Clone + Send + Sync + 'static> Reserved<T> for Copy<T> {
    fn available(&self) -> usize {
        usize::from(!self.taken)
    }

    fn take(&mut self) -> T {
        self.taken = true;
        self.value.take().expect("it is available")
    }
}

impl<T: Clone + Send + Sync + 'static> Drop for Copy<T> {
    fn drop(&mut self) {
        let mut state = self.core.lock();
        if self.taken {
            state.kind.read = state.kind.read.max(self.count);
            self.cursor.iter().for_each(|cursor| cursor.store(self.count, Relaxed));
        }
        if self.cursor.is_some() {
            state.store.release();
            self.core.commit(state);
        }
    }
}
