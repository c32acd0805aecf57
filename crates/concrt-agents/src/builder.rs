//! Agents with options.

use std::future::poll_fn;
use std::hash::Hash;
use std::pin::pin;
use std::sync::Arc;

use concrt_blocks::internal::{Name, Tie, positive};
use concrt_blocks::{Source, Target};

use crate::actor::Blueprint;
use crate::agent::Value;
use crate::life::{Life, Work, catch_async};
use crate::scheduler::internal::{
    Activity, Place, TokioContext, catch, error, long_running, world,
};
use crate::scheduler::{BoxError, ErrorKind, Result, ScheduleGroup};
use crate::{Actor, Address, Agent, AgentContext, AgentHandle, Endpoint, Registry, Restart};

/// Builds an agent, an actor or a registry.
///
/// With the feature `tracing` it has a span, a child of the one that is current when it is built. In a
/// line of agents that each build the next, every sixteenth starts a new tree, which follows from the old.
///
/// ```
/// use concrt_agents::AgentBuilder;
///
/// let agent = AgentBuilder::new().name("parser").build(|_| Ok("many".parse::<u8>()?));
/// agent.start();
/// assert_eq!(agent.join().unwrap_err().origin(), Some("parser"));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a builder makes no agent until it is given a body"]
pub struct AgentBuilder {
    name: Option<Arc<str>>,
    group: Option<ScheduleGroup>,
    ties: Vec<Tie>,
    discards: bool,
}

impl AgentBuilder {
    /// An agent on the scheduler and group that are current when it is built.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the name used in errors and reports. The default is its kind and call site.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into().into()), ..self }
    }

    /// Sets the scheduler or group on which it runs.
    pub fn on(self, group: impl AsRef<ScheduleGroup>) -> Self {
        Self { group: Some(group.as_ref().clone()), ..self }
    }

    /// Binds a [`Sender`](concrt_blocks::Sender) or [`Receiver`](concrt_blocks::Receiver) to the outcome, as
    /// [`AgentContext::tie`] does, but from the moment that it is built. An actor keeps it over its restarts.
    /// A registry keeps it until its last actor has ended, and passes a failure on only to a `Sender`.
    pub fn tie(mut self, endpoint: &impl Endpoint) -> Self {
        self.ties.push(endpoint.to_tie());
        self
    }

    /// Makes an actor drop what is in its mailbox when it ends, so that a [`Reply`](crate::Reply) or a
    /// `Sender` in there releases whoever waits for it. By default the messages are kept for
    /// [`Address::take_unhandled`]. An agent has no mailbox, and ignores this.
    pub fn discard_unhandled(self) -> Self {
        Self { discards: true, ..self }
    }

    /// As [`Agent::new`].
    #[track_caller]
    pub fn build<T: Send + 'static>(
        self,
        body: impl FnOnce(AgentContext) -> Result<T, BoxError> + Send + 'static,
    ) -> Agent<T> {
        self.agent(|run| {
            long_running();
            let outcome = run.life.within(|| catch(|| body(run.context(false))));
            run.finish(outcome);
        })
    }

    /// As [`Agent::new_async`].
    #[track_caller]
    pub fn build_async<T: Send + 'static, U>(
        self,
        body: impl FnOnce(AgentContext) -> U + Send + 'static,
    ) -> Agent<T>
    where
        U: Future<Output = Result<T, BoxError>> + Send + 'static,
    {
        self.agent(|run| {
            let life = run.life.clone();
            life.place.spawn(life.tokio.clone().around(async move {
                let outcome = {
                    let body = pin!(async { body(run.context(true)).await });
                    let mut body = pin!(catch_async(body));
                    poll_fn(|cx| run.life.poll_within(body.as_mut(), cx)).await
                };
                run.finish(outcome);
            }));
        })
    }

    /// Starts an actor that reads `mailbox`, which may be any block. `make` gives its first state,
    /// and a fresh one for each restart.
    #[track_caller]
    pub fn spawn_actor<A: Actor>(
        self,
        mailbox: impl Target<In = A::Message> + Source<Out = A::Message>,
        restart: Restart,
        make: impl FnMut() -> A + Send + 'static,
    ) -> Address<A::Message> {
        world::before_spawn();
        let (place, Self { name, ties, discards, .. }) = (self.place(), &self);
        let (name, ties) = (Name::new(name.clone(), &"actor"), ties.clone());
        let blueprint = Blueprint {
            name,
            place,
            tokio: TokioContext::current(),
            ties,
            restart,
            discards: *discards,
        };
        blueprint.spawn(mailbox.inlet(), mailbox.outlet(), make, |_| None)
    }

    /// A [`Registry`] whose actors all have this builder's name, and a mailbox of `mailbox_capacity` each.
    ///
    /// # Panics
    /// If `mailbox_capacity` is 0.
    #[track_caller]
    pub fn registry<K: Hash + Eq + Clone + Send + 'static, A: Actor>(
        self,
        mailbox_capacity: usize,
        restart: Restart,
        make: impl Fn(&K) -> A + Send + Sync + 'static,
    ) -> Registry<K, A::Message> {
        let capacity = positive("mailbox_capacity", mailbox_capacity);
        let (name, place) = (Name::new(self.name.clone(), &"registry"), self.place());
        let blueprint = Blueprint {
            name,
            place,
            tokio: TokioContext::current(),
            ties: self.ties,
            restart,
            discards: true,
        };
        Registry::build(blueprint, capacity, make)
    }

    fn place(&self) -> Place {
        self.group.as_ref().map_or_else(Place::current, Place::of)
    }

    #[track_caller]
    fn agent<T: Send + 'static>(self, body: impl FnOnce(Run<T>) + Send + 'static) -> Agent<T> {
        let value = Value::default();
        let slot = Some(value.clone());
        let work = Work::Body(Box::new(|life| body(Run { life, value: slot })));
        let (place, name) = (self.place(), Name::new(self.name, &"agent"));
        let tokio = place.tokio_or(TokioContext::current);
        let life = Life::new(name, place, tokio, work, self.ties);
        Agent { handle: AgentHandle(life), value }
    }
}

/// A body that has begun. It ends the agent, whatever becomes of the body.
struct Run<T> {
    life: Arc<Life>,
    value: Option<Value<T>>,
}

impl<T> Run<T> {
    fn context(&self, is_async: bool) -> AgentContext {
        self.life.introduce_ties(is_async);
        AgentContext { agent: AgentHandle(self.life.clone()), is_async }
    }

    fn finish(mut self, outcome: Result<Result<T, BoxError>>) {
        let slot = self.value.take().expect("it finishes once");
        self.life.returned(self.life.judge(outcome).map(|value| *slot.lock() = Some(value)));
    }
}

impl<T> Drop for Run<T> {
    fn drop(&mut self) {
        if self.value.is_some() {
            let cause = "it awaits a future that nothing can wake";
            self.life.returned(Err(error(ErrorKind::Failed, Some(self.life.name()), cause)));
        }
    }
}
