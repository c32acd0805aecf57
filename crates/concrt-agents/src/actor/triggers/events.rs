//! The triggers that wait for a future, a source or an agent.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use concrt_blocks::internal::Subscription;

use super::{Fired, Kind, Then};
use crate::AgentHandle;
use crate::actor::reply::{collecting, refuse_dropped};
use crate::life::Life;
use crate::scheduler::internal::sync::Lock;
use crate::scheduler::internal::{Activity, Listener, catch, in_context};
use crate::scheduler::{Error, Event, Result, Task};
use crate::wait::End;

/// A subscription gives at most so many messages before the mailbox has its turn again.
const LONGEST_TURN: u64 = 1024;

/// The future has a task of its own, so it goes on while the actor is busy.
pub(in crate::actor) struct Pipe<F: Future> {
    unstarted: Option<(Arc<Life>, F)>,
    task: Option<Task<()>>,
    /// What the future came to, or else why the actor no longer wants that.
    outcome: Arc<Lock<Option<Result<F::Output>>>>,
    ended: Event,
}

impl<F: Future> Pipe<F> {
    pub(in crate::actor) fn new(actor: Arc<Life>, future: F) -> Self {
        let (task, outcome, ended) = Default::default();
        Self { unstarted: Some((actor, future)), task, outcome, ended }
    }
}

impl<F: Future<Output: Send> + Send + 'static> Kind<F::Output> for Pipe<F> {
    fn poll(&mut self, waker: &Waker) -> Poll<()> {
        let (actor, future) = self.unstarted.take().expect("it comes due once");
        let (shared, waker) = (self.outcome.clone(), waker.clone());
        let mut ended = Listener::new(self.ended.clone());
        let (place, tokio) = (actor.place.clone(), actor.tokio.clone());
        self.task = Some(place.spawn(tokio.around(async move {
            let mut future = pin!(Some(future));
            let mut poll = |cx: &mut Context<'_>| {
                let mut outcome = None;
                if ended.poll_set(cx.waker()).is_pending() {
                    let poll =
                        catch(|| future.as_mut().as_pin_mut().expect("it has not ended").poll(cx));
                    outcome = Some(ready!(
                        poll.map_or_else(|panic| Poll::Ready(Err(panic)), |it| it.map(Ok))
                    ));
                }
                let outcome =
                    catch(|| future.set(None)).map_or_else(|panic| Some(Err(panic)), |()| outcome);
                let mut outcome =
                    outcome.map(|it| it.map_err(|panic| in_context(panic, actor.name())));
                let cause = {
                    let shared = &mut *shared.lock();
                    *shared = shared.take().or_else(|| outcome.take());
                    shared.as_ref().and_then(|it| it.as_ref().err().cloned())
                };
                _ = catch(|| drop(outcome));
                refuse_dropped(cause.as_ref());
                Poll::Ready(())
            };
            poll_fn(|cx| actor.span.in_scope(|| collecting(|| poll(cx)))).await;
            waker.wake();
        })));
        Poll::Pending
    }

    fn fire(&mut self) -> Result<(Fired<F::Output>, Then)> {
        let output = self.outcome.lock().take().transpose()?;
        Ok((output.map_or(Fired::Nothing, Fired::Message), Then::End))
    }

    fn end(mut self: Box<Self>, cause: &Error) -> Option<Task<()>> {
        let _unwanted = self.outcome.lock().replace(Err(cause.clone()));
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

    fn is_behind_all_mail(&self) -> bool {
        true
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
