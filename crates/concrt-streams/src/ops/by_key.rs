//! A state for each key of events that have no times.

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;

use concrt_blocks::scheduler::BoxError;

use super::key_table::{Due, KeyTable};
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
    pub(super) keys: KeyTable<K, Kept<S>>,
    /// The outcomes of the round's events so far.
    outcomes: Vec<Outcome<U>>,
}

impl<K, S, U> Default for ByKeyState<K, S, U> {
    fn default() -> Self {
        Self { keys: KeyTable::default(), outcomes: Vec::new() }
    }
}

pub(super) struct Kept<S> {
    /// The number of the event that has made the state.
    pub(super) first: u64,
    /// `None` only during a call.
    pub(super) state: Option<S>,
}

impl<S> Due for Kept<S> {
    fn due(&self) -> Order {
        Order::closing(Timestamp::MAX, self.first)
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
    fn insert(
        &self,
        ByKeyState { keys, outcomes }: &mut Self::State,
        Keyed { time, number, key, event }: Keyed<K, T>,
    ) -> Result<(), BoxError> {
        let slot = keys.slot(key, || Kept { first: number, state: None });
        let (key, Kept { state, .. }) = keys.get(slot);
        call(Order::of_event(time, number), outcomes, |out| (self.each)(key, state, event, out));
        if state.is_none() {
            keys.remove(slot);
        }
        Ok(())
    }

    fn fire(&self, state: &mut Self::State, progress: Progress, out: &mut Vec<Outcome<U>>) -> bool {
        if !state.outcomes.is_empty() {
            out.append(&mut state.outcomes);
            return true;
        }
        let Some((order, slot)) = state.keys.pop(progress.watermark, Order::NEVER) else {
            return false;
        };
        if let (key, Kept { state: Some(state), .. }) = state.keys.remove(slot) {
            call(order, out, |out| (self.finish)(key, state, out));
        }
        true
    }

    fn open(state: &Self::State) -> usize {
        state.keys.len()
    }
}
