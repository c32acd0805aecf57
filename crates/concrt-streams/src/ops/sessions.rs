//! Session windows. The sessions of one key never overlap, so they end in the order of their
//! starts.

use std::collections::BTreeMap;

use concrt_blocks::scheduler::BoxError;

use super::key_table::{Due, KeyTable};
use super::window::{Fold, Windowed};
use crate::outcome::{Order, Outcome};
use crate::shards::{Keyed, Operator, Progress};
use crate::timestamp::{Span, Timestamp};

pub(crate) struct Sessions<F>(pub(crate) Span, pub(crate) F);

pub(crate) struct SessionsState<K, S> {
    pub(super) keys: KeyTable<K, KeySessions<S>>,
    /// How many sessions are not their key's latest.
    pub(super) earlier: usize,
}

impl<K, S> Default for SessionsState<K, S> {
    fn default() -> Self {
        Self { keys: KeyTable::default(), earlier: 0 }
    }
}

pub(super) struct Session<S> {
    pub(super) start: Timestamp,
    pub(super) end: Timestamp,
    /// The number of the session's first event to arrive.
    pub(super) first: u64,
    pub(super) value: S,
}

/// One key's open sessions.
pub(super) struct KeySessions<S> {
    pub(super) latest: Session<S>,
    /// The other sessions, by their starts.
    pub(super) earlier: BTreeMap<Timestamp, Session<S>>,
}

impl<S> Due for KeySessions<S> {
    #[inline]
    fn due(&self) -> Order {
        let first = self.earlier.first_key_value().map_or(&self.latest, |(_, first)| first);
        Order::closing(first.end, first.first)
    }
}

impl<S> KeySessions<S> {
    /// Makes one session cover the event whose own session would be `start..end`, where `start` is
    /// not in the latest session. Returns that session's start. If the event bridges two sessions,
    /// the later one's value is returned too, and is still to be merged.
    fn cover(
        &mut self,
        (start, end): (Timestamp, Timestamp),
        new: impl FnOnce() -> Session<S>,
    ) -> (Timestamp, Option<S>) {
        let Self { latest, earlier } = self;
        if start >= latest.end {
            let previous = std::mem::replace(latest, new());
            earlier.insert(previous.start, previous);
            return (start, None);
        }
        let before = earlier.range(..=start).next_back().filter(|(_, before)| before.end > start);
        let before = before.map(|(&start, _)| start);
        let after = earlier.range(start.plus(Span::INSTANT)..).next();
        let after = after.map_or(latest.start, |(&start, _)| start);
        if after >= end {
            let session = earlier.entry(before.unwrap_or(start)).or_insert_with(new);
            session.end = session.end.max(end);
            return (session.start, None);
        }

        let mut moved = earlier.remove(&after);
        let session = moved.as_mut().unwrap_or(latest);
        session.start = before.unwrap_or(start);
        let later = earlier.remove(&session.start).map(|before| {
            session.first = session.first.min(before.first);
            std::mem::replace(&mut session.value, before.value)
        });
        let start = session.start;
        earlier.extend(moved.map(|moved| (start, moved)));
        (start, later)
    }
}

impl<F: Fold> Sessions<F> {
    /// Adds an event that is not in the latest session of its key, which has this `slot`.
    #[inline(never)]
    fn insert_elsewhere(
        &self,
        state: &mut SessionsState<F::Key, F::Value>,
        slot: usize,
        (time, number): (Timestamp, u64),
        event: F::Event,
    ) {
        let (_, sessions) = state.keys.get(slot);
        let count = sessions.earlier.len();
        let (start, later) =
            sessions.cover((time, time.plus(self.0)), || self.new_session(time, number));
        state.earlier = state.earlier + sessions.earlier.len() - count;
        // The table is whole before the user's functions are called, since those may panic.
        state.keys.schedule(slot);
        let (_, KeySessions { latest, earlier }) = state.keys.get(slot);
        let value = &mut earlier.get_mut(&start).unwrap_or(latest).value;
        if let Some(later) = later {
            self.1.merge(value, later);
        }
        self.1.fold(value, event);
    }

    fn new_session(&self, time: Timestamp, number: u64) -> Session<F::Value> {
        Session { start: time, end: time.plus(self.0), first: number, value: self.1.init() }
    }
}

impl<F: Fold> Operator for Sessions<F> {
    type Event = F::Event;
    type Key = F::Key;
    type Out = Windowed<F::Key, F::Value>;
    type State = SessionsState<F::Key, F::Value>;

    const OPEN: &'static str = "open windows";

    #[inline]
    fn insert(
        &self,
        state: &mut Self::State,
        Keyed { time, number, key, event }: Keyed<F::Key, F::Event>,
    ) -> Result<(), BoxError> {
        let new =
            || KeySessions { latest: self.new_session(time, number), earlier: BTreeMap::new() };
        let slot = state.keys.slot(key, new);
        let (_, KeySessions { latest, .. }) = state.keys.get(slot);
        if (latest.start..latest.end).contains(&time) {
            latest.end = latest.end.max(time.plus(self.0));
            self.1.fold(&mut latest.value, event);
        } else {
            self.insert_elsewhere(state, slot, (time, number), event);
        }
        Ok(())
    }

    #[inline]
    fn fire(
        &self,
        state: &mut Self::State,
        progress: Progress,
        out: &mut Vec<Outcome<Self::Out>>,
    ) -> bool {
        let Some((order, slot)) = state.keys.pop(progress.watermark, Order::NEVER) else {
            return false;
        };
        let (key, sessions) = state.keys.get(slot);
        let (key, Session { start, end, value, .. }) = match sessions.earlier.pop_first() {
            Some((_, session)) => {
                let key = key.clone();
                state.earlier -= 1;
                state.keys.schedule(slot);
                (key, session)
            }
            None => {
                let (key, sessions) = state.keys.remove(slot);
                (key, sessions.latest)
            }
        };
        out.push((order, Ok(Windowed { key, start, end, value })));
        true
    }

    fn open(state: &Self::State) -> usize {
        state.keys.len() + state.earlier
    }
}
