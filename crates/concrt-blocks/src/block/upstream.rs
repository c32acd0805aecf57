//! The blocks that a block's messages come from, and whether any of them has one on its way.

use std::collections::HashSet;
use std::sync::Arc;

use super::links::Port;
use super::neighbors::Neighbor;
use super::observer::description::Role;
use super::{Block, BlockState};

impl Block {
    /// Returns this block and all blocks that lead to it, by links or by a stage such as `tee`. In
    /// a chain, each block comes before its source.
    fn with_upstream(&self) -> Vec<Arc<Self>> {
        let mut found = vec![self.arc()];
        let mut seen = HashSet::from([Arc::as_ptr(&found[0])]);
        let mut visited = 0;
        while let Some(block) = found.get(visited) {
            let inputs = block.inspect(usize::MAX).inputs;
            let linked = inputs.iter().filter_map(Port::edge).map(|link| link.source.clone());
            let senders = block.neighbors().into_iter().filter_map(|neighbor| match neighbor {
                Neighbor::SendingStage(stage) => stage.upgrade(),
                _ => None,
            });
            found.extend(linked.chain(senders).filter(|source| seen.insert(Arc::as_ptr(source))));
            visited += 1;
        }
        found
    }

    /// Whether some block is or leads to both this block and `other`.
    pub(crate) fn shares_a_source_with(&self, other: &Self) -> bool {
        let own = self.with_upstream();
        let addresses: HashSet<_> = own.iter().map(Arc::as_ptr).collect();
        other.with_upstream().iter().any(|block| addresses.contains(&Arc::as_ptr(block)))
    }

    /// Whether no message waits in this block or is on its way there, so that the next can only
    /// come from a source that has nothing yet.
    pub(crate) fn is_input_idle(&self) -> bool {
        // Looking in the direction of the flow, no message that moves meanwhile is missed.
        self.with_upstream()[1..].iter().rev().all(|block| block.has_nothing_to_give())
            && self.inspect(0).accounts.pending() == 0
    }

    fn has_nothing_to_give(&self) -> bool {
        let BlockState { kind, store } = &*self.lock_for_reading();
        let status = kind.status(store);
        let is_held_up = kind.work_needed(store).turns > 0 || status.awaited_budget.is_some();
        // A source that is in a call, or has suspended, has been asked and has not answered.
        let is_working = kind.describe().role != Role::Source
            && (store.accounts.pending() > 0
                || status.unfinished.is_some()
                || status.busy_since.is_some());
        !(status.has_results(store) || is_held_up || is_working)
    }
}
