//! A block that keeps one value, and gives copies: the overwrite buffer and the single assignment.
//!
//! Values are numbered as they are admitted, and each link and subscriber has a cursor.

use std::collections::VecDeque;
use std::sync::Arc;

use concrt_scheduler::Result;
use concrt_scheduler::internal::sync::atomic::Ordering::Relaxed;

use crate::core::{
    Attempt, Claimant, Cursor, DEFAULT_CAPACITY, Delivery, Engine, Inlet, Kind, Outlet, Phase,
    Reservation, Reserved, Routing, Setup, Signal, State, Status, Store, Tag, signal,
};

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
    Engine::build(setup, |_, _| Latest { values: VecDeque::new(), read: 0, keep })
}

impl<T: Send + Sync + 'static> Latest<T> {
    fn first(&self, store: &Store<T>) -> u64 {
        store.accounts.accepted() - self.values.len() as u64
    }

    /// Lets go of the oldest values, until `count` are left.
    fn keep_only(&mut self, count: usize, store: &mut Store<T>) {
        while self.values.len() > count {
            if self.first(store) < self.read {
                store.accounts.deliver(1)
            } else {
                store.accounts.drop_output(1)
            }
            store.garbage.add(self.values.pop_front());
        }
    }
}

impl<T: Clone + Send + Sync + 'static> Kind for Latest<T> {
    type In = T;
    type Out = T;
    type Shared = ();
    const DELIVERY: Delivery = Delivery::Latest;

    fn accept(&mut self, message: T, tag: Tag, store: &mut Store<T>) {
        store.count_next_processed(1, tag.weight as u128);
        store.accounts.produce(1);
        store.output.offer_again();
        store.output.announce();
        self.values.push_back(Arc::new(message));
        self.keep_only(if store.output.has_links() { DEFAULT_CAPACITY } else { 1 }, store);
        if self.keep == Keep::First {
            store.life.close();
        }
    }

    fn halt(&mut self, store: &mut Store<T>) {
        if store.life.phase() >= Phase::Aborted {
            self.keep_only(0, store);
        }
    }

    fn status(&self, _: &Store<T>) -> Status {
        Status { kept: self.values.len(), ..Status::default() }
    }

    fn route(block: &Engine<Self>, routing: &mut Routing<T>) -> Result<()> {
        let state = block.lock();
        let (first, values) =
            (state.kind.first(&state.store), Vec::from(state.kind.values.clone()));
        drop(state);
        let (end, read) = (first + values.len() as u64, routing.offer_latest(first, &values)?);
        drop(values);
        let State { kind, store } = &mut *block.lock();
        kind.read = kind.read.max(read);
        kind.keep_only(((store.accounts.accepted() - end) as usize).max(1), store);
        Ok(())
    }

    fn may_give(&self, store: &Store<T>, cursor: Option<&Cursor>) -> bool {
        // The clones of a subscriber share its cursor, so they take turns by the claim.
        let is_behind = |cursor: &Cursor| {
            !store.output.is_claimed() && cursor.load(Relaxed) < store.accounts.accepted()
        };
        !self.values.is_empty() && cursor.is_none_or(is_behind)
    }

    fn reserve(block: Arc<Engine<Self>>, cursor: Option<&Cursor>) -> Attempt<Reservation<T>> {
        let mut state = block.lock();
        let State { kind, store } = &mut *state;
        let count = store.accounts.accepted();
        let Some(value) = kind.values.back().filter(|_| kind.may_give(store, cursor)).cloned()
        else {
            return block.nothing(store);
        };
        if cursor.is_some() {
            store.output.claim(Claimant::UserCode);
        }
        drop(state);
        let mut copy = Copy { block, cursor: cursor.cloned(), count, value: None, taken: false };
        match copy.block.catch(move || T::clone(&value)) {
            Ok(value) => {
                copy.value = Some(value);
                Attempt::Got(Box::new(copy))
            }
            Err(panic) => {
                signal(&*copy.block, Signal::Fail(Phase::Aborted, panic.clone()));
                Attempt::Ended(panic)
            }
        }
    }
}

struct Copy<T: Clone + Send + Sync + 'static> {
    block: Arc<Engine<Latest<T>>>,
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
        let mut state = self.block.lock();
        if self.taken {
            state.kind.read = state.kind.read.max(self.count);
            self.cursor.iter().for_each(|cursor| cursor.store(self.count, Relaxed));
        }
        if self.cursor.is_some() {
            state.store.output.release();
            self.block.commit(state);
        }
    }
}
