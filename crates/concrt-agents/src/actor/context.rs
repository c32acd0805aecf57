//! What an actor's code can do beyond handling a message: triggers, children and stopping.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use concrt_blocks::internal::readers::{Name, Phase, WeakInlet, buffer_with_capacity};
use concrt_blocks::internal::runtime::simulation;
use concrt_blocks::internal::support::nonzero;
use concrt_blocks::scheduler::{Error, Result};
use concrt_blocks::{Outlet, Source};
use once_cell::race::OnceBox;

use super::triggers::{After, AgentWatch, Every, Initiator, Pipe, Subscriber, Triggers};
use super::{Actor, ActorConfig, Address, Restart, Trigger, children};
use crate::handle::AgentHandle;
use crate::life::Life;
use crate::mailbox::{DEFAULT_CAPACITY, Subscription};
use crate::span::ParentSpan;

/// An actor, seen from its handler. The context does not keep the actor alive.
///
/// An actor's timers, futures, subscriptions and watches are *triggers*. They end when the actor
/// ends or restarts, and never keep it alive. A trigger's message needs no room in the mailbox, and
/// is handled after the messages that were ready in the mailbox when the trigger came due. A panic
/// in a trigger's function or future counts as a panic in the handler.
///
/// ```
/// use std::time::Duration;
/// use concrt_agents::blocks::scheduler::BoxError;
/// use concrt_agents::{Actor, ActorContext, Address};
///
/// struct Countdown(u32);
///
/// impl Actor for Countdown {
///     type Message = ();
///
///     async fn started(&mut self, cx: &ActorContext<()>) -> Result<(), BoxError> {
///         cx.every(Duration::from_millis(1), || ());
///         Ok(())
///     }
///
///     async fn handle(&mut self, (): (), cx: &ActorContext<()>) -> Result<(), BoxError> {
///         self.0 -= 1;
///         if self.0 == 0 {
///             cx.stop();
///         }
///         Ok(())
///     }
/// }
///
/// Address::spawn(Countdown(3)).agent().wait()?;
/// # Ok::<(), BoxError>(())
/// ```
pub struct ActorContext<M> {
    agent: AgentHandle,
    pub(super) inlet: WeakInlet<M>,
    pub(super) outlet: Outlet<M>,
    /// Allocated with the first trigger, and kept across restarts.
    pub(super) triggers: OnceBox<Arc<Triggers<M>>>,
}

impl<M> ActorContext<M> {
    /// Returns the actor's own address, which keeps it alive like any other. An actor should send
    /// to itself with `send_unbounded`, since nobody else will make room in its mailbox.
    ///
    /// Once the last other `Address` has been dropped, the mailbox is closed, and sends to the
    /// returned address fail.
    pub fn address(&self) -> Address<M> {
        Address {
            inlet: self.inlet.upgrade(),
            outlet: self.outlet.clone(),
            agent: self.agent.clone(),
        }
    }

    /// Ends the actor after this message, as [`AgentHandle::stop`] does.
    pub fn stop(&self) {
        self.agent.stop();
    }

    pub(super) fn new(address: &Address<M>) -> Self {
        Self {
            agent: address.agent.clone(),
            inlet: WeakInlet::of(&address.inlet),
            outlet: address.outlet.clone(),
            triggers: OnceBox::new(),
        }
    }

    #[inline]
    pub(super) fn life(&self) -> &Arc<Life> {
        &self.agent.life
    }

    /// Records what has initiated the running call, for the pipes and watches that the call adds.
    pub(super) fn set_initiator(&self, initiator: Initiator) {
        self.life().is_call_for_mail.store(initiator == Initiator::Mail, Relaxed);
    }

    fn initiator(&self) -> Initiator {
        if self.life().is_call_for_mail.load(Relaxed) { Initiator::Mail } else { Initiator::Actor }
    }

    /// Closes the mailbox, or fails it if there is a `cause`. The mail in it stays.
    pub(super) fn close_mailbox(&self, cause: Option<&Error>) {
        match cause {
            None => self.inlet.block().close(),
            Some(cause) => self.inlet.block().fail(Phase::Draining, cause.clone()),
        }
    }
}

