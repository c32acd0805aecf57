//! A source that is polled for its items, as a `Stream` is.

use std::task::{Context, Poll};

use concrt_scheduler::internal::jobs::poll_as_task;
use concrt_scheduler::internal::tokio::{InTokio, TokioContext};
use concrt_scheduler::internal::waits::Listener;
use concrt_scheduler::{BoxError, Result};

use super::source::EarlyStop;
use crate::stage::{Emitter, Operator, OperatorEvent, Style, Until, failed};

/// Gives all items of a stream for its one message.
pub(crate) struct Polled<F> {
    /// The function that polls the stream. It is dropped as soon as it has ended or is stopped,
    /// though its items may be in flight for long.
    stream: InTokio<Option<F>>,
    early_stop: EarlyStop,
    /// Wake the operator when a stop event is set while the stream is quiet.
    stops: Vec<Listener<concrt_scheduler::Event>>,
}

impl<T, E: Into<BoxError>, F> Polled<F>
where
    F: FnMut(&mut Context<'_>) -> Poll<Option<Result<T, E>>>,
{
    pub(crate) fn new(stream: F, early_stop: EarlyStop, tokio: TokioContext) -> Self {
        let stops = early_stop.stops.iter().cloned().map(Listener::new).collect();
        Self { stream: InTokio::new(Some(stream), tokio), early_stop, stops }
    }

    fn pull(&mut self, out: &mut Emitter<'_, T>) -> Result<()> {
        let waker = out.step().waker.clone();
        let mut cx = Context::from_waker(&waker);
        let mut is_pending = false;
        let Self { stream, early_stop, stops } = self;
        let has_ended = stream.with(|stream| {
            let mut items = std::iter::from_fn(|| {
                if early_stop.is_reached() {
                    return None;
                }
                let Poll::Ready(item) = stream.as_mut()?(&mut cx) else {
                    is_pending =
                        stops.iter_mut().all(|stop| stop.poll_set(cx.waker()).is_pending());
                    return None;
                };
                item.inspect(|item| early_stop.count(item))
            });
            poll_as_task(&waker, || out.emit_from(&mut items))
        })?;
        match has_ended {
            Ok(true) if is_pending => out.suspend(Until::Woken),
            Ok(true) => stream.with(|stream| *stream = None),
            _ => out.suspend(Until::Room),
        }
        has_ended.map(drop).map_err(|cause| failed(cause.into()))
    }
}

impl<T: Send + 'static, E: Into<BoxError>, F> Operator for Polled<F>
where
    F: FnMut(&mut Context<'_>) -> Poll<Option<Result<T, E>>>,
{
    type In = ();
    type Out = T;

    const STYLE: Style = Style::Async;

    fn on_message(&mut self, (): (), out: &mut Emitter<'_, T>) -> Result<()> {
        self.pull(out)
    }

    fn on_event(&mut self, event: OperatorEvent, out: &mut Emitter<'_, T>) -> Result<()> {
        if event == OperatorEvent::Resume && !out.step().is_unread {
            self.pull(out)
        } else {
            Ok(())
        }
    }
}
