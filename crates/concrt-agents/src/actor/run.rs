//! An actor's task. Its size is most of what an idle actor costs, so little lives across an await.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Instant;

use concrt_blocks::internal::{Receive, WeakInlet, set_reader};
use concrt_blocks::{Inlet, Outlet};

use super::reply::{collecting, refuse_dropped};
use crate::scheduler::internal::{Activity, catch, catch_async, take_turns, trace};
use crate::scheduler::{Error, ErrorKind, Result};
use crate::{Actor, ActorContext, Address, AgentHandle, Restart};

pub(crate) fn spawn<A: Actor>(
    agent: AgentHandle,
    inlet: &Inlet<A::Message>,
    outlet: &Outlet<A::Message>,
    restart: Restart,
    mut make: impl FnMut() -> A + Send + 'static,
) -> Address<A::Message> {
    set_reader(outlet, Arc::downgrade(&agent.0) as _);
    let context =
        ActorContext { agent: agent.clone(), inlet: WeakInlet::of(inlet), outlet: outlet.clone() };
    let mut allowance = restart.allowance();
    agent.0.place.detach(async move {
        let life = &context.agent.0;
        let outcome = {
            let mut lives = pin!(async {
                life.wake_on_stop(poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
                loop {
                    let mut actor = Some(life.judge(catch(|| Ok(make())))?);
                    let served = serve(actor.as_mut().expect("just made"), &context).await;
                    let dropped = life.judge(catch(|| actor = None).map(Ok));
                    match served {
                        Ok(ending) => break ending.and(dropped),
                        Err(crash) => {
                            refuse_dropped(Some(&crash));
                            let may_restart =
                                allowance.as_mut().is_some_and(|left| left.take(Instant::now()));
                            if !may_restart || life.is_canceling() {
                                break Err(crash);
                            }
                            trace!(warn, "actor restarted", agent = life.name(), error = crash);
                        }
                    }
                }
            });
            poll_fn(|cx| life.within(|| collecting(|| lives.as_mut().poll(cx)))).await
        };
        match &outcome {
            Ok(()) => context.inlet.close(),
            Err(cause) => context.inlet.fail(cause.clone()),
        }
        _ = catch(|| drop(make));
        life.returned(outcome);
    });
    Address { inlet: inlet.clone(), outlet: outlet.clone(), agent }
}

/// Handles mail until the actor ends with the inner outcome, or crashes with the outer error.
async fn serve<A: Actor>(actor: &mut A, context: &ActorContext<A::Message>) -> Result<Result<()>> {
    let life = &context.agent.0;
    let end: Option<Error> = loop {
        let next = {
            let mut mail = Receive::new(&context.outlet);
            let next = poll_fn(|cx| {
                ready!(take_turns(cx.waker()));
                if life.is_canceling() {
                    Poll::Ready(Err(None))
                } else {
                    mail.poll_next(cx.waker()).map_err(Some)
                }
            });
            next.await
        };
        let message = match next {
            Ok(message) => message,
            Err(end) => break end.filter(|end| end.kind() != ErrorKind::Closed),
        };
        match life.judge(catch_async(pin!(async { actor.handle(message, context).await })).await) {
            Ok(()) => refuse_dropped(None),
            Err(error) if error.kind() == ErrorKind::Canceled => break Some(error),
            Err(crash) => return Err(crash),
        }
    };
    let stopped = life
        .judge(Box::pin(async { catch_async(pin!(async { actor.stopped().await })).await }).await);
    Ok(end.map_or(stopped, Err))
}
