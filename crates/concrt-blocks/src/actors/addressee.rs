//! Who gets a message that is sent to any target.

use std::sync::Arc;

use concrt_scheduler::Error;
use concrt_scheduler::internal::Activity;

use crate::core::{InPort, Inlet, Node};

/// The target, or if that is a registry the mailbox of the message's key.
pub struct Addressee<'a, T> {
    port: &'a dyn InPort<T>,
    location: Option<u64>,
}

impl<'a, T: 'static> Addressee<'a, T> {
    /// That of `message`, which is yet to be sent.
    pub fn of(inlet: &'a Inlet<T>, message: &T) -> Self {
        Self { port: &*inlet.port, location: inlet.port.locate(message) }
    }

    fn node(&self) -> Arc<dyn Node> {
        self.location.and_then(|at| self.port.member(at)).unwrap_or_else(|| self.port.node())
    }

    /// Whether the target is a registry, where the block may change.
    pub fn is_member(&self) -> bool {
        self.location.is_some()
    }

    /// The block as it is now.
    pub fn block(&self) -> Arc<dyn Activity> {
        self.node()
    }

    /// Who has last read that block, or is about to.
    pub fn reader(&self) -> Option<Arc<dyn Activity>> {
        self.node().reader()?.upgrade()
    }

    /// Why the target has failed, if it has.
    pub fn failure(&self) -> Option<Error> {
        let parts = self.port.parts();
        self.port.inspect(0).cause.or_else(|| parts.iter().find_map(|part| part.inspect(0).cause))
    }
}
