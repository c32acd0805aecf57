//! The block behind a registry of actors.

use std::hash::Hash;
use std::sync::Arc;

use concrt_scheduler::Wait;
use concrt_scheduler::internal::{Place, wait_for, world};

use crate::api::Await;
use crate::core::{Condition, Inlet, Name, Setup, Signal, Tie, signal};
use crate::kinds::registry::{self, Member};

/// A mailbox for each key, made when the key is first sent to.
pub struct Mailboxes<K, M> {
    inlet: Inlet<(K, M)>,
    active: Arc<dyn Fn() -> usize + Send + Sync>,
}

impl<K: Hash + Eq + Clone + Send + 'static, M: Send + 'static> Mailboxes<K, M> {
    /// Each mailbox has this `capacity`, and is given its actor by `start`, which runs no user code.
    pub fn new(
        name: Name,
        place: &Place,
        capacity: usize,
        ties: Vec<Tie>,
        start: impl Fn(Member<K, M>) + Send + Sync + 'static,
    ) -> Self {
        let ties = ties.into_iter().map(|tie| tie.0.0).collect();
        let setup = Setup { ties, ..Setup::new(name, place, capacity) };
        let (inlet, block) = registry::build(setup, Arc::new(start));
        Self { inlet, active: Arc::new(move || block.active()) }
    }
}

impl<K, M> Mailboxes<K, M> {
    /// The way in.
    #[inline]
    pub fn inlet(&self) -> &Inlet<(K, M)> {
        &self.inlet
    }

    /// The name of the block and its mailboxes.
    pub fn name(&self) -> &str {
        self.inlet.port.name()
    }

    /// How many keys have an actor.
    pub fn active(&self) -> usize {
        world::checkpoint();
        self.inlet.port.check_world();
        (self.active)()
    }

    /// Closes it and all its mailboxes.
    pub fn close(&self) {
        signal(&*self.inlet.port, Signal::Close);
    }

    /// Waits until it is closed and all its actors have ended.
    pub fn wait(&self) -> Wait<'_, ()> {
        wait_for(
            Await::new(self.inlet.port.node(), Condition::Done, &"for the end of")
                .reporting_stalls(),
        )
    }
}

impl<K, M> Clone for Mailboxes<K, M> {
    fn clone(&self) -> Self {
        Self { inlet: self.inlet.clone(), active: self.active.clone() }
    }
}
