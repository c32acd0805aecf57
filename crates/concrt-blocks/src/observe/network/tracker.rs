//! The blocks and links that a `Network` remembers, so that it can report on blocks that have
//! ended.
//!
//! The tracker keeps its blocks and links alive, and each block notifies it of new links. Runs may
//! link to a network and end without limit. So whenever the number of links has doubled, the blocks
//! that ended longest ago are reduced to totals in a [`Summary`], and released.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use concrt_scheduler::internal::simulation::sort_key;

use super::stages::ProfileStages;
use super::summary::Summary;
use super::survey::{Survey, SurveyedBlock, address};
use crate::block::{Block, Edge, LinkObserver};
use crate::observe::profile::Metered;
use crate::std_lock::lock;

/// This many of the latest ended blocks are never summarized.
const KEPT_BLOCKS: usize = 256;

/// The state that the clones of a `Network` share.
pub(super) struct NetworkTracker {
    pub(super) root: Arc<Block>,
    /// Nothing is freed under this lock, since that may run a user's destructor. Code that removes
    /// a block or a link holds another reference to it until after unlocking.
    remembered: Mutex<Remembered>,
    /// The stages of the latest profile that no link leads to. Holding them keeps their rows in the
    /// profile after they have ended.
    unlinked_stages: Mutex<Vec<Arc<dyn Metered>>>,
}

#[derive(Clone, Default)]
struct Remembered {
    /// The blocks that notify the tracker of new links, by [`key`].
    blocks: BTreeMap<usize, Arc<Block>>,
    /// The links, by id.
    edges: BTreeMap<u64, Arc<Edge>>,
    /// How many links the latest survey found.
    surveyed_edges: usize,
    summary: Summary,
}

/// Returns a block's key. Blocks are freed in order of their keys, and in a simulation that order
/// does not depend on addresses.
fn key(block: &Arc<Block>) -> usize {
    sort_key(address(block))
}

impl NetworkTracker {
    pub(super) fn new(root: Arc<Block>) -> Arc<Self> {
        Arc::new(Self { root, remembered: Mutex::default(), unlinked_stages: Mutex::default() })
    }

    fn lock(&self) -> MutexGuard<'_, Remembered> {
        lock(&self.remembered)
    }

    /// Surveys the network, without the blocks in the summary. The tracker then remembers what the
    /// survey has found, and forgets the rest.
    pub(super) fn survey(self: &Arc<Self>) -> Survey {
        let before = self.lock().clone();
        let mut survey = Survey::with_remembered(self.root.clone(), before.edges.values());
        survey.retain(|block| !before.summary.contains(block));

        let mut remembered = self.lock();
        for (id, edge) in &before.edges {
            if edge.is_undone() || !survey.contains(&edge.source) || !survey.contains(&edge.target)
            {
                remembered.edges.remove(id);
            }
        }
        for (key, block) in &before.blocks {
            if !survey.contains(block) {
                remembered.blocks.remove(key);
            }
        }
        remembered.surveyed_edges = survey.edges.len();
        drop(remembered);
        self.remember(vec![self.root.clone()], survey.edges.clone());
        survey
    }

    /// Returns the stages of the profile around `survey`, and remembers the unlinked ones.
    pub(super) fn stages(&self, survey: &Survey) -> ProfileStages {
        let stages = ProfileStages::around(survey);
        let unlinked = stages.all[survey.blocks.len()..].to_vec();
        let mut locked = lock(&self.unlinked_stages);
        let previous = std::mem::replace(&mut *locked, unlinked);
        drop(locked);
        drop(previous);
        stages
    }

    pub(super) fn summary(&self) -> Summary {
        self.lock().summary.clone()
    }

    /// Adds to the summary the blocks that have ended and that no handle can read, except the
    /// [`KEPT_BLOCKS`] with the latest links.
    fn summarize(&self, survey: &Survey) {
        let mut latest_link = vec![0; survey.blocks.len()];
        for edge in &survey.edges {
            for end in [&edge.source, &edge.target] {
                latest_link[survey.position(end)] = edge.id;
            }
        }
        let is_finished = |SurveyedBlock { block, state }: &SurveyedBlock| {
            let has_links = state.inputs.total() + state.outputs.total() > 0;
            let is_in_use = block.handles().outlets() > 0 || Arc::ptr_eq(block, &self.root);
            state.done && state.live_readers == 0 && !has_links && !is_in_use
        };
        let mut finished: Vec<_> =
            survey.blocks.iter().filter(|surveyed| is_finished(surveyed)).collect();
        finished.sort_by_key(|surveyed| latest_link[survey.position(&surveyed.block)]);
        finished.truncate(finished.len().saturating_sub(KEPT_BLOCKS));

        let summary = &mut self.lock().summary;
        summary.forget_freed_blocks();
        for block in finished {
            summary.add(block);
        }
    }

    /// Forgets the buffers of a broadcast's receivers that have ended without a failure.
    fn forget_subscribers(&self, survey: &Survey) {
        let sources: HashSet<usize> =
            survey.edges.iter().map(|edge| address(&edge.source)).collect();
        let mut remembered = self.lock();
        for edge in &survey.edges {
            if edge.pulled || sources.contains(&address(&edge.target)) {
                continue;
            }
            let target = survey.state_of(&edge.target);
            if target.needs_reader && target.done && target.cause.is_none() {
                remembered.edges.remove(&edge.id);
                remembered.blocks.remove(&key(&edge.target));
                remembered.surveyed_edges = remembered.surveyed_edges.saturating_sub(1);
            }
        }
    }

    /// Remembers `blocks` and `edges`. Subscribes to each block that is new, and remembers its
    /// links and their blocks in turn.
    fn remember(self: &Arc<Self>, mut blocks: Vec<Arc<Block>>, mut edges: Vec<Arc<Edge>>) {
        loop {
            if let Some(edge) = edges.pop() {
                self.lock().edges.entry(edge.id).or_insert_with(|| edge.clone());
                blocks.extend([edge.source.clone(), edge.target.clone()]);
            }
            // Each edge adds two blocks, so `blocks` is empty only if `edges` is too.
            let Some(block) = blocks.pop() else { return };
            let is_new = self.lock().blocks.insert(key(&block), block.clone()).is_none();
            if is_new {
                edges.extend(block.observe_links(Arc::downgrade(self) as _));
            }
        }
    }
}

impl LinkObserver for NetworkTracker {
    fn linked(self: Arc<Self>, edge: &Arc<Edge>) {
        let remembered = self.lock();
        // A block that the tracker has forgotten still sends notifications.
        let is_in_network = [&edge.source, &edge.target]
            .iter()
            .any(|end| remembered.blocks.contains_key(&key(end)));
        // Clean up here too, or old links would pile up while nobody asks for a survey.
        let has_doubled = remembered.edges.len() > 2 * remembered.surveyed_edges + 16;
        drop(remembered);
        if is_in_network {
            self.remember(Vec::new(), vec![edge.clone()]);
        }
        if has_doubled {
            self.summarize(&self.survey());
            // This second survey also releases the blocks that have just been summarized.
            self.forget_subscribers(&self.survey());
        }
    }
}
