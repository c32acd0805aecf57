//! What a `Network` keeps of the blocks that ended in it long ago. Its size is bounded.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use concrt_scheduler::Error;

use super::survey::{Surveyed, address};
use crate::block::{Accounts, Block, BlockStats};

/// The blocks with any further names are added up under [`OTHERS`].
const MOST_NAMES: usize = 256;
const OTHERS: &str = "others that have ended";

#[derive(Clone, Default)]
pub(super) struct Summary {
    /// The sums for the blocks of each name, in the order in which the names first came.
    totals: Vec<(Arc<str>, Accounts)>,
    /// The first failure among the blocks.
    pub(super) failure: Option<Error>,
    /// The blocks that something else still keeps alive, by address. A survey must not count them
    /// again.
    lingering: HashMap<usize, Weak<Block>>,
}

impl Summary {
    /// Takes in a block that has ended, unless it has it already.
    pub(super) fn add(&mut self, Surveyed { block, state }: &Surveyed) {
        if self.lingering.insert(address(block), block.weak()).is_some() {
            return;
        }
        if self.failure.is_none() {
            self.failure.clone_from(&state.cause);
        }
        let position = |name: &str| self.totals.iter().position(|(known, _)| **known == *name);
        let has_place = self.totals.len() < MOST_NAMES || position(block.name()).is_some();
        let name = if has_place { block.name() } else { OTHERS };
        match position(name) {
            Some(index) => self.totals[index].1.add(state.shown()),
            None => self.totals.push((name.into(), state.shown())),
        }
    }

    pub(super) fn has(&self, block: &Arc<Block>) -> bool {
        self.lingering.contains_key(&address(block))
    }

    pub(super) fn forget_freed_blocks(&mut self) {
        self.lingering.retain(|_, block| block.strong_count() > 0);
    }

    pub(super) fn stats(&self) -> Vec<BlockStats> {
        self.totals.iter().map(|(name, accounts)| accounts.stats(name)).collect()
    }
}
