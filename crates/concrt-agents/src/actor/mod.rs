//! Actors: async agents with state and a mailbox.

mod address;
mod reply;
mod restart;
mod run;

use std::fmt;

use concrt_blocks::Outlet;
use concrt_blocks::internal::WeakInlet;

pub use address::Address;
pub use reply::Reply;
pub use restart::Restart;
pub(crate) use run::spawn;

use crate::AgentHandle;
use crate::scheduler::BoxError;

/// State that handles messages one at a time. An idle actor has no thread and is never woken.
///
/// It ends when it is stopped, when it fails and may not restart, or once it has handled its mail
/// and nothing can send to it any more.
///
/// ```
/// use concrt_agents::blocks::{Target, scheduler::BoxError};
/// use concrt_agents::{Actor, ActorContext, Address, Reply};
///
/// struct Counter(u64);
///
/// enum Message {
///     Add(u64),
///     Get(Reply<u64>),
/// }
///
/// impl Actor for Counter {
///     type Message = Message;
///
///     async fn handle(&mut self, message: Message, _: &ActorContext<Message>) -> Result<(), BoxError> {
///         match message {
///             Message::Add(n) => self.0 += n,
///             Message::Get(reply) => reply.send(self.0),
///         }
///         Ok(())
///     }
/// }
///
/// let counter = Address::spawn(Counter(40));
/// counter.send(Message::Add(2))?;
/// assert_eq!(counter.ask(Message::Get)?, 42);
/// # Ok::<(), BoxError>(())
/// ```
pub trait Actor: Send + Sized + 'static {
    /// What it is sent.
    type Message: Send + 'static;

    /// Handles one message. An error or panic restarts the actor, or fails it.
    fn handle(
        &mut self,
        message: Self::Message,
        context: &ActorContext<Self::Message>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Called once when the actor ends, unless its own failure ends it. The mailbox is closed by then.
    fn stopped(&mut self) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }
}

/// An actor, seen from its handler. It does not itself keep the actor alive.
/// See [`Actor`] for an example.
pub struct ActorContext<M> {
    agent: AgentHandle,
    inlet: WeakInlet<M>,
    outlet: Outlet<M>,
}

impl<M> ActorContext<M> {
    /// The actor's own address, which keeps it alive like any other. To send to itself it should use
    /// `send_unbounded`, since nobody else will make room.
    pub fn address(&self) -> Address<M> {
        Address {
            inlet: self.inlet.upgrade(),
            outlet: self.outlet.clone(),
            agent: self.agent.clone(),
        }
    }

    /// Ends the actor after this message.
    pub fn stop(&self) {
        self.agent.stop();
    }
}

impl<M> fmt::Debug for ActorContext<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ActorContext").field(&self.agent).finish()
    }
}
