//! The form that each operator's state has in a checkpoint. **This is a stored format**, which
//! docs/checkpoints.md describes.
//!
//! A state is stored as *entries*, each of which belongs to one key. So a job can resume with
//! another width, and the tables that hold the entries in memory can change freely.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use concrt_blocks::OneOf;
use concrt_blocks::scheduler::BoxError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::by_key::{ByKeyState, Kept};
use super::join::{Held, HeldEvents, JoinState};
use super::key_table::{Entry, KeyTable};
use super::lookup::LookupState;
use super::panes::{Folded, Panes};
use super::process::{KeyState, ProcessState};
use super::sessions::{KeySessions, Session, SessionsState};
use super::sliding::{PaneQueue, SlidingState};
use super::time_queue::TimeQueue;
use crate::encoding::{Data, Encoder};
use crate::outcome::Order;
use crate::timestamp::{Span, Timestamp};

/// The state of one shard.
pub(crate) trait Stored: Default + Send + 'static {
    type Key: Hash;
    type Entry: DeserializeOwned;

    /// Writes all entries. Nothing is due at the watermark.
    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError>;

    fn key(entry: &Self::Entry) -> &Self::Key;

    /// Adds an entry. Those of one key come in the order in which they were written.
    fn restore(&mut self, entry: Self::Entry) -> Result<(), BoxError>;
}

fn keys_of<K, V>(table: &KeyTable<K, V>) -> impl Iterator<Item = (&K, &V)> {
    table.entries.iter().map(|(_, Entry { key, value, .. })| (key, value))
}

/// A key's state in a pane or a session: the key, the start, the end, the number of the first event
/// and the value.
type Window<K, S> = (K, Timestamp, Timestamp, u64, S);

fn windows_of<K, S>(panes: &Panes<K, S>) -> impl Iterator<Item = Window<&K, &S>> {
    panes.earlier.values().chain(&panes.latest).flat_map(|pane| {
        let Range { start, end } = pane.times;
        pane.keys.iter().map(move |(key, Folded { first, value })| (key, start, end, *first, value))
    })
}

impl<K: Data + Hash + Eq, S: Data> Stored for Panes<K, S> {
    type Key = K;
    type Entry = Window<K, S>;

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        windows_of(self).try_for_each(|window| out.put(&window))
    }

    fn key((key, ..): &Self::Entry) -> &K {
        key
    }

    fn restore(&mut self, (key, start, end, first, value): Self::Entry) -> Result<(), BoxError> {
        self.update((start, || Some(start..end)), (key, || Folded { first, value }), |_| ())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SlidingEntry<K, S> {
    Open(Window<K, S>),
    /// The key, the next window's start and end, and the fields of the key's [`PaneQueue`].
    Closed(K, Timestamp, Timestamp, Vec<(Timestamp, u64, S)>, usize, usize, Option<(u64, S)>),
}

impl<K: Data + Hash + Eq, S: Data> Stored for SlidingState<K, S> {
    type Key = K;
    type Entry = SlidingEntry<K, S>;

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        windows_of(&self.open).try_for_each(|window| out.put(&SlidingEntry::Open(window)))?;
        let Some(Range { start, end }) = self.next else { return Ok(()) };
        self.closed.iter().try_for_each(|(key, PaneQueue { panes, old, counted, new_total })| {
            let panes = panes.iter().map(|(start, pane)| (*start, pane.first, &pane.value));
            let total = new_total.as_ref().map(|total| (total.first, &total.value));
            out.put(&SlidingEntry::Closed(key, start, end, panes.collect(), *old, *counted, total))
        })
    }

    fn key((SlidingEntry::Open((key, ..)) | SlidingEntry::Closed(key, ..)): &Self::Entry) -> &K {
        key
    }

    fn restore(&mut self, entry: Self::Entry) -> Result<(), BoxError> {
        match entry {
            SlidingEntry::Open(window) => self.open.restore(window)?,
            SlidingEntry::Closed(key, start, end, panes, old, counted, total) => {
                let pane = |(start, first, value)| (start, Folded { first, value });
                let panes = panes.into_iter().map(pane).collect();
                let new_total = total.map(|(first, value)| Folded { first, value });
                self.closed.insert(key, PaneQueue { panes, old, counted, new_total });
                self.next = Some(start..end);
            }
        }
        Ok(())
    }
}