impl<M: Send + 'static> ActorContext<M> {
    fn triggers(&self) -> &Arc<Triggers<M>> {
        self.triggers.get_or_init(|| Box::new(Triggers::new(self.life().driver().clone())))
    }

    /// Delivers `message` to the actor once `delay` has passed.
    pub fn after(&self, delay: Duration, message: M) -> Trigger {
        self.triggers().add(After::new(delay, message))
    }

    /// Delivers the message that `tick` returns after each `period`, starting one period from now.
    ///
    /// At most one tick is waiting at a time, and ticks that the actor is too busy for are skipped.
    /// Ticks do not restart the clock of [`stop_when_idle`](Self::stop_when_idle).
    ///
    /// # Panics
    /// If `period` is 0.
    #[track_caller]
    pub fn every(&self, period: Duration, tick: impl FnMut() -> M + Send + 'static) -> Trigger {
        self.triggers().add(Every::new(nonzero("period", period), tick))
    }

    /// Runs `future` as a separate task, and delivers its output to the actor. If the trigger ends
    /// first, the future is dropped.
    ///
    /// A pipe that was started for mail or for a subscription's message, directly or through other
    /// pipes, is work that the actor has accepted. The actor is not idle while such a pipe runs,
    /// and handles its output before ending, unless the actor is stopped or fails. A pipe that was
    /// started by `started` or for a timer, such as an accept loop, is dropped when the actor ends.
    pub fn pipe(&self, future: impl Future<Output = M> + Send + 'static) -> Trigger {
        simulation::before_spawn();
        self.triggers().add(Pipe::new(self.life().clone(), future, self.initiator()))
    }

    /// Delivers the messages of `source` to the actor, converted by `wrap`. The end or failure of
    /// either side does not affect the other.
    ///
    /// A subscriber that falls behind holds up the source, as a link does, but one that has ended
    /// does not. So a broadcast that has had a subscriber drops its messages while it has no
    /// subscriber or link.
    ///
    /// An actor that ends because it is closed or idle first handles what was published until then.
    /// After a restart, a subscription that `started` renews continues with the messages that the
    /// old one had not handled.
    pub fn subscribe<T: Send + 'static>(
        &self,
        source: &dyn Source<Out = T>,
        wrap: impl FnMut(T) -> M + Send + 'static,
    ) -> Trigger {
        let subscribe = || Subscription::new(source, Arc::downgrade(self.life()) as _);
        let subscription =
            self.triggers().take_saved_subscription(source).unwrap_or_else(subscribe);
        self.triggers().add(Subscriber::new(subscription, wrap))
    }

    /// Calls `notice` with the outcome of `agent` when that has ended, or soon if it already has,
    /// and delivers the resulting message. The message comes after everything that `agent` has sent
    /// to this actor.
    pub fn watch(
        &self,
        agent: &AgentHandle,
        notice: impl FnOnce(Result<()>) -> M + Send + 'static,
    ) -> Trigger {
        self.triggers().add(AgentWatch::new(agent, notice, self.initiator()))
    }

    /// Ends the actor normally once it has handled nothing but ticks for `limit`, and no
    /// [pipe](Self::pipe) that was started for mail is running. A later call replaces this one.
    ///
    /// The mailbox closes only while it is empty, so no message is left in it, and waits in
    /// [`stopped`](Actor::stopped) are not canceled.
    pub fn stop_when_idle(&self, limit: Duration) {
        self.triggers().stop_when_idle(limit);
    }

    /// Starts an actor as a child of this one, on the same scheduler and with a mailbox of 1024
    /// messages. Like any actor, the child ends when its last address is gone.
    ///
    /// When the child fails and may not restart, this actor fails too, and may then restart with
    /// new children.
    ///
    /// Before this actor ends or restarts, its children end, youngest first. If its mailbox has
    /// closed, they handle their own mail first. Otherwise they are stopped, and that stop also
    /// cancels a send or an ask that has to wait. In a child's `stopped`, only a wait for this
    /// actor fails with `Canceled`.
    ///
    /// A child that holds this actor's [`address`](Self::address) keeps this actor alive, so give
    /// the child a [weak one](Address::downgrade).
    #[track_caller]
    pub fn spawn_child<A: Actor>(
        &self,
        restart: Restart,
        make: impl FnMut() -> A + Send + 'static,
    ) -> Address<A::Message> {
        simulation::before_spawn();
        let parent = self.life();
        let name = Name::new(None, &"actor");
        let (inlet, outlet) = buffer_with_capacity(name.clone(), &parent.spawner, DEFAULT_CAPACITY);
        let config = ActorConfig {
            name,
            spawner: parent.spawner.clone(),
            tokio: parent.tokio.clone(),
            parent_span: ParentSpan::current(),
            ties: Vec::new(),
            restart,
            keeps_mail: false,
        };
        config.spawn(&inlet, &outlet, make, |child| Some(Box::new(children::adopt(parent, child))))
    }
}

impl<M> fmt::Debug for ActorContext<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ActorContext").field(&self.agent).finish()
    }
}
