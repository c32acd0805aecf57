//! The blocks that a run's messages can reach, and the wait until those blocks have finished with
//! the messages.
//!
//! A finished block drops its links, and is freed unless it has a handle. So the blocks are found
//! before the messages are sent, and kept until the wait is over.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};

use concrt_scheduler::Result;

use super::backpressure::ReachableBlocks;
use super::caller::CallerBlocks;
use super::follow::{Follower, IfOpen};
use super::survey::{address, links};
use crate::block::{
    Block, Delivery, Edge, Inspection, LinkObserver, Neighbor, Phase, ReachedTargets,
    SenderObserver,
};
use crate::observe::graph::flow_order;
use crate::std_lock::lock;

/// The graph of blocks downstream of a run. It only grows.
///
/// No other lock is taken under this type's lock, and nothing is freed under it.
#[derive(Default)]
pub(crate) struct Downstream(Mutex<DownstreamGraph>);

#[derive(Clone, Default)]
struct DownstreamGraph {
    blocks: Vec<Arc<Block>>,
    /// The index in `blocks` of each block, by address.
    indices: ReachableBlocks,
    hops: Vec<Hop>,
    /// The `from`, `to` and link id of each hop, which keeps a hop from being added twice.
    hop_keys: HashSet<(Option<usize>, usize, Option<u64>)>,
}

/// One way in which messages get into a block.
#[derive(Clone)]
struct Hop {
    /// The index of the block that the messages come from, or `None` for the run itself.
    from: Option<usize>,
    to: usize,
    /// `None` if no link carries the messages, as when code sends them.
    link: Option<Arc<Edge>>,
    /// Set if the hop leads to a router: the record of the targets that its messages have entered,
    /// and how many losses that record had before this run.
    reached: Option<(Arc<ReachedTargets>, u64)>,
}

impl Downstream {
    pub(crate) fn new() -> Arc<Self> {
        Arc::default()
    }

    fn lock(&self) -> MutexGuard<'_, DownstreamGraph> {
        lock(&self.0)
    }

    /// Adds a block that the run sends to, and all the blocks downstream of it.
    pub(crate) fn add(
        self: &Arc<Self>,
        target: &Arc<Block>,
        reached: Option<&Arc<ReachedTargets>>,
    ) {
        self.add_and_explore(None, target, reached);
    }

    /// Subscribes to `stage`, so that the blocks which lose a `Sender` when its function is dropped
    /// are added.
    pub(crate) fn observe(self: &Arc<Self>, stage: &Block) {
        stage.observe_links(Arc::downgrade(self) as _);
    }

    /// Returns the number of blocks.
    pub(crate) fn len(&self) -> usize {
        self.lock().blocks.len()
    }

    pub(crate) fn contains(&self, block: &Arc<Block>) -> bool {
        self.lock().indices.contains_key(&address(block))
    }

    /// Adds a hop without a link to `target`, and all the blocks downstream of `target`.
    fn add_and_explore(
        self: &Arc<Self>,
        from: Option<usize>,
        target: &Arc<Block>,
        reached: Option<&Arc<ReachedTargets>>,
    ) {
        let first_new = self.len();
        self.add_hop(from, target, None, reached);
        self.explore(first_new);
    }

    /// Adds a hop and its `target`, each unless the graph already has it.
    fn add_hop(
        self: &Arc<Self>,
        from: Option<usize>,
        target: &Arc<Block>,
        link: Option<&Arc<Edge>>,
        reached: Option<&Arc<ReachedTargets>>,
    ) {
        let mut graph = self.lock();
        let next_index = graph.blocks.len();
        let to = *graph.indices.entry(address(target)).or_insert(next_index);
        let is_new_block = to == next_index;
        if is_new_block {
            graph.blocks.push(target.clone());
        }
        let is_new_hop = graph.hop_keys.insert((from, to, link.map(|link| link.id)));
        drop(graph);
        if is_new_hop {
            let reached = reached.map(|reached| {
                // Bring the count of losses up to date, so that earlier ones do not fail this run.
                reached.prune();
                (reached.clone(), reached.losses())
            });
            self.lock().hops.push(Hop { from, to, link: link.cloned(), reached });
        }
        if is_new_block {
            self.observe(target);
        }
    }

    /// Adds the links that have been made since the blocks were found.
    pub(crate) fn refresh(self: &Arc<Self>) {
        self.explore(0);
    }

    /// Adds the hops out of each block from index `first` on, including the blocks that this adds.
    fn explore(self: &Arc<Self>, first: usize) {
        for index in first.. {
            let block = self.lock().blocks.get(index).cloned();
            let Some(block) = block else { return };
            for link in links(&block.inspect(usize::MAX).outputs).filter(|link| !link.isolated) {
                self.add_hop(Some(index), &link.target, Some(link), link.reached.as_ref());
            }
            let targets = block.neighbors().into_iter().filter_map(Neighbor::into_block);
            for target in targets.chain(block.parts().pop()) {
                self.add_hop(Some(index), &target, None, None);
            }
        }
    }

    /// Waits until each block has processed the messages that it has now, and those that result
    /// from them. For a block that has closed, waits until the block and its reader have ended.
    ///
    /// The wait skips a block that is backpressured by results which only a handle or a `Receiver`
    /// can take, since the caller may be the one to read them.
    ///
    /// # Errors
    /// The first failure among the blocks.
    pub(crate) async fn complete(self: &Arc<Self>, caller: &CallerBlocks) -> Result<()> {
        loop {
            self.refresh();
            let graph = self.lock().clone();
            let mut follower = Follower::new(caller, &graph.indices);
            graph.follow(&mut follower).await;
            // Another pass is needed if hops were added during this one, or a skipped block moved.
            let has_new_hops = self.lock().hops.len() != graph.hops.len();
            if !has_new_hops && !follower.has_skipped_block_moved() {
                return follower.outcome();
            }
        }
    }
}

