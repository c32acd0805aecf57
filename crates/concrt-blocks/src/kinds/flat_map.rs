//! Zero or more results per message, made only as there is room for them.

use std::marker::PhantomData;

use concrt_scheduler::BoxError;

use crate::Emitter;
use crate::engine::serial::{Hook, Logic, Style};

pub(crate) fn flat_map<I, O, R>(function: impl FnMut(I) -> R + Send) -> impl Logic<In = I, Out = O>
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
    fn emit(&mut self, mut results: R, out: &mut Emitter<'_, O>) -> Result<(), BoxError> {
        // Keeping an empty one would hold up the next message, or the end, until there is room.
        if !out.unread && !out.emit_from(&mut results)? && results.size_hint().1 != Some(0) {
            out.suspend();
            self.rest = Some(results);
        }
        Ok(())
    }
}

impl<I, O, F, R> Logic for FlatMap<I, F, R>
where
    F: FnMut(I) -> R + Send,
    R: Iterator<Item = Result<O, BoxError>> + Send,
{
    type In = I;
    type Out = O;
    const STYLE: Style = Style::Eager;

    #[inline]
    fn on_message(&mut self, message: I, out: &mut Emitter<'_, O>) -> Result<(), BoxError> {
        let results = (self.function)(message);
        self.emit(results, out)
    }

    fn on_hook(&mut self, _: Hook, out: &mut Emitter<'_, O>) -> Result<(), BoxError> {
        self.rest.take().map_or(Ok(()), |rest| self.emit(rest, out))
    }
}
