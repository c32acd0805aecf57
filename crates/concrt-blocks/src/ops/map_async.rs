//! A future for each message, polled in a slot that is allocated once.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use concrt_scheduler::internal::{InTokio, TokioContext, poll_as_task};
use concrt_scheduler::{BoxError, Result};

use crate::exec::{Emitter, Event, Operator, Style, Until, failed};

/// Awaits what `function` returns, and gives what `result` makes of its output.
pub(crate) fn map_async<I, O, R, U>(
    function: impl FnMut(I) -> U + Send,
    result: fn(R) -> Option<O>,
    tokio: TokioContext,
) -> impl Operator<In = I, Out = O>
where
    U: Future<Output = Result<R, BoxError>> + Send,
{
    MapAsync { code: InTokio::new((Box::pin(None), function), tokio), result, message: PhantomData }
}

struct MapAsync<I, O, R, U, F> {
    /// The slot and the function.
    code: InTokio<(Pin<Box<Option<U>>>, F)>,
    result: fn(R) -> Option<O>,
    message: PhantomData<fn(I)>,
}

impl<I, O, R, U: Future<Output = Result<R, BoxError>>, F: FnMut(I) -> U> MapAsync<I, O, R, U, F> {
    /// Polls the future, which it first makes if there is a message.
    #[inline]
    fn poll(&mut self, message: Option<I>, out: &mut Emitter<'_, O>) -> Result<()> {
        let poll = self.code.with(|(future, function)| {
            let polled = poll_as_task(out.waker, || {
                if let Some(message) = message {
                    future.set(Some(function(message)));
                }
                let future = future.as_mut().as_pin_mut().expect("it was made or is pending");
                future.poll(&mut Context::from_waker(out.waker))
            });
            let poll =
                polled.map_or_else(|panic| Poll::Ready(Err(panic)), |poll| poll.map_err(failed));
            if poll.is_ready() {
                future.set(None);
            }
            poll
        });
        let Poll::Ready(outcome) = poll else {
            out.suspend(Until::Woken);
            return Ok(());
        };
        if let Some(result) = (self.result)(outcome?) {
            out.emit(result);
        }
        Ok(())
    }
}

impl<I, O, R, U, F> Operator for MapAsync<I, O, R, U, F>
where
    U: Future<Output = Result<R, BoxError>> + Send,
    F: FnMut(I) -> U + Send,
{
    type In = I;
    type Out = O;

    fn style(&self) -> Style {
        Style::Async
    }

    fn on_message(&mut self, message: I, out: &mut Emitter<'_, O>) -> Result<()> {
        self.poll(Some(message), out)
    }

    fn on_event(&mut self, _: Event, out: &mut Emitter<'_, O>) -> Result<()> {
        self.poll(None, out)
    }
}