impl<K: Data + Hash + Eq, S: Data> Stored for SessionsState<K, S> {
    type Key = K;
    type Entry = Window<K, S>;

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        for (key, KeySessions { latest, earlier }) in keys_of(&self.keys) {
            for Session { start, end, first, value } in earlier.values().chain([latest]) {
                out.put(&(key, start, end, first, value))?;
            }
        }
        Ok(())
    }

    fn key((key, ..): &Self::Entry) -> &K {
        key
    }

    fn restore(&mut self, (key, start, end, first, value): Self::Entry) -> Result<(), BoxError> {
        let mut session = Some(Session { start, end, first, value });
        let slot = self.keys.slot(key, || KeySessions {
            latest: session.take().expect("this is called once"),
            earlier: BTreeMap::new(),
        });
        if let Some(later) = session {
            let (_, KeySessions { latest, earlier }) = self.keys.get(slot);
            earlier.insert(latest.start, std::mem::replace(latest, later));
            self.earlier += 1;
        }
        Ok(())
    }
}

impl<T: Data> Stored for TimeQueue<T> {
    type Key = ();
    /// The time, the number and the event.
    type Entry = (Timestamp, u64, T);

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        self.iter().try_for_each(|(order, event)| out.put(&(order.time, order.number(), event)))
    }

    fn key(_: &Self::Entry) -> &() {
        &()
    }

    fn restore(&mut self, (time, number, event): Self::Entry) -> Result<(), BoxError> {
        self.push(Order::of_event(time, number), event);
        Ok(())
    }
}

/// An event that waits for the watermark: the key, the time, the number and the event.
type Waiting<K, T> = (K, Timestamp, u64, T);

fn waiting<'a, K, T>(key: &'a K, order: Order, event: &'a T) -> Waiting<&'a K, &'a T> {
    (key, order.time, order.number(), event)
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ProcessEntry<K, T, S> {
    Event(Waiting<K, T>),
    /// The key, its state, its timer's time and number, and how often that may fire after the end.
    /// The state is in a tuple, since MessagePack writes `Some(())` as it does `None`.
    Key(K, Option<(S,)>, Option<(Timestamp, u64)>, u64),
}

impl<K: Data + Hash + Eq, T: Data, S: Data> Stored for ProcessState<K, T, S> {
    type Key = K;
    type Entry = ProcessEntry<K, T, S>;

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        for (order, (key, event)) in self.events.iter() {
            out.put(&ProcessEntry::<_, _, S>::Event(waiting(key, order, event)))?;
        }
        keys_of(&self.keys).try_for_each(|(key, KeyState { state, timer, last_firings })| {
            let state = state.as_ref().map(|state| (state,));
            let timer = (*timer != Order::NEVER).then(|| (timer.time, timer.number()));
            out.put(&ProcessEntry::<_, T, _>::Key(key, state, timer, *last_firings))
        })
    }

    fn key((ProcessEntry::Event((key, ..)) | ProcessEntry::Key(key, ..)): &Self::Entry) -> &K {
        key
    }

    fn restore(&mut self, entry: Self::Entry) -> Result<(), BoxError> {
        match entry {
            ProcessEntry::Event((key, time, number, event)) => {
                self.events.push(Order::of_event(time, number), (key, event));
            }
            ProcessEntry::Key(key, state, timer, last_firings) => {
                let state = state.map(|(state,)| state);
                let timer = timer.map_or(Order::NEVER, |(time, tie)| Order::closing(time, tie));
                self.keys.slot(key, || KeyState { state, timer, last_firings });
            }
        }
        Ok(())
    }
}

/// A held event comes with whether it has had a partner.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum JoinEntry<K, L, R> {
    Left(Waiting<K, L>),
    Right(Waiting<K, R>),
    HeldLeft(Waiting<K, L>, bool),
    HeldRight(Waiting<K, R>, bool),
}

fn held_of<K, T>(side: &HeldEvents<K, T>) -> impl Iterator<Item = (Waiting<&K, &T>, bool)> {
    side.queue.iter().map(|held| (waiting(&held.key, held.order, &held.event), held.has_partner))
}