impl DownstreamGraph {
    /// Waits for each block in flow order, as far as the run's messages can have come.
    async fn follow(&self, follower: &mut Follower<'_>) {
        // The run itself is one more node, whose index comes after those of the blocks.
        let run = self.blocks.len();
        let edges: Vec<_> = self.hops.iter().map(|hop| [hop.from.unwrap_or(run), hop.to]).collect();
        let ranks = flow_order(run + 1, &edges);
        let mut order: Vec<usize> = (0..run).collect();
        order.sort_unstable_by_key(|&index| ranks[index]);
        let mut hops_from = vec![Vec::new(); run + 1];
        for hop in &self.hops {
            hops_from[hop.from.unwrap_or(run)].push(hop);
        }

        let mut is_reached = vec![false; run];
        // The addresses of the last parts of closed blocks. Such a part ends with its block.
        let mut ending_parts = HashSet::new();
        for index in std::iter::once(run).chain(order) {
            let hops = &hops_from[index];
            if index != run {
                if !is_reached[index] {
                    continue;
                }
                let block = &self.blocks[index];
                let if_open = if ending_parts.contains(&address(block)) {
                    IfOpen::AwaitEnd
                } else {
                    IfOpen::AwaitMessages
                };
                let state = follower.wait_until_processed(block, if_open).await;
                if state.phase != Phase::Open {
                    ending_parts.extend(block.parts().last().map(address));
                } else if is_shared_store(block, &state) {
                    continue;
                }
                let links: Vec<_> = hops.iter().filter_map(|hop| hop.link.as_ref()).collect();
                follower.wait_until_passed_on(block, &state, &links).await;
            }
            for hop in hops {
                is_reached[hop.to] = true;
                if let Some((reached, earlier_losses)) = &hop.reached {
                    follower.wait_until_routed_handled(reached, *earlier_losses).await;
                }
            }
        }
    }
}

/// Whether `block` is a buffer or a latest value that others feed too. A message that is stored
/// there counts as processed, and the wait does not follow it further.
fn is_shared_store(block: &Arc<Block>, state: &Inspection) -> bool {
    matches!(block.delivery(), Delivery::Buffered | Delivery::Latest)
        && state.inputs.total() > 1
        && state.readers == 0
        && block.parts().is_empty()
}

/// Whether `block` is a buffer that only a handle or a `Receiver` reads. Its messages and its
/// failure are then for that reader, and not for the run.
fn is_left_to_reader(block: &Arc<Block>) -> bool {
    let state = block.inspect(usize::MAX);
    let is_read_by_concrt = state.readers > 0 || links(&state.outputs).next().is_some();
    block.delivery() == Delivery::Buffered && block.handles().outlets() > 0 && !is_read_by_concrt
}

/// Adds the target of a `Sender` that was dropped with the function of an observed block.
impl LinkObserver for Downstream {
    fn sender_ended(self: Arc<Self>, owner: &Arc<Block>, target: &Arc<Block>) {
        if !is_left_to_reader(target) {
            let from = self.lock().indices.get(&address(owner)).copied();
            self.add_and_explore(from, target, None);
        }
    }
}

/// Adds the target of a `Sender` that was dropped outside any block, as with a run's consumer.
impl SenderObserver for Downstream {
    fn sender_ended(self: Arc<Self>, target: &Arc<Block>) {
        if !is_left_to_reader(target) {
            self.add(target, None);
        }
    }
}
