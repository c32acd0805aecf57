//! A lane of a keyed stage, which calls a function on each message and its key's state.

use std::marker::PhantomData;
use std::sync::Arc;

use concrt_scheduler::{BoxError, Result};

use super::states::{Segments, States};
use crate::block::user_code;
use crate::chunk::TrayWriter;
use crate::stage::{AnyOperator, Emitter, Factory, Operator, StepContext, Style, drive, failed};

/// A lane prefetches a state this many messages before it needs it. Among many keys a state is
/// seldom in the cache, and the tray's atomic addition keeps the processor from waiting for several
/// at once.
const LOOK_AHEAD: usize = 16;

/// Returns the factory of the lanes, which share `states` and `function`. They have the style
/// [`Style::Eager`] if `IS_EAGER`, and otherwise [`Style::Function`].
pub(super) fn keyed_lanes<'env, const IS_EAGER: bool, S, I, O>(
    states: Arc<States<S>>,
    function: impl Fn(&mut Option<S>, I, &mut Emitter<'_, O>) -> Result<(), BoxError>
    + Send
    + Sync
    + 'env,
) -> Factory<'env>
where
    S: Send + 'env,
    I: Send + 'static,
    O: Send + 'static,
{
    let function = Arc::new(function);
    Box::new(move || {
        let (states, function) = (states.clone(), function.clone());
        Box::new(KeyedLane::<IS_EAGER, _, _, _, _> { states, function, types: PhantomData })
    })
}

struct KeyedLane<const IS_EAGER: bool, S, F, I, O> {
    states: Arc<States<S>>,
    function: Arc<F>,
    types: PhantomData<fn(I) -> O>,
}

impl<const IS_EAGER: bool, S, F, I, O> AnyOperator for KeyedLane<IS_EAGER, S, F, I, O>
where
    F: Fn(&mut Option<S>, I, &mut Emitter<'_, O>) -> Result<(), BoxError>,
    I: Send + 'static,
    O: Send + 'static,
{
    fn run_step(&mut self, tray: &mut TrayWriter, step: &mut StepContext) -> Result<()> {
        let mut calls = Calls { lane: self, segments: &self.states.segments(), vacated: 0 };
        let outcome = user_code(|| drive(&mut calls, tray, step));
        // A call that has panicked may have left no state either.
        calls.vacated += usize::from(outcome.is_err());
        step.requests.prune = calls.vacated > 0 && self.states.count_vacated(calls.vacated);
        outcome?
    }
}

/// A lane during one step.
struct Calls<'a, const IS_EAGER: bool, S, F, I, O> {
    lane: &'a KeyedLane<IS_EAGER, S, F, I, O>,
    segments: &'a Segments<S>,
    /// How many calls have left no state.
    vacated: usize,
}

impl<const IS_EAGER: bool, S, F, I, O> Operator for Calls<'_, IS_EAGER, S, F, I, O>
where
    F: Fn(&mut Option<S>, I, &mut Emitter<'_, O>) -> Result<(), BoxError>,
    I: Send + 'static,
    O: Send + 'static,
{
    type In = I;
    type Out = O;
    const STYLE: Style = if IS_EAGER { Style::Eager } else { Style::Function };

    #[inline]
    fn on_message(&mut self, message: I, out: &mut Emitter<'_, O>) -> Result<()> {
        self.segments.prefetch(out.key(LOOK_AHEAD) as usize);
        // SAFETY: the number of the message in hand is in no other lane, and a prune spares it.
        let mut state = unsafe { self.segments.state(out.key(0) as usize) };
        let outcome = (self.lane.function)(&mut state, message, out);
        self.vacated += usize::from(state.is_none());
        outcome.map_err(failed)
    }
}
