//! Zero or more results per message, made only as there is room for them.

use std::marker::PhantomData;

use concrt_scheduler::{BoxError, Result};

use crate::exec::{Emitter, Event, Operator, Style, Until, failed};

pub(crate) fn flat_map<I, O, R>(
    function: impl FnMut(I) -> R + Send,
) -> impl Operator<In = I, Out = O>
where
    R: Iterator<Item = Result<O, BoxError>> + Send,
{
    FlatMap { function, rest: None, message: PhantomData }
}

struct FlatMap<I, F, R> {
    function: F,
    /// What the latest message has yet to give.
    rest: Option<R>,
    message: PhantomData<fn(I)>,
}

impl<I, O, F, R: Iterator<Item = Result<O, BoxError>>> FlatMap<I, F, R> {
    /// It owns `results`, so an iterator that fails or panics is never asked again.
    #[inline]
    fn emit(&mut self, mut results: R, out: &mut Emitter<'_, O>) -> Result<()> {
        let is_through = out.conditions.is_unread || out.emit_from(&mut results).map_err(failed)?;
        // Keeping an empty one would hold up the next message, or the end, until there is room.
        if !is_through && results.size_hint().1 != Some(0) {
            out.suspend(Until::Room);
            self.rest = Some(results);
        }
        Ok(())
    }
}

impl<I, O, F, R> Operator for FlatMap<I, F, R>
where
    F: FnMut(I) -> R + Send,
    R: Iterator<Item = Result<O, BoxError>> + Send,
{
    type In = I;
    type Out = O;

    fn style(&self) -> Style {
        Style::Eager
    }

    #[inline]
    fn on_message(&mut self, message: I, out: &mut Emitter<'_, O>) -> Result<()> {
        let results = (self.function)(message);
        self.emit(results, out)
    }

    fn on_event(&mut self, _: Event, out: &mut Emitter<'_, O>) -> Result<()> {
        self.rest.take().map_or(Ok(()), |rest| self.emit(rest, out))
    }
}
