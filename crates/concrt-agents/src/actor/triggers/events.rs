//! The triggers that wait for a future, a source or an agent.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_blocks::internal::Subscription;

use super::{Fired, Kind, Then};
use crate::AgentHandle;
use crate::life::{Life, catch_async};
use crate::scheduler::internal::Listener;
use crate::scheduler::internal::sync::Lock;
use crate::scheduler::{Event, Result, Task};
use crate::wait::End;

/// A subscription gives at most so many messages before the mailbox has its turn again.
const LONGEST_TURN: u64 = 1024;

/// The future has a task of its own, so it goes on while the actor is busy.
pub(in crate::actor) struct Pipe<F: Future> {
    unstarted: Option<(Arc<Life>, F)>,
    task: Option<Task<()>>,
    output: Arc<Lock<Option<Result<F::Output>>>>,
    ended: Event,
}

impl<F: Future> Pipe<F> {
    pub(in crate::actor) fn new(actor: Arc<Life>, future: F) -> Self {
        let (task, output, ended) = Default::default();
        Self { unstarted: Some((actor, future)), task, output, ended }
    }
}

impl<F: Future<Output: Send> + Send + 'static> Kind<F::Output> for Pipe<F> {
    fn poll(&mut self, waker: &Waker) -> Poll<()> {
        let (actor, future) = self.unstarted.take().expect("it comes due once");
        let (output, waker) = (self.output.clone(), waker.clone());
        let mut ended = Listener::new(self.ended.clone());
        self.task = Some(actor.place.clone().spawn(async move {
            // In a block of its own, whose end drops it, so that a panic there is caught too.
            let future = pin!(async { future.await });
            let mut future = pin!(catch_async(future));
            let outcome = poll_fn(|cx| match ended.poll_set(cx.waker()) {
                Poll::Ready(()) => Poll::Ready(None),
                Poll::Pending => actor.span.in_scope(|| future.as_mut().poll(cx)).map(Some),
            });
            let outcome = outcome.await;
            *output.lock() = outcome;
            waker.wake();
        }));
        Poll::Pending
    }

    fn fire(&mut self) -> Result<(Fired<F::Output>, Then)> {
        let output = self.output.lock().take().transpose()?;
        Ok((output.map_or(Fired::Nothing, Fired::Message), Then::End))
    }

    fn end(mut self: Box<Self>) -> Option<Task<()>> {
        self.task.take()
    }
}

impl<F: Future> Drop for Pipe<F> {
    fn drop(&mut self) {
        self.ended.set();
    }
}

pub(in crate::actor) struct Subscribed<T, F> {
    subscription: Subscription<T>,
    wrap: F,
    /// How many more it gives in this turn.
    left: u64,
}

impl<T, F> Subscribed<T, F> {
    pub(in crate::actor) fn new(subscription: Subscription<T>, wrap: F) -> Self {
        Self { subscription, wrap, left: 0 }
    }
}

impl<M, T: Send + 'static, F: FnMut(T) -> M + Send + 'static> Kind<M> for Subscribed<T, F> {
    fn poll(&mut self, waker: &Waker) -> Poll<()> {
        self.left = 0;
        self.subscription.poll(waker)
    }

    fn fire(&mut self) -> Result<(Fired<M>, Then)> {
        if self.left == 0 {
            self.left = self.subscription.backlog().clamp(1, LONGEST_TURN);
        }
        self.left -= 1;
        let then = if self.left > 0 { Then::KeepTurn } else { Then::Wait };
        Ok(match self.subscription.take() {
            Poll::Ready(Some(message)) => (Fired::Message((self.wrap)(message)), then),
            Poll::Ready(None) => (Fired::Nothing, Then::End),
            Poll::Pending => (Fired::Nothing, Then::Wait),
        })
    }
}

pub(in crate::actor) struct Notice<F>(End, Option<F>);

impl<F> Notice<F> {
    pub(in crate::actor) fn new(agent: &AgentHandle, notice: F) -> Self {
        Self(End::new(agent), Some(notice))
    }
}

impl<M, F: FnOnce(Result<()>) -> M + Send + 'static> Kind<M> for Notice<F> {
    fn poll(&mut self, waker: &Waker) -> Poll<()> {
        self.0.poll_unrecorded(waker).map(drop)
    }

    fn fire(&mut self) -> Result<(Fired<M>, Then)> {
        let (Poll::Ready(outcome), Some(notice)) =
            (self.0.poll_unrecorded(Waker::noop()), self.1.take())
        else {
            unreachable!("it comes due once, when the agent has ended")
        };
        Ok((Fired::Message(notice(outcome)), Then::End))
    }
}
