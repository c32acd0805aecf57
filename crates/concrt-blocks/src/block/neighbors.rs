//! The stages that a block exchanges messages with, though no link joins them.

use std::any::Any;
use std::sync::{Arc, Weak};

use super::Block;
use super::observer::BlockEvent;

/// A stage of the profile that is no block, such as an agent or a pipeline's consumer.
pub trait Participant: Any + Send + Sync {
    /// Whether the stage has ended, and so may be forgotten.
    fn has_ended(&self) -> bool;

    /// Whether the blocks that the stage is tied to must count the messages that it sends and
    /// receives.
    fn counts_by_blocks(&self) -> bool;
}

/// A stage that exchanges messages with a block, though no link joins them.
#[derive(Clone)]
#[allow(missing_debug_implementations, reason = "it is exported only to the layer above")]
pub enum Neighbor {
    /// A stage that is no block.
    Participant(Arc<dyn Participant>),
    /// A block that this block's own code sends to.
    Target(Weak<Block>),
    /// A pipeline's stage, such as a `tee`, that sends to this block.
    SendingStage(Weak<Block>),
    /// The target that takes this block's errors, and so belongs to its network.
    Errors(Weak<Block>),
    /// The block from which a reader takes what was sent to this one.
    ReadAt(Weak<Block>),
}

impl Neighbor {
    /// The block that messages go to, if it is one and has not been freed.
    pub(crate) fn into_block(self) -> Option<Arc<Block>> {
        match self {
            Self::Participant(_) | Self::SendingStage(_) => None,
            Self::Target(block) | Self::Errors(block) | Self::ReadAt(block) => block.upgrade(),
        }
    }

    fn has_ended(&self) -> bool {
        match self {
            Self::Participant(sender) => sender.has_ended(),
            Self::Target(block)
            | Self::SendingStage(block)
            | Self::Errors(block)
            | Self::ReadAt(block) => block.strong_count() == 0,
        }
    }
}

/// A block that serves one agent after another remembers at least so many that have ended.
const KEPT: usize = 64;

#[derive(Default)]
pub(super) struct Neighbors(Vec<Neighbor>);

impl Neighbors {
    /// Adds a neighbor. Returns the ended ones that it forgets, to be dropped with no lock held.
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
        state.store.has_agents |=
            matches!(&neighbor, Neighbor::Participant(stage) if stage.counts_by_blocks());
        let forgotten = state.store.links.add_neighbor(neighbor);
        drop(state);
        drop(forgotten);
    }

    pub(crate) fn neighbors(&self) -> Vec<Neighbor> {
        self.lock().store.links.neighbors()
    }

    /// Records that this block's code sends to `target`.
    pub fn sends_to(&self, target: &Arc<Self>) {
        self.add_neighbor(Neighbor::Target(Arc::downgrade(target)));
        self.notify_observer(BlockEvent::Feeds(target));
    }

    /// Like [`Block::sends_to`], for a pipeline's stage, which `target` then counts as upstream.
    pub(crate) fn feeds(&self, target: &Arc<Self>) {
        target.add_neighbor(Neighbor::SendingStage(self.weak()));
        self.sends_to(target);
    }

    /// If this is the entrance of a chain that users see as one block: the chain's other blocks, in
    /// order.
    pub fn parts(&self) -> Vec<Arc<Self>> {
        self.lock().kind.parts().to_vec()
    }

    /// The last of the [parts](Block::parts), or the block itself if it has none.
    pub fn last_part(&self) -> Arc<Self> {
        self.parts().pop().unwrap_or_else(|| self.arc())
    }
}
