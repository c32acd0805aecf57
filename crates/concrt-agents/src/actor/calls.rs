//! Makes the future for each call from the driver, and cleans up after an actor's last call.
//!
//! A call is boxed only while it runs, so an idle actor costs no more than its state.

use std::future::poll_fn;
use std::ops::ControlFlow::Break;
use std::pin::{Pin, pin};
use std::task::Poll;

use concrt_blocks::internal::endings::drop_reader_state;
use concrt_blocks::internal::reports::record_abandoned_messages;
use concrt_blocks::internal::runtime::activity::{Activity, deferred_endings};
use concrt_blocks::internal::runtime::panics::catch;
use concrt_blocks::scheduler::{Error, ErrorKind, Result};

use super::reply::{collecting_dropped_replies, fail_dropped_replies};
use super::supervisor::Supervisor;
use super::triggers::{Initiator, MessageKind};
use super::{Actor, ActorContext};
use crate::mailbox::{Call, Handler, Signal};

/// Called with an actor's outcome, once the actor has ended and its state has been dropped.
pub(crate) type OnEnd = Box<dyn FnOnce(Result<()>) + Send>;

/// Everything that moves into an actor's call and back out of it.
pub(super) struct ActorHandler<A: Actor, F> {
    /// `None` once the actor has ended.
    supervisor: Option<Supervisor<A, F>>,
    context: ActorContext<A::Message>,
    on_end: Option<OnEnd>,
}

/// Makes the [`Call`] that awaits `$method` of the supervisor of `$handler`, with the context as
/// its last argument. The call returns the handler, unless the method has ended the actor.
///
/// This is a macro because the method's future borrows from the handler that the call owns. A
/// function would need a bound that such a future is `Send`, which cannot be written.
macro_rules! call_supervisor {
    ($handler:ident.$method:ident($($argument:expr),*)) => {{
        // The box is allocated first, so that the future is built in place instead of being copied.
        let memory = Box::new_uninit();
        let call = Box::write(memory, async move {
            let flow = {
                let supervisor = $handler.supervisor.as_mut()?;
                let cx = &$handler.context;
                let mut future = pin!(supervisor.$method($($argument,)* cx));
                poll_fn(|task| {
                    let poll = cx.life().in_scope(|| {
                        collecting_dropped_replies(|| future.as_mut().poll(task))
                    });
                    // Unless the actor is ending, the `Sender`s that it has dropped end normally.
                    if !matches!(poll, Poll::Ready(Break(_))) {
                        deferred_endings::apply(None);
                    }
                    poll
                })
                .await
            };
            let Break(outcome) = flow else { return Some($handler as Box<dyn Handler<_>>) };
            $handler.finish(*outcome);
            None
        });
        Pin::<Box<_>>::from(call) as _
    }};
}

impl<A: Actor, F: FnMut() -> A + Send + 'static> Handler<A::Message> for ActorHandler<A, F> {
    fn handle_message(mut self: Box<Self>, message: A::Message) -> Call<A::Message> {
        call_supervisor!(self.handle_message(message, MessageKind::Regular(Initiator::Mail)))
    }

    fn handle_signal(mut self: Box<Self>, signal: Signal) -> Call<A::Message> {
        call_supervisor!(self.handle_signal(signal))
    }
}

impl<A: Actor, F> ActorHandler<A, F> {
    pub(super) fn new(
        supervisor: Supervisor<A, F>,
        context: ActorContext<A::Message>,
        on_end: Option<OnEnd>,
    ) -> Self {
        Self { supervisor: Some(supervisor), context, on_end }
    }

    /// Drops the actor's state, and then ends its life cycle, so that whoever has waited for the
    /// actor finds the state dropped. A panic in that drop fails an actor that had succeeded.
    #[cold]
    fn finish(&mut self, outcome: Result<()>) {
        let supervisor = self.supervisor.take();
        let cx = &self.context;
        let life = cx.life();
        cx.close_mailbox(outcome.as_ref().err());
        if let Some(triggers) = cx.triggers.get() {
            triggers.drop_saved_subscriptions();
        }
        let outcome = collecting_dropped_replies(|| {
            let failure = outcome.clone().err();
            let dropped = drop_reader_state(cx.outlet.block(), failure.clone(), || {
                // The `Sender`s that `stopped` has dropped end together with those of the state,
                // so that a run also waits for the blocks that they close.
                deferred_endings::apply(failure.as_ref());
                catch(|| life.tokio.in_scope(|| drop(supervisor)))
            });
            let outcome = outcome.and(life.flatten_outcome(dropped.map(Ok)));
            fail_dropped_replies(outcome.as_ref().err());
            outcome
        });
        if let Err(failure) = &outcome {
            life.driver().report_failure(failure.clone());
        }
        if life.keeps_mail && (outcome.is_err() || life.is_canceling()) {
            record_abandoned_messages(cx.outlet.block(), &**life);
        }
        life.finish(outcome.clone());
        if let Some(on_end) = self.on_end.take() {
            on_end(outcome);
        }
    }
}

impl<A: Actor, F> Drop for ActorHandler<A, F> {
    /// Ends an actor whose call is dropped unfinished, as happens at the end of a simulated world.
    fn drop(&mut self) {
        if self.supervisor.is_some() {
            let name = self.context.life().name().clone();
            self.finish(Err(Error::from(ErrorKind::Canceled).with_origin(name)));
        }
    }
}
