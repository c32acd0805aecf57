//! Lists the *abandoned* blocks: those whose reader has ended and left messages in them.
//!
//! An ask never returns if its request is left in such a block. The request may have been forwarded
//! from actor to actor, and messages are opaque, so a stall report cannot trace it. But the request
//! can be stranded only in a block that was abandoned after the ask began, so the report names
//! those blocks.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use concrt_scheduler::internal::activity::Activity;
use concrt_scheduler::internal::sync::fork::PerProcess;
use concrt_scheduler::internal::sync::{Mutex, PerWorld};

use crate::block::Block;
use crate::observe::weak_list::push_purging;

/// How many of the most recently abandoned blocks a report examines.
const MAX_EXAMINED: usize = 1024;
/// How many abandoned blocks a report names.
const MAX_NAMED: usize = 8;

/// How many blocks have ever been abandoned. All simulations share this count, since only the order
/// of its values matters.
static COUNT: AtomicU64 = AtomicU64::new(0);

/// The abandoned blocks, oldest first, each with the value of [`COUNT`] before it was added.
type List = Mutex<Vec<(u64, Weak<Block>)>>;

fn list() -> PerWorld<List> {
    static LIST: PerProcess<List> = PerProcess::new();
    PerWorld::or(|| LIST.get_or_init(List::default))
}

fn has_messages(block: &Arc<Block>) -> bool {
    let state = block.inspect(0);
    !state.keeps && (state.load > 0 || state.accounts.pending() + state.accounts.held() > 0)
}

/// Records that `reader` has ended, unless it has left `block` empty.
pub(crate) fn add(block: &Arc<Block>, reader: &dyn Activity) {
    if has_messages(block) {
        block.abandon(reader.name().clone());
        let list = list();
        let mut list = list.lock();
        push_purging(&mut list, COUNT.fetch_add(1, Relaxed), block);
    }
}

/// Returns how many blocks have been abandoned so far, for a later call of [`since`].
#[inline]
pub(super) fn count() -> u64 {
    COUNT.load(Relaxed)
}

/// Returns the latest blocks that still have messages, among those abandoned since [`count()`]
/// returned `count`.
pub(super) fn since(count: u64) -> Vec<Arc<Block>> {
    let latest: Vec<_> = list().lock().iter().rev().take(MAX_EXAMINED).cloned().collect();
    let recent = latest.into_iter().take_while(|&(before, _)| before >= count);
    recent.filter_map(|(_, block)| block.upgrade()).filter(has_messages).take(MAX_NAMED).collect()
}
