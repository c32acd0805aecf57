//! The items of a `Stream`, behind the feature `futures`.

use std::pin::Pin;
use std::task::{Context, Poll};

use concrt_scheduler::internal::{Listener, TokioContext, poll_as_task};
use concrt_scheduler::{BoxError, Result};
use futures_core::Stream;

use super::Cutoff;
use crate::exec::{Emitter, Event, Operator, Style, Until, failed};

/// Gives all of the stream for its one message.
pub(crate) struct Streamed<S> {
    /// It is dropped as soon as no more of it is wanted, though its items may be in flight for long.
    stream: Pin<Box<Option<S>>>,
    tokio: TokioContext,
    cutoff: Cutoff,
    /// They wake it while the stream is quiet.
    stops: Vec<Listener<concrt_scheduler::Event>>,
}

impl<T, E: Into<BoxError>, S: Stream<Item = Result<T, E>>> Streamed<S> {
    pub(crate) fn new(stream: S, cutoff: Cutoff, tokio: TokioContext) -> Self {
        let stops = cutoff.stops.iter().cloned().map(Listener::new).collect();
        Self { stream: Box::pin(Some(stream)), tokio, cutoff, stops }
    }

    fn pull(&mut self, out: &mut Emitter<'_, T>) -> Result<()> {
        let (mut cx, mut is_pending) = (Context::from_waker(out.waker), false);
        let mut items = std::iter::from_fn(|| {
            if self.cutoff.is_reached() {
                return None;
            }
            let Poll::Ready(item) = self.stream.as_mut().as_pin_mut()?.poll_next(&mut cx) else {
                is_pending =
                    self.stops.iter_mut().all(|stop| stop.poll_set(cx.waker()).is_pending());
                return None;
            };
            item.inspect(|item| self.cutoff.count(item))
        });
        let is_through =
            self.tokio.in_scope(|| poll_as_task(out.waker, || out.emit_from(&mut items)))?;
        match is_through {
            Ok(true) if is_pending => out.suspend(Until::Woken),
            Ok(true) => self.drop_stream(),
            _ => out.suspend(Until::Room),
        }
        is_through.map(drop).map_err(|cause| failed(cause.into()))
    }
}

impl<S> Streamed<S> {
    fn drop_stream(&mut self) {
        self.tokio.in_scope(|| self.stream.set(None));
    }
}

impl<S> Drop for Streamed<S> {
    fn drop(&mut self) {
        self.drop_stream();
    }
}

impl<T, E: Into<BoxError>, S: Stream<Item = Result<T, E>>> Operator for Streamed<S> {
    type In = ();
    type Out = T;

    fn style(&self) -> Style {
        Style::Async
    }

    fn on_message(&mut self, (): (), out: &mut Emitter<'_, T>) -> Result<()> {
        self.pull(out)
    }

    fn on_event(&mut self, event: Event, out: &mut Emitter<'_, T>) -> Result<()> {
        if event == Event::Resume && !out.conditions.is_unread { self.pull(out) } else { Ok(()) }
    }
}
