//! Any block as an actor's mailbox.

use std::sync::{Arc, Weak};

use concrt_scheduler::Error;
use concrt_scheduler::internal::{Activity, Place};

use super::task::Beside;
use crate::core::{
    ActorNews, Cursor, DEFAULT_CAPACITY, InPort, Inlet, Name, OutPort, Outlet, Owner, Phase, Setup,
    Signal, prefetch_block, signal,
};
use crate::exec::{Handler, Host};
use crate::kinds::mailbox::{self, Mailbox};
use crate::kinds::{buffer, subscribe};
use crate::network::{Network, abandoned};

/// A mailbox for an actor that was given none.
pub fn mailbox<M: Send + 'static>(name: Name, place: &Place) -> (Inlet<M>, Outlet<M>) {
    buffer::build(Setup::new(name, place, DEFAULT_CAPACITY))
}

/// A mailbox that has been chosen a host, and waits for its handler.
pub struct Hosting<M: Send + 'static> {
    host: Chosen<M>,
    outlet: Outlet<M>,
}

enum Chosen<M: Send + 'static> {
    Turns(Arc<Mailbox<M>>),
    Task(Arc<Beside>),
}

impl<M: Send + 'static> Hosting<M> {
    /// For the actor with this `name`, which runs at `place`.
    pub fn new(inlet: &Inlet<M>, outlet: &Outlet<M>, place: &Place, name: &Name) -> Self {
        outlet.port.check_world();
        let is_one_block = std::ptr::addr_eq(Arc::as_ptr(&inlet.port), Arc::as_ptr(&outlet.port));
        let outlet = subscribe(outlet);
        let own = is_one_block.then(|| mailbox::reserve(inlet.port.clone(), place, name)).flatten();
        let beside =
            || Chosen::Task(Beside::new(inlet.port.clone(), outlet.port.clone(), place, name));
        Self { host: own.map_or_else(beside, Chosen::Turns), outlet }
    }

    /// What will call the handler.
    pub fn host(&self) -> Arc<dyn Host> {
        match &self.host {
            Chosen::Turns(host) => host.clone(),
            Chosen::Task(host) => host.clone(),
        }
    }

    /// It gives each message once, even if the block copies.
    pub fn outlet(&self) -> &Outlet<M> {
        &self.outlet
    }

    /// Queues the first call of `handler`, whom reports know as `actor`.
    pub fn start(self, actor: Weak<dyn Activity>, handler: Box<dyn Handler<M>>) {
        self.outlet.port.set_reader(actor.clone());
        match self.host {
            Chosen::Turns(host) => host.start(handler),
            Chosen::Task(host) => host.start(self.outlet, actor, handler),
        }
    }
}

/// Drops the messages of a mailbox that has closed, unless another actor, a link or a `Receiver`
/// will take them.
pub fn discard<M>(inlet: &WeakInlet<M>, outlet: &Outlet<M>) {
    let state = outlet.port.inspect(1);
    if state.live_actors > 1 || !state.outputs.is_empty() || state.keeps {
        return;
    }
    // Each reader of a broadcast has a buffer of its own.
    if !inlet.0.delivery().copies() {
        signal(&*inlet.0, Signal::Stop);
    }
    inlet.0.parts().iter().for_each(|part| signal(&**part, Signal::Stop));
    signal(&*outlet.port, Signal::Stop);
}

/// Tells those who wait for the actor of this mailbox that it ends with `failure`.
pub fn report_failure<M>(outlet: &Outlet<M>, failure: Error) {
    outlet.port.hear(ActorNews::Fails(failure));
}

/// As [`dropping_after`](crate::internal::dropping_after), for the state of the actor that reads
/// `outlet`. A run that has ended the actor then waits for the blocks that this closes.
pub fn dropping_state<M, R>(
    outlet: &Outlet<M>,
    failure: Option<Error>,
    drop: impl FnOnce() -> R,
) -> R {
    Owner { failure, witness: Some(outlet.port.witness()) }.dropping(drop)
}

/// Tells the stall reports if `actor`, which has ended, has left messages in its mailbox.
pub fn abandon<M>(outlet: &Outlet<M>, actor: &dyn Activity) {
    abandoned::add(&outlet.port.node(), actor);
}

/// Has the block fetched into the cache, for a send that is about to follow.
#[inline]
pub fn prefetch<M>(inlet: &Inlet<M>) {
    prefetch_block(&*inlet.port);
}

/// Everything that is linked to the block.
pub fn network<M>(inlet: &Inlet<M>) -> Network {
    Network::around(inlet.port.node())
}

/// A way to an inlet that does not count as one.
pub struct WeakInlet<T>(Arc<dyn InPort<T>>);

impl<T> WeakInlet<T> {
    /// The weak form of `inlet`.
    pub fn of(inlet: &Inlet<T>) -> Self {
        Self(inlet.port.clone())
    }

    /// An inlet, of a block that may have closed for want of one.
    pub fn upgrade(&self) -> Inlet<T> {
        let inlet = Inlet::new(self.0.clone());
        signal(&*self.0, Signal::InletsChanged);
        inlet
    }

    /// Whether the block takes input.
    pub fn is_open(&self) -> bool {
        self.0.is_open()
    }

    /// Closes the block.
    pub fn close(&self) {
        signal(&*self.0, Signal::Close);
    }

    /// Closes the block unless it has a message, or a sender is waiting.
    pub fn close_if_empty(&self) {
        signal(&*self.0, Signal::CloseIfEmpty);
    }

    /// Closes the block, and has it give `cause` to senders, and to readers after its messages.
    pub fn fail(&self, cause: Error) {
        signal(&*self.0, Signal::Fail(Phase::Draining, cause));
    }
}

/// A way to an outlet that keeps no message in its block.
pub struct WeakOutlet<T>(Arc<dyn OutPort<T>>, Option<Cursor>);

impl<T> WeakOutlet<T> {
    /// The weak form of `outlet`.
    pub fn of(outlet: &Outlet<T>) -> Self {
        Self(outlet.port.clone(), outlet.cursor.clone())
    }

    /// An outlet. If there was none left, the block goes on dropping its messages.
    pub fn upgrade(&self) -> Outlet<T> {
        Outlet::new(self.0.clone(), self.1.clone())
    }
}

impl<T> Clone for WeakInlet<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for WeakOutlet<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}
