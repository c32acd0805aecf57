//! A state and a timer for each key, with calls in the order of time.

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;

use concrt_blocks::scheduler::BoxError;

use super::key_table::{Due, KeyTable};
use super::time_queue::TimeQueue;
use crate::outcome::{Failure, Order, Outcome, attempt};
use crate::shards::{Keyed, Operator, Progress};
use crate::timestamp::Timestamp;

/// After the end of the input, a key's timer may fire this often, and once more for each of the
/// key's events.
const LAST_FIRINGS: u64 = 1000;

/// How the functions of [`Timed::process_by_key`](crate::Timed::process_by_key) give results, and
/// set their key's timer.
pub struct KeyContext<'a, U> {
    /// The place of the call's results.
    order: Order,
    time: Timestamp,
    has_input_ended: bool,
    timer: &'a mut Order,
    out: &'a mut Vec<Outcome<U>>,
}

impl<U> KeyContext<'_, U> {
    /// Gives a result.
    #[inline]
    pub fn emit(&mut self, result: U) {
        self.out.push((self.order, Ok(result)));
    }

    /// Returns the time of the event or the timer that this call is for.
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// Sets the key's one timer to `time`, in place of any earlier setting.
    ///
    /// The timer fires before the events of that time. If an event's call sets a time that has
    /// already come, the timer fires right after that call. A timer's call must set a later time
    /// than its own. [`Timestamp::MAX`] fires at the end of the input.
    #[inline]
    pub fn set_timer(&mut self, time: Timestamp) {
        *self.timer = Order::closing(time, self.order.number());
    }

    /// Turns the key's timer off.
    #[inline]
    pub fn cancel_timer(&mut self) {
        *self.timer = Order::NEVER;
    }

    /// Returns the time that the key's timer is set to, if it is on.
    #[inline]
    pub fn timer(&self) -> Option<Timestamp> {
        (*self.timer != Order::NEVER).then_some(self.timer.time)
    }

    /// Whether this call is for a timer after the last event of the whole input. A timer that
    /// repeats must stop then.
    #[inline]
    pub fn has_input_ended(&self) -> bool {
        self.has_input_ended
    }
}

impl<U> fmt::Debug for KeyContext<'_, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyContext").field("time", &self.time).finish_non_exhaustive()
    }
}

pub(crate) struct Process<K, T, S, U, OnEvent, OnTimer> {
    pub(crate) on_event: OnEvent,
    pub(crate) on_timer: OnTimer,
    pub(crate) types: PhantomData<fn(K, T, S) -> U>,
}

pub(crate) struct ProcessState<K, T, S> {
    /// The events that wait for the watermark.
    pub(super) events: TimeQueue<(K, T)>,
    pub(super) keys: KeyTable<K, KeyState<S>>,
}

impl<K, T, S> Default for ProcessState<K, T, S> {
    fn default() -> Self {
        Self { events: TimeQueue::default(), keys: KeyTable::default() }
    }
}

pub(super) struct KeyState<S> {
    pub(super) state: Option<S>,
    pub(super) timer: Order,
    /// How often the timer may still fire after the end of the input.
    pub(super) last_firings: u64,
}

impl<S> Due for KeyState<S> {
    #[inline]
    fn due(&self) -> Order {
        self.timer
    }
}

impl<S> KeyState<S> {
    /// Calls `f` with the state, for `time`. Its results and its failure get the place `order`.
    #[inline]
    fn call<U>(
        &mut self,
        (order, time): (Order, Timestamp),
        has_input_ended: bool,
        out: &mut Vec<Outcome<U>>,
        f: impl FnOnce(&mut Option<S>, &mut KeyContext<'_, U>) -> Result<(), BoxError>,
    ) {
        let mut context = KeyContext { order, time, has_input_ended, timer: &mut self.timer, out };
        if let Err(failure) = attempt(|| f(&mut self.state, &mut context)) {
            out.push((order, Err(failure)));
        }
    }

    /// Fires the timer at the place `order`, and refuses a new setting that would never end.
    fn fire<U>(
        &mut self,
        order: Order,
        progress: Progress,
        out: &mut Vec<Outcome<U>>,
        on_timer: impl FnOnce(&mut Option<S>, &mut KeyContext<'_, U>) -> Result<(), BoxError>,
    ) {
        let time = std::mem::replace(&mut self.timer, Order::NEVER).time;
        let has_input_ended = progress.has_ended() && order.time > progress.greatest;
        self.call((order, time), has_input_ended, out, on_timer);
        self.last_firings -= u64::from(has_input_ended);
        let cause = if self.timer == Order::NEVER {
            return;
        } else if self.timer.time <= time {
            format!(
                "the timer at {time} has set the next to {}, which is no later",
                self.timer.time
            )
        } else if self.last_firings == 0 {
            "a timer goes on setting itself after the end of the input; stop it when \
             `has_input_ended` is true"
                .into()
        } else {
            return;
        };
        self.timer = Order::NEVER;
        out.push((order, Err(Failure::of_error(cause))));
    }
}

impl<K, T, S, U, OnEvent, OnTimer> Operator for Process<K, T, S, U, OnEvent, OnTimer>
where
    T: Send + 'static,
    K: Hash + Eq + Send + 'static,
    S: Send + 'static,
    U: Send + 'static,
    OnEvent:
        Fn(&K, &mut Option<S>, T, &mut KeyContext<'_, U>) -> Result<(), BoxError> + Send + Sync,
    OnTimer: Fn(&K, &mut Option<S>, &mut KeyContext<'_, U>) -> Result<(), BoxError> + Send + Sync,
{
    type Event = T;
    type Key = K;
    type Out = U;
    type State = ProcessState<K, T, S>;

    const OPEN: &'static str = "keys and waiting events";

    #[inline]
    fn insert(&self, state: &mut Self::State, event: Keyed<K, T>) -> Result<(), BoxError> {
        state.events.push(Order::of_event(event.time, event.number), (event.key, event.event));
        Ok(())
    }

    #[inline]
    fn fire(&self, state: &mut Self::State, progress: Progress, out: &mut Vec<Outcome<U>>) -> bool {
        let ProcessState { events, keys } = state;
        let next_event = events.first(progress.watermark);
        let (order, slot) = match keys.pop(progress.watermark, next_event.unwrap_or(Order::NEVER)) {
            Some(timer) => timer,
            None => {
                let Some(order) = next_event else { return false };
                let (key, event) = events.pop(order);
                let new =
                    || KeyState { state: None, timer: Order::NEVER, last_firings: LAST_FIRINGS };
                let slot = keys.slot(key, new);
                let (key, entry) = keys.get(slot);
                entry.last_firings += 1;
                let on_event = |state: &mut _, context: &mut KeyContext<'_, U>| {
                    (self.on_event)(key, state, event, context)
                };
                entry.call((order, order.time), false, out, on_event);
                (order, slot)
            }
        };

        // A timer whose time has come fires in this place, so that no result is out of order.
        let (key, entry) = keys.get(slot);
        while entry.timer != Order::NEVER && entry.timer.time <= order.time {
            entry.fire(order, progress, out, |state, context| (self.on_timer)(key, state, context));
        }
        if entry.state.is_none() && entry.timer == Order::NEVER {
            keys.remove(slot);
        } else {
            keys.schedule(slot);
        }
        true
    }

    fn open(state: &Self::State) -> usize {
        state.events.len() + state.keys.len()
    }
}
