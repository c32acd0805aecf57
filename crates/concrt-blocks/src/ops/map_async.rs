//! A future for each message, polled in a slot that is allocated once.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use concrt_scheduler::internal::{TokioContext, poll_as_task};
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
    MapAsync {
        slot: Slot { future: Box::pin(None), tokio },
        function,
        result,
        message: PhantomData,
    }
}

struct MapAsync<I, O, R, U, F> {
    slot: Slot<U>,
    function: F,
    result: fn(R) -> Option<O>,
    message: PhantomData<fn(I)>,
}

struct Slot<U> {
    future: Pin<Box<Option<U>>>,
    tokio: TokioContext,
}

/// The destructor of a future that is given up may need its runtime too.
impl<U> Drop for Slot<U> {
    fn drop(&mut self) {
        if self.future.is_some() {
            self.tokio.in_scope(|| self.future.set(None));
        }
    }
}

impl<I, O, R, U: Future<Output = Result<R, BoxError>>, F: FnMut(I) -> U> MapAsync<I, O, R, U, F> {
    /// Polls the future, which it first makes if there is a message.
    #[inline]
    fn poll(&mut self, message: Option<I>, out: &mut Emitter<'_, O>) -> Result<()> {
        let Slot { future, tokio } = &mut self.slot;
        let poll = tokio.in_scope(|| {
            let polled = poll_as_task(out.waker, || {
                if let Some(message) = message {
                    future.set(Some((self.function)(message)));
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
