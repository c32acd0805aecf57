//! A function of one message: transformers, calls, and a pipeline's maps and filters.

use std::marker::PhantomData;

use concrt_scheduler::{BoxError, Result};

use crate::stage::{Emitter, Operator, Style, failed};

/// Gives what `function` returns, if anything.
pub(crate) fn map<I: Send + 'static, O: Send + 'static>(
    function: impl FnMut(I) -> Result<Option<O>, BoxError>,
) -> impl Operator<In = I, Out = O> {
    Map(function, PhantomData)
}

struct Map<I, O, F>(F, PhantomData<fn(I) -> O>);

impl<I: Send + 'static, O: Send + 'static, F: FnMut(I) -> Result<Option<O>, BoxError>> Operator
    for Map<I, O, F>
{
    type In = I;
    type Out = O;

    const STYLE: Style = Style::Function;

    #[inline]
    fn on_message(&mut self, message: I, out: &mut Emitter<'_, O>) -> Result<()> {
        // With `map_err` the result would share its bytes with an `Error`, and be copied piecemeal.
        match (self.0)(message) {
            Ok(Some(result)) => out.emit_last(result),
            Ok(None) => {}
            Err(cause) => return Err(failed(cause)),
        }
        Ok(())
    }
}
