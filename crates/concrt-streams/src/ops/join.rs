//! Pairs the events of two sides that have one key and are close in time.
//!
//! The events are first put in the order of time. Each is then paired with all that the other side
//! *holds* for its key, and is held itself for as long as a partner can come. Held events expire in
//! the order in which they were added, so each side keeps them in a plain queue.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;

use concrt_blocks::scheduler::BoxError;
use concrt_blocks::{OneOf, discard};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::time_queue::TimeQueue;
use crate::outcome::{Order, Outcome, attempt};
use crate::shards::{Keyed, Operator, Progress};
use crate::timestamp::{Span, Timestamp};

/// A result of [`Timed::join`](crate::Timed::join).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "checkpoint", derive(serde::Serialize, serde::Deserialize))]
pub enum Joined<L, R> {
    /// Two events that have one key and are close enough in time.
    Both(L, R),
    /// An event of the first side that has found no partner.
    Left(L),
    /// An event of the second side that has found no partner.
    Right(R),
}

pub(crate) struct Join<K, L, R> {
    pub(crate) within: Span,
    pub(crate) types: PhantomData<fn(K, L, R)>,
}

pub(crate) struct JoinState<K, L, R> {
    /// The events that wait for the watermark.
    pub(super) events: TimeQueue<(K, OneOf<L, R>)>,
    pub(super) hasher: RandomState,
    pub(super) left: HeldEvents<K, L>,
    pub(super) right: HeldEvents<K, R>,
}

impl<K, L, R> Default for JoinState<K, L, R> {
    fn default() -> Self {
        Self {
            events: TimeQueue::default(),
            hasher: RandomState::default(),
            left: HeldEvents::new(),
            right: HeldEvents::new(),
        }
    }
}

/// One side's held events. An event's *position* counts all events that the side has ever held.
pub(super) struct HeldEvents<K, T> {
    pub(super) queue: VecDeque<Held<K, T>>,
    /// The position of the first event in `queue`.
    expired: u64,
    /// The positions of the first and the last event of each key.
    chains: HashTable<[u64; 2]>,
}

pub(super) struct Held<K, T> {
    pub(super) order: Order,
    pub(super) hash: u64,
    pub(super) key: K,
    pub(super) event: T,
    pub(super) has_partner: bool,
    /// The position of the key's next event.
    pub(super) next: Option<u64>,
}

impl<K: Eq, T> HeldEvents<K, T> {
    /// Calls `pair` with each held event that has the key of `new`, and with the new event.
    #[inline]
    fn pair_with<U>(&mut self, new: &mut Held<K, U>, mut pair: impl FnMut(&T, &U)) {
        let Self { queue, expired, chains } = self;
        let chain =
            chains.find(new.hash, |&[first, _]| queue[(first - *expired) as usize].key == new.key);
        let mut next = chain.map(|&[first, _]| first);
        while let Some(position) = next {
            let held = &mut queue[(position - *expired) as usize];
            held.has_partner = true;
            new.has_partner = true;
            pair(&held.event, &new.event);
            next = held.next;
        }
    }

    #[inline]
    pub(super) fn push(&mut self, new: Held<K, T>) {
        let Self { queue, expired, chains } = self;
        let index = |position: u64| (position - *expired) as usize;
        let position = *expired + queue.len() as u64;
        let has_key = |&[first, _]: &[u64; 2]| queue[index(first)].key == new.key;
        let chain = chains.entry(new.hash, has_key, |&[first, _]| queue[index(first)].hash);
        let [_, last] = chain.or_insert([position; 2]).into_mut();
        if *last < position {
            queue[index(*last)].next = Some(position);
            *last = position;
        }
        queue.push_back(new);
    }

    /// Removes the oldest event, and returns it if it has had no partner.
    #[inline]
    fn expire(&mut self) -> Option<T> {
        let Held { hash, event, has_partner, next, .. } = self.queue.pop_front()?;
        let chain = self.chains.find_entry(hash, |&[first, _]| first == self.expired);
        let chain = chain.expect("the oldest event is the first of its key");
        match next {
            Some(next) => chain.into_mut()[0] = next,
            None => _ = chain.remove(),
        }
        self.expired += 1;
        if has_partner {
            discard(event);
            return None;
        }
        Some(event)
    }
}

impl<K, T> HeldEvents<K, T> {
    fn new() -> Self {
        Self { queue: VecDeque::new(), expired: 0, chains: HashTable::new() }
    }

    #[inline]
    fn oldest(&self) -> Order {
        self.queue.front().map_or(Order::NEVER, |held| held.order)
    }
}

impl<K, T> Held<K, T> {
    #[inline]
    pub(super) fn new(order: Order, hash: u64, key: K, event: T) -> Self {
        Self { order, hash, key, event, has_partner: false, next: None }
    }
}

impl<K, L, R> Join<K, L, R> {
    /// Returns the place at which an event of this `time` expires. Events that expire at one time
    /// share that place, and so keep the order in which they are given.
    #[inline]
    fn expiry(&self, time: Timestamp) -> Order {
        Order::closing(time.plus(self.within).plus(Span::INSTANT), 0)
    }
}

impl<K, L, R> Operator for Join<K, L, R>
where
    K: Hash + Eq + Send + 'static,
    L: Clone + Send + 'static,
    R: Clone + Send + 'static,
{
    type Event = OneOf<L, R>;
    type Key = K;
    type Out = Joined<L, R>;
    type State = JoinState<K, L, R>;

    const OPEN: &'static str = "waiting events";

    #[inline]
    fn insert(
        &self,
        state: &mut Self::State,
        event: Keyed<K, OneOf<L, R>>,
    ) -> Result<(), BoxError> {
        state.events.push(Order::of_event(event.time, event.number), (event.key, event.event));
        Ok(())
    }

    #[inline]
    fn fire(
        &self,
        state: &mut Self::State,
        progress: Progress,
        out: &mut Vec<Outcome<Self::Out>>,
    ) -> bool {
        let JoinState { events, hasher, left, right } = state;
        let next_event = events.first(progress.watermark);
        let limit = next_event.unwrap_or(Order::last_at(progress.watermark));
        let oldest = left.oldest().min(right.oldest());
        let expiry = self.expiry(oldest.time);
        if oldest != Order::NEVER && expiry <= limit {
            let unmatched = if oldest == left.oldest() {
                left.expire().map(Joined::Left)
            } else {
                right.expire().map(Joined::Right)
            };
            out.extend(unmatched.map(|unmatched| (expiry, Ok(unmatched))));
            return true;
        }

        let Some(order) = next_event else { return false };
        let (key, event) = events.pop(order);
        let hash = hasher.hash_one(&key);
        let mut pair = |left: &L, right: &R| {
            out.push((order, attempt(|| Ok(Joined::Both(left.clone(), right.clone())))));
        };
        match event {
            OneOf::A(event) => {
                let mut new = Held::new(order, hash, key, event);
                right.pair_with(&mut new, |held, new| pair(new, held));
                left.push(new);
            }
            OneOf::B(event) => {
                let mut new = Held::new(order, hash, key, event);
                left.pair_with(&mut new, pair);
                right.push(new);
            }
        }
        true
    }

    fn open(state: &Self::State) -> usize {
        state.events.len() + state.left.queue.len() + state.right.queue.len()
    }
}
