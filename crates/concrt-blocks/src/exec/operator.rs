//! What a block computes.

use std::collections::VecDeque;

use concrt_scheduler::internal::error;
use concrt_scheduler::{BoxError, Error, ErrorKind, Result};

use super::Emitter;
use crate::core::{Gathers, LinkDemand, shed_messages};

/// Turns messages into results. Its methods are called one at a time and under no lock, and may panic.
pub(crate) trait Operator {
    type In;
    type Out;

    fn style(&self) -> Style;

    /// What it keeps until a timer or the end of its input, if anything.
    fn gathers(&self) -> Option<Gathers> {
        None
    }

    /// If it suspends, the next call is [`Event::Resume`].
    fn on_message(&mut self, message: Self::In, out: &mut Emitter<'_, Self::Out>) -> Result<()>;

    /// Takes messages from `run` until it is empty, a call fails, or the run is to end early.
    #[inline]
    fn on_run(
        &mut self,
        run: &mut VecDeque<Self::In>,
        out: &mut Emitter<'_, Self::Out>,
    ) -> Result<()> {
        out.each_of(run, |message, out| self.on_message(message, out))
    }

    fn on_event(&mut self, _: Event, _: &mut Emitter<'_, Self::Out>) -> Result<()> {
        Ok(())
    }

    /// How many results it has yet to give for the messages so far. If the block ends without them,
    /// they count as dropped.
    fn held(&self) -> usize {
        0
    }

    /// Whether [`Event::Demand`] could get anything from it now.
    fn has_ready(&self) -> bool {
        true
    }
}

pub(crate) type BoxOperator<'env, I, O> = Box<dyn Operator<In = I, Out = O> + Send + 'env>;

impl<I, O> Operator for BoxOperator<'_, I, O> {
    type In = I;
    type Out = O;

    fn style(&self) -> Style {
        (**self).style()
    }

    fn gathers(&self) -> Option<Gathers> {
        (**self).gathers()
    }

    fn on_message(&mut self, message: I, out: &mut Emitter<'_, O>) -> Result<()> {
        (**self).on_message(message, out)
    }

    fn on_run(&mut self, run: &mut VecDeque<I>, out: &mut Emitter<'_, O>) -> Result<()> {
        (**self).on_run(run, out)
    }

    fn on_event(&mut self, event: Event, out: &mut Emitter<'_, O>) -> Result<()> {
        (**self).on_event(event, out)
    }

    fn held(&self) -> usize {
        (**self).held()
    }

    fn has_ready(&self) -> bool {
        (**self).has_ready()
    }
}

/// What one call of an operator is for.
pub(crate) enum Input<I> {
    Message(I),
    Event(Event),
}

/// When an operator gives results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// At most one for each message, as the last act of the call.
    Function,
    /// Whenever it has them. If they may be many, it suspends when the room is used up.
    Eager,
    /// Also on [`Event::Demand`]. What it holds uses capacity. It needs a serial block.
    OnDemand(LinkDemand),
    /// As an eager one, and it may also suspend until it is woken.
    Async,
}

impl Style {
    /// That of an operator which gives a result when the next stage could start on it.
    pub(crate) const PULLED: Self = Self::OnDemand(LinkDemand::Start);
    /// That of a throttle. It is not done with a message until it has let that pass.
    pub(crate) const DELAYING: Self = Self::OnDemand(LinkDemand::StartOrStore);

    #[inline]
    pub(crate) fn is_on_demand(self) -> bool {
        matches!(self, Self::OnDemand(_))
    }
}

/// A reason to call an operator other than a message. In lanes there is only the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// What it suspended for has happened.
    Resume,
    /// A taker could start on a result now, and none is waiting.
    Demand,
    Timer,
    /// It is to give what it has [gathered](Operator::gathers), though more messages may come.
    Release,
    /// The last message has been handled.
    Close,
}

/// The error of a user's function. The block adds its name.
#[cold]
pub(crate) fn failed(cause: BoxError) -> Error {
    shed_messages(&*cause);
    error(ErrorKind::Failed, None, cause)
}
