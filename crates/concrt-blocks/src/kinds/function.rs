//! A serial function of one message: transformers, calls and a pipeline's filter.

use std::collections::VecDeque;
use std::marker::PhantomData;

use concrt_scheduler::BoxError;

use crate::Emitter;
use crate::engine::serial::{Hook, Logic, Style};

/// Gives what `function` returns, if anything.
pub(crate) fn function<I, O>(
    function: impl FnMut(I) -> Result<Option<O>, BoxError> + Send,
) -> impl Logic<In = I, Out = O> {
    Function(function, PhantomData)
}

struct Function<I, O, F>(F, PhantomData<fn(I) -> O>);

impl<I, O, F: FnMut(I) -> Result<Option<O>, BoxError> + Send> Logic for Function<I, O, F> {
    type In = I;
    type Out = O;
    const STYLE: Style = Style::Function;

    #[inline]
    fn on_message(&mut self, message: I, out: &mut Emitter<'_, O>) -> Result<(), BoxError> {
        if let Some(result) = (self.0)(message)? {
            out.emit(result);
        }
        Ok(())
    }

    #[inline]
    fn on_run(&mut self, run: &mut VecDeque<I>, out: &mut Emitter<'_, O>) -> Result<(), BoxError> {
        // A message with a weight is always a run of its own.
        let is_lone = run.len() == 1;
        match run.pop_front_if(|_| is_lone) {
            Some(message) => self.on_message(message, out),
            None => out.map_run(run, &mut self.0),
        }
    }
}

/// A call with state, and a last step that runs only after a normal end.
pub(crate) fn sink<I, S: Send>(
    state: S,
    each: impl FnMut(&mut S, I) -> Result<(), BoxError> + Send,
    finish: impl FnOnce(S) -> Result<(), BoxError> + Send,
) -> impl Logic<In = I, Out = ()> {
    Sink { open: Some((state, finish)), each, message: PhantomData }
}

struct Sink<I, S, E, F> {
    open: Option<(S, F)>,
    each: E,
    message: PhantomData<fn(I)>,
}

impl<I, S: Send, E, F> Logic for Sink<I, S, E, F>
where
    E: FnMut(&mut S, I) -> Result<(), BoxError> + Send,
    F: FnOnce(S) -> Result<(), BoxError> + Send,
{
    type In = I;
    type Out = ();
    const STYLE: Style = Style::Function;

    #[inline]
    fn on_message(&mut self, message: I, _: &mut Emitter<'_, ()>) -> Result<(), BoxError> {
        let (state, _) = self.open.as_mut().expect("no message follows the close");
        (self.each)(state, message)
    }

    fn on_hook(&mut self, hook: Hook, out: &mut Emitter<'_, ()>) -> Result<(), BoxError> {
        let finished = self.open.take_if(|_| hook == Hook::Close && !out.failing);
        finished.map_or(Ok(()), |(state, finish)| finish(state))
    }
}
