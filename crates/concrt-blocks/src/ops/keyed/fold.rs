//! Folds each key's messages into a state, and emits the states at the end of a period or of the
//! input.
//!
//! The lanes only fold. The keyer gets the stage's events, and only while no message is in a lane
//! or waits for one. So it can give all states itself, and gives none if one of those calls has
//! failed.

use std::hash::Hash;
use std::marker::PhantomData;
use std::time::{Duration, Instant};
use std::vec;

use concrt_scheduler::{Context, Result};

use super::index::Index;
use super::lane::keyed_lanes;
use super::shape;
use super::states::States;
use crate::block::Gathers;
use crate::chunk::TrayWriter;
use crate::stage::{
    AnyOperator, Emitter, Operator, OperatorEvent, Operators, StepContext, Style, Until, drive,
};

pub(crate) fn fold_by_key<'env, K, S, T>(
    every: Option<Duration>,
    key: impl Fn(&T) -> K + Send + 'env,
    fold: impl Fn(&mut Option<S>, T) + Send + Sync + 'env,
) -> Operators<'env>
where
    K: Hash + Eq + Send + 'static,
    S: Send + 'static,
    T: Send + 'static,
{
    let states = States::new();
    let every = every.map(|length| (Context::now(), length));
    let totals =
        TotalsEmitter { index: Index::new(states.clone()), rest: Vec::new().into_iter(), given: 0 };
    let keyer = Periods { totals, key, every, message: PhantomData };

    let lanes = keyed_lanes::<false, _, _, (K, S)>(states, move |state, message, _| {
        fold(state, message);
        Ok(())
    });
    let shape = shape::<T, (K, S)>(Some(Gathers::Totals));
    Operators { keyer: Some(Box::new(keyer)), ..Operators::of_factory(shape, lanes) }
}

/// The keyer of a fold.
struct Periods<K, S, F, T> {
    totals: TotalsEmitter<K, S>,
    key: F,
    /// When the first period began, and the length of each.
    every: Option<(Instant, Duration)>,
    message: PhantomData<fn(T)>,
}

impl<K, S, F: Fn(&T) -> K, T> AnyOperator for Periods<K, S, F, T>
where
    K: Hash + Eq + Send + 'static,
    S: Send + 'static,
    T: Send + 'static,
{
    fn run_step(&mut self, tray: &mut TrayWriter, step: &mut StepContext) -> Result<()> {
        match step.event {
            None => {}
            // The keys keep their order, and all go at the end of the period.
            Some(OperatorEvent::Prune) => return Ok(()),
            Some(_) => return drive(&mut self.totals, tray, step),
        }
        if let Some((start, length)) = self.every.filter(|_| self.totals.index.is_empty()) {
            let now = Context::now();
            let gone = Duration::from_nanos(((now - start).as_nanos() % length.as_nanos()) as u64);
            step.requests.timer = Some(now.checked_add(length - gone));
        }
        self.totals.index.list_keys(&self.key, tray, step)
    }

    fn holdings(&self) -> (usize, bool) {
        (self.totals.rest.len(), true)
    }
}

/// Gives the keys with their states, in the order in which the keys first came.
struct TotalsEmitter<K, S> {
    index: Index<K, S>,
    /// The keys of the period that has ended, by their numbers, and how many of those have gone.
    rest: vec::IntoIter<Option<K>>,
    given: usize,
}

impl<K: Hash + Eq + Send + 'static, S: Send + 'static> Operator for TotalsEmitter<K, S> {
    type In = ();
    type Out = (K, S);

    const STYLE: Style = Style::Eager;

    fn on_message(&mut self, (): (), _: &mut Emitter<'_, (K, S)>) -> Result<()> {
        unreachable!("it gets only events")
    }

    fn on_event(&mut self, event: OperatorEvent, out: &mut Emitter<'_, (K, S)>) -> Result<()> {
        if event != OperatorEvent::Resume {
            out.set_timer(None);
            if out.step().is_failing {
                return Ok(());
            }
            self.rest = self.index.take_keys().into_iter();
            self.given = 0;
        }
        let segments = self.index.states.segments();
        let mut totals = self.rest.by_ref().filter_map(|key| {
            self.given += 1;
            // SAFETY: this is an event other than a prune, so no lane has a message.
            let mut state = unsafe { segments.state(self.given - 1) };
            key.zip(state.take()).map(Ok)
        });
        let has_ended: Result<bool> = out.emit_from(&mut totals);
        if has_ended? || self.rest.len() == 0 {
            self.rest = Vec::new().into_iter();
            self.index.states.resize(0);
        } else {
            out.suspend(Until::Room);
        }
        Ok(())
    }
}
