//! The stages that a block exchanges messages with, though no link joins them.

use std::any::Any;
use std::sync::{Arc, Weak};

use super::Block;
use super::observer::News;

/// A stage of the profile that is no block, such as an agent or a pipeline's consumer.
pub trait Participant: Any + Send + Sync {
    /// Whether it has ended, and may so be forgotten.
    fn has_ended(&self) -> bool;

    /// Whether the blocks that it is tied to are to count the messages that it sends and receives.
    fn counts_by_blocks(&self) -> bool;
}

/// A stage beside a block.
#[derive(Clone)]
#[allow(missing_debug_implementations, reason = "it is exported only to the layer above")]
pub enum Neighbor {
    /// One that is no block.
    Party(Arc<dyn Participant>),
    /// A block that this block's own code sends to.
    Target(Weak<Block>),
    /// The target that takes this block's errors, and so belongs to its network.
    Errors(Weak<Block>),
    /// The block from which a reader takes what was sent to this one.
    ReadAt(Weak<Block>),
}

impl Neighbor {
    /// The block that messages go to, if it is one and has not been freed.
    pub(crate) fn into_block(self) -> Option<Arc<Block>> {
        match self {
            Self::Party(_) => None,
            Self::Target(block) | Self::Errors(block) | Self::ReadAt(block) => block.upgrade(),
        }
    }

    fn has_ended(&self) -> bool {
        match self {
            Self::Party(party) => party.has_ended(),
            Self::Target(it) | Self::Errors(it) | Self::ReadAt(it) => it.strong_count() == 0,
        }
    }
}

/// A block that serves one agent after another remembers at least so many that have ended.
const KEPT: usize = 64;

#[derive(Default)]
pub(super) struct Neighbors(Vec<Neighbor>);

impl Neighbors {
    /// Gives back those that it forgets, to be dropped under no lock.
    pub(super) fn add(&mut self, neighbor: Neighbor) -> Vec<Neighbor> {
        let mut forgotten = Vec::new();
        if self.0.len() == self.0.capacity() && self.0.len() > KEPT {
            forgotten.extend(self.0.extract_if(..self.0.len() - KEPT, |old| old.has_ended()));
            self.0.reserve(self.0.len());
        }
        self.0.push(neighbor);
        forgotten
    }

    pub(super) fn all(&self) -> Vec<Neighbor> {
        self.0.clone()
    }
}

impl Block {
    /// Records a stage beside this block, for the profile and for those who wait for a network.
    pub fn add_neighbor(&self, neighbor: Neighbor) {
        let mut state = self.lock();
        state.store.has_agents |= matches!(&neighbor, Neighbor::Party(it) if it.counts_by_blocks());
        let forgotten = state.store.links.add_neighbor(neighbor);
        drop((state, forgotten));
    }

    pub(crate) fn neighbors(&self) -> Vec<Neighbor> {
        self.lock().store.links.neighbors()
    }

    /// Notes that this block's code sends to `target`.
    pub fn sends_to(&self, target: &Arc<Self>) {
        self.add_neighbor(Neighbor::Target(Arc::downgrade(target)));
        self.tell(News::Feeds(target));
    }

    /// The blocks behind this one for which it stands as one, from the first to the last.
    pub fn parts(&self) -> Vec<Arc<Self>> {
        self.lock().kind.parts().to_vec()
    }

    /// The block whose end is this one's.
    pub fn last_part(&self) -> Arc<Self> {
        self.parts().pop().unwrap_or_else(|| self.arc())
    }
}
