//! Finds the blocks and links of a network, and inspects each block once.
//!
//! Nothing here recurses, since a chain of blocks may be long enough to overflow the stack.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use crate::block::{Block, Edge, Inspection, Port, history};
use crate::observe::graph::{components, flow_order};

/// Returns the address that identifies a block or an agent until it is freed.
pub(crate) fn address<T: ?Sized>(value: &Arc<T>) -> usize {
    Arc::as_ptr(value).addr()
}

/// Returns the links among a block's inputs or outputs, without the `Sender`s and `Receiver`s.
pub(crate) fn links(ends: &[Port]) -> impl Iterator<Item = &Arc<Edge>> {
    ends.iter().filter_map(Port::edge)
}

/// A block, and its state when the survey reached it.
pub(super) struct SurveyedBlock {
    pub(super) block: Arc<Block>,
    pub(super) state: Inspection,
}

/// The blocks and links of a network. Each block was inspected at a different moment.
pub(super) struct Survey {
    /// Each block comes after the blocks that feed it, except along the back link of a cycle.
    pub(super) blocks: Vec<SurveyedBlock>,
    /// The links, oldest first.
    pub(super) edges: Vec<Arc<Edge>>,
    /// The index in `blocks` of each block, by address.
    positions: HashMap<usize, usize>,
}

impl Survey {
    /// Surveys the blocks that can be reached from `root` in either direction, by links that exist
    /// or have ended. A block that has already been freed is not found.
    pub(super) fn around(root: Arc<Block>) -> Self {
        Self::with_remembered(root, std::iter::empty())
    }

    /// Like [`Survey::around`], but also follows the `remembered` links, unless they were undone.
    /// The caller has kept those links, and so their blocks have not been freed.
    pub(super) fn with_remembered<'a>(
        root: Arc<Block>,
        remembered: impl Iterator<Item = &'a Arc<Edge>>,
    ) -> Self {
        let mut remembered_by_block: HashMap<usize, Vec<&Arc<Edge>>> = HashMap::new();
        for edge in remembered.filter(|edge| !edge.is_undone()) {
            for block in [&edge.source, &edge.target] {
                remembered_by_block.entry(address(block)).or_default().push(edge);
            }
        }
        let mut seen_histories = HashSet::new();
        let mut positions = HashMap::from([(address(&root), 0)]);
        // A breadth-first search. The blocks in `found` beyond the length of `blocks` are its
        // queue.
        let mut found = vec![root];
        let mut blocks = Vec::new();
        let mut edges = BTreeMap::new();
        while let Some(block) = found.get(blocks.len()).cloned() {
            let state = block.inspect(usize::MAX);
            let remembered_edges = remembered_by_block.remove(&address(&block)).unwrap_or_default();
            let (once_linked, ended_edges) =
                history::component_of(&block, |id| seen_histories.insert(id));
            let mut enqueue = |other: &Arc<Block>| {
                positions.entry(address(other)).or_insert_with(|| {
                    found.push(other.clone());
                    found.len() - 1
                });
            };
            for other in &once_linked {
                enqueue(other);
            }
            let live_edges = links(&state.inputs).chain(links(&state.outputs));
            for edge in live_edges.chain(remembered_edges).chain(&ended_edges) {
                edges.entry(edge.id).or_insert_with(|| edge.clone());
                enqueue(&edge.source);
                enqueue(&edge.target);
            }
            blocks.push(SurveyedBlock { block, state });
        }
        let mut survey = Self { blocks, edges: edges.into_values().collect(), positions };
        survey.sort_by_flow();
        survey
    }

    /// Removes the blocks for which `keep` returns `false`, and their links.
    pub(super) fn retain(&mut self, keep: impl Fn(&Arc<Block>) -> bool) {
        self.blocks.retain(|surveyed| keep(&surveyed.block));
        self.edges.retain(|edge| keep(&edge.source) && keep(&edge.target));
        self.positions =
            self.blocks.iter().map(|surveyed| address(&surveyed.block)).zip(0..).collect();
    }

    pub(super) fn contains(&self, block: &Arc<Block>) -> bool {
        self.positions.contains_key(&address(block))
    }

    /// Returns the index in `blocks` of `block`, which must be in the survey.
    pub(super) fn position(&self, block: &Arc<Block>) -> usize {
        self.positions[&address(block)]
    }

    /// Returns the surveyed state of `block`, which must be in the survey.
    pub(super) fn state_of(&self, block: &Arc<Block>) -> &Inspection {
        &self.blocks[self.position(block)].state
    }

    /// Returns the number of each block's strongly connected component. Blocks on a common cycle
    /// share a number, and a component has a lower number than the components that it feeds.
    pub(super) fn components(&self) -> Vec<usize> {
        // The blocks are sorted, so each block's rank is its position.
        let ranks: Vec<usize> = (0..self.blocks.len()).collect();
        components(&ranks, &self.edge_positions())
    }

    /// Returns the positions of each link's source and target.
    fn edge_positions(&self) -> Vec<[usize; 2]> {
        let ends = |edge: &Arc<Edge>| [self.position(&edge.source), self.position(&edge.target)];
        self.edges.iter().map(ends).collect()
    }

    fn sort_by_flow(&mut self) {
        let ranks = flow_order(self.blocks.len(), &self.edge_positions());
        for position in self.positions.values_mut() {
            *position = ranks[*position];
        }
        self.blocks.sort_by_cached_key(|surveyed| self.positions[&address(&surveyed.block)]);
    }
}
