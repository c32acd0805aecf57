//! A state for each key of events that have no times.

use std::cmp::Reverse;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;

use concrt_blocks::scheduler::BoxError;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::outcome::{Order, Outcome, attempt};
use crate::shards::{Keyed, Operator, Progress};
use crate::timestamp::Timestamp;

/// How the functions of [`Saved::process_by_key`](crate::checkpoint::Saved::process_by_key) give
/// results.
pub struct KeyResults<'a, U> {
    order: Order,
    out: &'a mut Vec<Outcome<U>>,
}

impl<U> KeyResults<'_, U> {
    /// Gives a result.
    #[inline]
    pub fn emit(&mut self, result: U) {
        self.out.push((self.order, Ok(result)));
    }
}

impl<U> fmt::Debug for KeyResults<'_, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyResults").finish_non_exhaustive()
    }
}

/// Calls `f`, whose results and failure get the place `order`.
#[inline]
fn call<U>(
    order: Order,
    out: &mut Vec<Outcome<U>>,
    f: impl FnOnce(&mut KeyResults<'_, U>) -> Result<(), BoxError>,
) {
    if let Err(failure) = attempt(|| f(&mut KeyResults { order, out })) {
        out.push((order, Err(failure)));
    }
}

pub(crate) struct ByKey<K, T, S, U, Each, Finish> {
    pub(crate) each: Each,
    pub(crate) finish: Finish,
    pub(crate) types: PhantomData<fn(K, T, S) -> U>,
}

pub(crate) struct ByKeyState<K, S, U> {
    hasher: RandomState,
    pub(super) keys: HashTable<Kept<K, S>>,
    /// The outcomes of the round's events so far.
    outcomes: Vec<Outcome<U>>,
    /// After the end of the input, the keys that are still to be finished. The first is last.
    unfinished: Vec<Kept<K, S>>,
}

impl<K, S, U> Default for ByKeyState<K, S, U> {
    fn default() -> Self {
        let (hasher, keys) = (RandomState::default(), HashTable::new());
        Self { hasher, keys, outcomes: Vec::new(), unfinished: Vec::new() }
    }
}

pub(super) struct Kept<K, S> {
    pub(super) key: K,
    /// The number of the event that has made the state.
    pub(super) first: u64,
    /// `None` only during a call.
    pub(super) state: Option<S>,
}

impl<K: Hash + Eq, S, U> ByKeyState<K, S, U> {
    /// Calls `f` on the state of `key`, which the event with this `number` makes if there is none.
    #[inline]
    pub(super) fn update(
        &mut self,
        (key, number): (K, u64),
        f: impl FnOnce(&K, &mut Option<S>, &mut Vec<Outcome<U>>),
    ) {
        let Self { hasher, keys, outcomes, .. } = self;
        let hash = hasher.hash_one(&key);
        match keys.find_entry(hash, |kept| kept.key == key) {
            Ok(mut entry) => {
                let Kept { key, state, .. } = entry.get_mut();
                f(key, state, outcomes);
                if state.is_none() {
                    entry.remove();
                }
            }
            Err(_) => {
                let mut kept = Kept { key, first: number, state: None };
                f(&kept.key, &mut kept.state, outcomes);
                if kept.state.is_some() {
                    keys.insert_unique(hash, kept, |kept| hasher.hash_one(&kept.key));
                }
            }
        }
    }
}

impl<K, T, S, U, Each, Finish> Operator for ByKey<K, T, S, U, Each, Finish>
where
    T: Send + 'static,
    K: Hash + Eq + Send + 'static,
    S: Send + 'static,
    U: Send + 'static,
    Each: Fn(&K, &mut Option<S>, T, &mut KeyResults<'_, U>) -> Result<(), BoxError> + Send + Sync,
    Finish: Fn(K, S, &mut KeyResults<'_, U>) -> Result<(), BoxError> + Send + Sync,
{
    type Event = T;
    type Key = K;
    type Out = U;
    type State = ByKeyState<K, S, U>;

    const OPEN: &'static str = "keys";

    #[inline]
    fn insert(&self, keys: &mut Self::State, event: Keyed<K, T>) -> Result<(), BoxError> {
        let Keyed { time, number, key, event } = event;
        keys.update((key, number), |key, state, outcomes| {
            call(Order::of_event(time, number), outcomes, |out| {
                (self.each)(key, state, event, out)
            });
        });
        Ok(())
    }

    fn fire(&self, state: &mut Self::State, progress: Progress, out: &mut Vec<Outcome<U>>) -> bool {
        let ByKeyState { keys, outcomes, unfinished, .. } = state;
        if !outcomes.is_empty() {
            out.append(outcomes);
            return true;
        }
        if progress.has_ended() && !keys.is_empty() {
            *unfinished = std::mem::take(keys).into_iter().collect();
            unfinished.sort_unstable_by_key(|kept| Reverse(kept.first));
        }
        let Some(Kept { key, first, state: Some(state) }) = unfinished.pop() else { return false };
        call(Order::closing(Timestamp::MAX, first), out, |out| (self.finish)(key, state, out));
        true
    }

    fn open(state: &Self::State) -> usize {
        state.keys.len() + state.unfinished.len()
    }
}