fn held<K: Hash, T>(
    hasher: &impl BuildHasher,
    (key, time, number, event): Waiting<K, T>,
    has_partner: bool,
) -> Held<K, T> {
    let hash = hasher.hash_one(&key);
    Held { has_partner, ..Held::new(Order::of_event(time, number), hash, key, event) }
}

impl<K: Data + Hash + Eq, L: Data, R: Data> Stored for JoinState<K, L, R> {
    type Key = K;
    type Entry = JoinEntry<K, L, R>;

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        let waiting = self.events.iter().map(|(order, (key, event))| match event {
            OneOf::A(event) => JoinEntry::Left(waiting(key, order, event)),
            OneOf::B(event) => JoinEntry::Right(waiting(key, order, event)),
            _ => unreachable!("there are two sides"),
        });
        let left = held_of(&self.left).map(|(event, paired)| JoinEntry::HeldLeft(event, paired));
        let right = held_of(&self.right).map(|(event, paired)| JoinEntry::HeldRight(event, paired));
        waiting.chain(left).chain(right).try_for_each(|entry| out.put(&entry))
    }

    fn key(entry: &Self::Entry) -> &K {
        match entry {
            JoinEntry::Left((key, ..)) | JoinEntry::HeldLeft((key, ..), _) => key,
            JoinEntry::Right((key, ..)) | JoinEntry::HeldRight((key, ..), _) => key,
        }
    }

    fn restore(&mut self, entry: Self::Entry) -> Result<(), BoxError> {
        let Self { events, hasher, left, right } = self;
        match entry {
            JoinEntry::Left((key, time, number, event)) => {
                events.push(Order::of_event(time, number), (key, OneOf::A(event)));
            }
            JoinEntry::Right((key, time, number, event)) => {
                events.push(Order::of_event(time, number), (key, OneOf::B(event)));
            }
            JoinEntry::HeldLeft(event, paired) => left.push(held(hasher, event, paired)),
            JoinEntry::HeldRight(event, paired) => right.push(held(hasher, event, paired)),
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LookupEntry<K, T, V> {
    Event(Waiting<K, T>),
    Value(Waiting<K, V>),
    Latest(K, V),
}

impl<K: Data + Hash + Eq, T: Data, V: Data> Stored for LookupState<K, T, V> {
    type Key = K;
    type Entry = LookupEntry<K, T, V>;

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        let waiting = self.waiting.iter().map(|(order, (key, event))| match event {
            // An event's place is just after its instant.
            OneOf::A(event) => {
                LookupEntry::Event((key, order.time.minus(Span::INSTANT), order.number(), event))
            }
            OneOf::B(value) => LookupEntry::Value(waiting(key, order, value)),
            _ => unreachable!("there are two sides"),
        });
        let latest = self.values.iter().map(|(key, value)| LookupEntry::Latest(key, value));
        waiting.chain(latest).try_for_each(|entry| out.put(&entry))
    }

    fn key(entry: &Self::Entry) -> &K {
        match entry {
            LookupEntry::Event((key, ..)) | LookupEntry::Value((key, ..)) => key,
            LookupEntry::Latest(key, _) => key,
        }
    }

    fn restore(&mut self, entry: Self::Entry) -> Result<(), BoxError> {
        match entry {
            LookupEntry::Event((key, time, number, event)) => {
                self.add(key, time, number, OneOf::A(event));
            }
            LookupEntry::Value((key, time, number, value)) => {
                self.add(key, time, number, OneOf::B(value));
            }
            LookupEntry::Latest(key, value) => _ = self.values.insert(key, value),
        }
        Ok(())
    }
}

impl<K: Data + Hash + Eq, S: Data, U: Send + 'static> Stored for ByKeyState<K, S, U> {
    type Key = K;
    /// The key, the number of the event that has made the state, and the state.
    type Entry = (K, u64, S);

    fn save(&self, out: &mut Encoder<'_>) -> Result<(), BoxError> {
        self.keys.iter().try_for_each(|Kept { key, first, state }| {
            state.as_ref().map_or(Ok(()), |state| out.put(&(key, first, state)))
        })
    }

    fn key((key, ..): &Self::Entry) -> &K {
        key
    }

    fn restore(&mut self, (key, first, state): Self::Entry) -> Result<(), BoxError> {
        self.update((key, first), |_, empty, _| *empty = Some(state));
        Ok(())
    }
}
