//! Lists of blocks that do not keep those blocks alive.

use std::sync::{Arc, Weak};

use crate::block::Block;

/// Appends `block` with its `label`. Freed blocks are purged only when the list is full, and that
/// leaves room for as many again as remain, so the amortized cost is constant.
pub(super) fn push_purging<L>(list: &mut Vec<(L, Weak<Block>)>, label: L, block: &Arc<Block>) {
    if list.len() == list.capacity() {
        list.retain(|(_, block)| block.strong_count() > 0);
        list.reserve(list.len());
    }
    list.push((label, Arc::downgrade(block)));
}
