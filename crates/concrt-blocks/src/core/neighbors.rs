//! The stages that a block exchanges messages with though no link joins them.

use std::sync::{Arc, Weak};

use super::{Node, Party};
use crate::profile::report;

#[derive(Clone)]
pub(crate) enum Neighbor {
    Party(Arc<Party>),
    /// A block that its own code sends to.
    Target(Weak<dyn Node>),
    /// The target that takes its errors, and so belongs to its network.
    Errors(Weak<dyn Node>),
    /// The block from which an actor takes what was sent to this one.
    Mailbox(Weak<dyn Node>),
}

impl Neighbor {
    /// The block that messages go to, if it is one and has not been freed.
    pub(crate) fn into_block(self) -> Option<Arc<dyn Node>> {
        match self {
            Self::Party(_) => None,
            Self::Target(block) | Self::Errors(block) | Self::Mailbox(block) => block.upgrade(),
        }
    }
}

/// Notes that the code of `block` sends to `target`.
pub(crate) fn sends_to(block: &Arc<dyn Node>, target: &Arc<dyn Node>) {
    block.add_neighbor(Neighbor::Target(Arc::downgrade(target)));
    report::connected(block.clone(), target.clone());
}

/// A block that serves one agent after another remembers at least so many that have ended.
const KEPT_PARTIES: usize = 64;

#[derive(Default)]
pub(super) struct Neighbors(Vec<Neighbor>);

impl Neighbors {
    /// Gives back those that it forgets, to be dropped under no lock.
    pub(super) fn add(&mut self, neighbor: Neighbor) -> Vec<Neighbor> {
        let mut forgotten = Vec::new();
        if self.0.len() == self.0.capacity() && self.0.len() > KEPT_PARTIES {
            let has_ended =
                |old: &mut Neighbor| matches!(old, Neighbor::Party(party) if party.has_ended());
            forgotten.extend(self.0.extract_if(..self.0.len() - KEPT_PARTIES, has_ended));
            self.0.reserve(self.0.len());
        }
        self.0.push(neighbor);
        forgotten
    }

    pub(super) fn all(&self) -> Vec<Neighbor> {
        self.0.clone()
    }
}
