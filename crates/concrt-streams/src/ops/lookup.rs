//! Gives each event of one side with the latest value that the other side had for its key.

use std::hash::Hash;
use std::marker::PhantomData;

use concrt_blocks::scheduler::BoxError;
use concrt_blocks::{OneOf, discard};
use foldhash::HashMap;

use super::time_queue::TimeQueue;
use crate::outcome::{Order, Outcome, attempt};
use crate::shards::{Keyed, Operator, Progress};
use crate::timestamp::{Span, Timestamp};

pub(crate) struct Lookup<K, T, V>(pub(crate) PhantomData<fn(K, T, V)>);

pub(crate) struct LookupState<K, T, V> {
    /// The events and values that wait for the watermark.
    pub(super) waiting: TimeQueue<(K, OneOf<T, V>)>,
    pub(super) values: HashMap<K, V>,
}

impl<K, T, V> Default for LookupState<K, T, V> {
    fn default() -> Self {
        Self { waiting: TimeQueue::default(), values: HashMap::default() }
    }
}

impl<K, T, V> LookupState<K, T, V> {
    #[inline]
    pub(super) fn add(&mut self, key: K, time: Timestamp, number: u64, event: OneOf<T, V>) {
        let order = match event {
            // An event waits until its instant is over, since a value of that time may still come.
            OneOf::A(_) => Order::closing(time.plus(Span::INSTANT), number),
            OneOf::B(_) => Order::of_event(time, number),
        };
        self.waiting.push(order, (key, event));
    }
}

impl<K, T, V> Operator for Lookup<K, T, V>
where
    K: Hash + Eq + Send + 'static,
    T: Send + 'static,
    V: Clone + Send + 'static,
{
    type Event = OneOf<T, V>;
    type Key = K;
    type Out = (T, Option<V>);
    type State = LookupState<K, T, V>;

    const OPEN: &'static str = "keys and waiting events";

    #[inline]
    fn insert(
        &self,
        state: &mut Self::State,
        Keyed { time, number, key, event }: Keyed<K, OneOf<T, V>>,
    ) -> Result<(), BoxError> {
        state.add(key, time, number, event);
        Ok(())
    }

    #[inline]
    fn fire(
        &self,
        state: &mut Self::State,
        progress: Progress,
        out: &mut Vec<Outcome<Self::Out>>,
    ) -> bool {
        let Some(order) = state.waiting.first(progress.watermark) else { return false };
        let (key, event) = state.waiting.pop(order);
        match event {
            OneOf::A(event) => {
                out.push((order, attempt(|| Ok((event, state.values.get(&key).cloned())))));
            }
            OneOf::B(value) => discard(state.values.insert(key, value)),
        }
        true
    }

    fn open(state: &Self::State) -> usize {
        state.waiting.len() + state.values.len()
    }
}
