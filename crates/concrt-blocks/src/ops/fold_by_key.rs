//! Folds each key's messages into a state, and gives the states at the end of a period or of the input.
//!
//! The first of the stage's two blocks cuts the periods. At the end of one it waits until the lanes
//! have folded all that it gave them, so that nothing is given if one of those calls fails. Then it
//! empties the table, and sends the states through the lanes, which only pass them on.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::vec;

use concrt_scheduler::internal::backports::from_nanos;
use concrt_scheduler::internal::sync::atomic::AtomicU64;
use concrt_scheduler::internal::sync::atomic::Ordering::{AcqRel, Acquire};
use concrt_scheduler::{Context, Result};
use once_cell::race::OnceBox;

use super::map;
use super::table::{Keyed, Table};
use crate::core::Gathers;
use crate::exec::{Emitter, Event, Operator, Style, Until};

/// What the first block gives the lanes.
pub(crate) enum Step<T, S> {
    Fold(T),
    Give(S),
}

/// What both blocks share.
pub(crate) struct Folding<K, S> {
    states: Table<K, S>,
    /// The calls that are waited for, less those that are finished. It wraps below zero during a period.
    balance: AtomicU64,
    /// That of the first block.
    waker: OnceBox<Waker>,
}

impl<K, S> Folding<K, S> {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { states: Table::new(), balance: AtomicU64::new(0), waker: OnceBox::new() })
    }
}

/// Counts a call as finished when it is dropped.
struct Finished<'a, K, S>(&'a Folding<K, S>);

impl<K, S> Drop for Finished<'_, K, S> {
    fn drop(&mut self) {
        if self.0.balance.fetch_sub(1, AcqRel) == 1 {
            self.0.waker.get().into_iter().for_each(Waker::wake_by_ref);
        }
    }
}

/// The operator of one lane. A call that panics counts as finished only if that is skipped.
pub(crate) fn fold<K: Eq, S, T>(
    shared: Arc<Folding<K, S>>,
    skips_panics: bool,
    function: impl Fn(&mut Option<S>, T),
) -> impl Operator<In = Keyed<K, Step<T, S>>, Out = (K, S)> {
    map(move |Keyed { hash, key, value, charge: _until_done }| match value {
        Step::Give(state) => Ok(Some((key, state))),
        Step::Fold(message) => {
            let finished = skips_panics.then(|| Finished(&shared));
            shared.states.update(hash, key, |state| function(state, message));
            drop(finished.unwrap_or_else(|| Finished(&shared)));
            Ok(None)
        }
    })
}

/// The operator of the first block.
pub(crate) struct Periods<K, S, T, F> {
    shared: Arc<Folding<K, S>>,
    keying: F,
    /// When the first period began, and the length of each.
    every: Option<(Instant, Duration)>,
    /// How many messages this period has had.
    count: u64,
    /// The states of the period that has ended. `None` until the lanes are through with it.
    rest: Option<vec::IntoIter<Keyed<K, S>>>,
    message: std::marker::PhantomData<fn(T)>,
}

impl<K, S, T, F: Fn(T) -> Keyed<K, T>> Periods<K, S, T, F> {
    pub(crate) fn new(shared: Arc<Folding<K, S>>, every: Option<Duration>, keying: F) -> Self {
        let every = every.map(|length| (Context::now(), length));
        Self { shared, keying, every, count: 0, rest: None, message: Default::default() }
    }

    fn give(&mut self, out: &mut Emitter<'_, Keyed<K, Step<T, S>>>) -> Result<()> {
        if self.shared.balance.load(Acquire) != 0 {
            out.suspend(Until::Woken);
            return Ok(());
        }
        let rest = self.rest.get_or_insert_with(|| self.shared.states.take_all().into_iter());
        let give = |keyed: Keyed<K, S>| Ok(keyed.map(Step::Give));
        let is_through: Result<bool> = out.emit_from(&mut rest.map(give));
        if is_through? {
            self.rest = None
        } else {
            out.suspend(Until::Room)
        }
        Ok(())
    }
}

impl<K, S, T, F: Fn(T) -> Keyed<K, T>> Operator for Periods<K, S, T, F> {
    type In = T;
    type Out = Keyed<K, Step<T, S>>;

    fn style(&self) -> Style {
        Style::Async
    }

    fn gathers(&self) -> Option<Gathers> {
        Some(Gathers::Totals)
    }

    #[inline]
    fn on_message(&mut self, message: T, out: &mut Emitter<'_, Self::Out>) -> Result<()> {
        let keyed = (self.keying)(message);
        if let Some((start, length)) = self.every.filter(|_| self.count == 0) {
            let now = Context::now();
            let gone = from_nanos((now - start).as_nanos() % length.as_nanos());
            out.set_deadline(now.checked_add(length - gone));
        }
        self.count += 1;
        out.emit(keyed.map(Step::Fold));
        Ok(())
    }

    fn on_event(&mut self, event: Event, out: &mut Emitter<'_, Self::Out>) -> Result<()> {
        if event != Event::Resume {
            out.set_timer(None);
            if self.count == 0 || (event == Event::Close && out.conditions.is_failing) {
                return Ok(());
            }
            self.shared.waker.get_or_init(|| Box::new(out.waker.clone()));
            self.shared.balance.fetch_add(std::mem::take(&mut self.count), AcqRel);
        }
        self.give(out)
    }

    fn held(&self) -> usize {
        self.rest.as_ref().map_or(0, ExactSizeIterator::len)
    }
}
