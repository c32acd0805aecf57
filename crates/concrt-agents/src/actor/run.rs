//! An actor's task.
//!
//! What lives across the wait for mail is most of what an idle actor costs. So everything else is
//! boxed for the time that it runs.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use concrt_blocks::internal::{Taker, WeakInlet, subscribe};
use concrt_blocks::{Inlet, Outlet};

use super::reply::{collecting, refuse_dropped};
use super::restart::Allowance;
use crate::life::{Life, catch_async};
use crate::scheduler::internal::{Activity, catch, take_turns, trace};
use crate::scheduler::{Context, Error, ErrorKind, Result};
use crate::{Actor, ActorContext, Address, AgentHandle, Restart};

enum Cue<M> {
    Begin,
    Message(M),
    /// It was stopped or its mail has ended, normally or with this error.
    End(Option<Box<Error>>),
}

struct Supervised<A, F> {
    /// `None` before it is made, and once it has crashed.
    actor: Option<A>,
    make: F,
    allowance: Option<Box<Allowance>>,
}

pub(crate) fn spawn<A: Actor>(
    agent: AgentHandle,
    inlet: &Inlet<A::Message>,
    outlet: &Outlet<A::Message>,
    restart: Restart,
    make: impl FnMut() -> A + Send + 'static,
) -> Address<A::Message> {
    let outlet = subscribe(outlet, Arc::downgrade(&agent.0) as _);
    let context =
        ActorContext { agent: agent.clone(), inlet: WeakInlet::of(inlet), outlet: outlet.clone() };
    let mut supervised = Supervised { actor: None, make, allowance: restart.allowance() };
    agent.0.place.spawn(async move {
        let outcome = loop {
            let step = {
                let cue =
                    if supervised.actor.is_some() { next_cue(&context).await } else { Cue::Begin };
                // Allocated first, so that the future is made in place.
                let place = Box::new_uninit();
                within(&context.agent.0, Box::write(place, supervised.step(cue, &context)).into())
            };
            if let Break(outcome) = step.await {
                break outcome;
            }
        };
        close_mailbox(&context, outcome.as_ref().err());
        let outcome = collecting(|| {
            let outcome = outcome.and(context.agent.0.judge(catch(|| drop(supervised)).map(Ok)));
            refuse_dropped(outcome.as_ref().err());
            outcome
        });
        context.agent.0.returned(outcome);
    });
    Address { inlet: inlet.clone(), outlet, agent }
}

fn close_mailbox<M>(context: &ActorContext<M>, cause: Option<&Error>) {
    match cause {
        None => context.inlet.close(),
        Some(cause) => context.inlet.fail(cause.clone()),
    }
}

fn within<F: Future>(life: &Arc<Life>, mut step: Pin<Box<F>>) -> impl Future<Output = F::Output> {
    poll_fn(move |cx| life.within(|| collecting(|| step.as_mut().poll(cx))))
}

fn next_cue<M>(context: &ActorContext<M>) -> impl Future<Output = Cue<M>> {
    let mut mail = Taker::new(&context.outlet);
    poll_fn(move |cx| {
        take_turns(cx.waker(), || {
            if context.agent.0.is_canceling() {
                return Poll::Ready(Cue::End(None));
            }
            let end =
                |end: Error| Cue::End((end.kind() != ErrorKind::Closed).then(|| Box::new(end)));
            mail.poll_next(cx.waker()).map(|mail| mail.map_or_else(end, Cue::Message))
        })
    })
}

impl<A: Actor, F: FnMut() -> A> Supervised<A, F> {
    /// Breaks with the actor's outcome when it has ended.
    async fn step(
        &mut self,
        cue: Cue<A::Message>,
        context: &ActorContext<A::Message>,
    ) -> ControlFlow<Result<()>> {
        let life = &context.agent.0;
        let (actor, end) = match (&mut self.actor, cue) {
            (Some(actor), Cue::Message(message)) => {
                let handled =
                    catch_async(pin!(async { actor.handle(message, context).await })).await;
                match life.judge(handled) {
                    Ok(()) => return Continue(()),
                    Err(error) if error.kind() == ErrorKind::Canceled => {
                        refuse_dropped(Some(&error));
                        (actor, Some(error))
                    }
                    Err(crash) => return self.recover(crash, life),
                }
            }
            (Some(actor), Cue::End(end)) => (actor, end.map(|end| *end)),
            _ => {
                // It takes turns, since it may be made and fail again and again.
                let waker =
                    poll_fn(|cx| take_turns(cx.waker(), || Poll::Ready(cx.waker().clone())));
                life.wake_on_stop(waker.await);
                let made = life.judge(catch(|| self.actor = Some((self.make)())).map(Ok));
                return made.map_or_else(|panic| self.recover(panic, life), Continue);
            }
        };
        // Whoever `stopped` waits for must not be left waiting for an answer in turn.
        close_mailbox(context, end.as_ref());
        let stopped = life.judge(catch_async(pin!(async { actor.stopped().await })).await);
        Break(end.map_or(stopped, Err))
    }

    /// Drops the state, which the next step makes afresh if a restart is left.
    #[cold]
    fn recover(&mut self, crash: Error, life: &Life) -> ControlFlow<Result<()>> {
        _ = catch(|| drop(self.actor.take()));
        refuse_dropped(Some(&crash));
        let may_restart = self.allowance.as_mut().is_some_and(|left| left.take(Context::now()));
        if !may_restart || life.is_canceling() {
            return Break(Err(crash));
        }
        trace!(warn, "actor restarted", agent = life.name(), error = crash);
        Continue(())
    }
}
