//! What a `Network` remembers, so that it can report on blocks that have ended.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use concrt_scheduler::internal::world::rank;

use super::stages::Stages;
use super::survey::{Survey, address};
use crate::core::{Edge, LinkObserver, Node};
use crate::profile::Metered;

pub(super) struct Known {
    pub(super) root: Arc<dyn Node>,
    /// Nothing is freed under this lock, since that may run a user's destructor.
    memory: Mutex<Memory>,
    /// The stages beyond its links that it last found. They keep their rows when they have ended.
    beyond: Mutex<Vec<Arc<dyn Metered>>>,
}

#[derive(Clone, Default)]
struct Memory {
    /// Those that tell it of new links. They are freed in order of [`key`].
    blocks: BTreeMap<usize, Arc<dyn Node>>,
    edges: BTreeMap<u64, Arc<Edge>>,
    /// How many links the latest survey found.
    surveyed: usize,
}

fn key(block: &Arc<dyn Node>) -> usize {
    rank(address(block))
}

impl Known {
    pub(super) fn new(root: Arc<dyn Node>) -> Arc<Self> {
        Arc::new(Self { root, memory: Mutex::default(), beyond: Mutex::default() })
    }

    fn lock(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Also learns what the survey finds, and forgets what it no longer does.
    pub(super) fn survey(self: &Arc<Self>) -> Survey {
        let before = self.lock().clone();
        let survey = Survey::of(self.root.clone(), before.edges.values());
        let mut memory = self.lock();
        for (id, edge) in &before.edges {
            if edge.is_undone() || !survey.contains(&edge.source) {
                memory.edges.remove(id);
            }
        }
        for (key, _) in before.blocks.iter().filter(|(_, block)| !survey.contains(block)) {
            memory.blocks.remove(key);
        }
        memory.surveyed = survey.edges.len();
        drop(memory);
        self.learn(vec![self.root.clone()], survey.edges.clone());
        survey
    }

    pub(super) fn stages(&self, survey: &Survey) -> Stages {
        let stages = Stages::around(survey);
        let mut beyond = stages.all[survey.blocks.len()..].to_vec();
        std::mem::swap(
            &mut *self.beyond.lock().unwrap_or_else(PoisonError::into_inner),
            &mut beyond,
        );
        stages
    }

    /// Forgets the buffers of a broadcast's receivers that have come and gone.
    fn forget_subscribers(&self, survey: &Survey) {
        let sources: HashSet<usize> =
            survey.edges.iter().map(|edge| address(&edge.source)).collect();
        let mut memory = self.lock();
        for edge in survey
            .edges
            .iter()
            .filter(|edge| !edge.pulled && !sources.contains(&address(&edge.target)))
        {
            let target = &survey.blocks[survey.position(&edge.target)].state;
            if target.needs_reader && target.done && target.cause.is_none() {
                memory.edges.remove(&edge.id);
                memory.blocks.remove(&key(&edge.target));
                memory.surveyed = memory.surveyed.saturating_sub(1);
            }
        }
    }

    /// Remembers these, and all that is linked to those blocks that are new to it.
    fn learn(self: &Arc<Self>, mut blocks: Vec<Arc<dyn Node>>, mut edges: Vec<Arc<Edge>>) {
        loop {
            if let Some(edge) = edges.pop() {
                self.lock().edges.entry(edge.id).or_insert_with(|| edge.clone());
                blocks.extend([edge.source.clone(), edge.target.clone()]);
            }
            let Some(block) = blocks.pop() else { return };
            if self.lock().blocks.insert(key(&block), block.clone()).is_none() {
                edges.extend(block.observe_links(Arc::downgrade(self) as _));
            }
        }
    }
}

impl LinkObserver for Known {
    fn linked(self: Arc<Self>, edge: &Arc<Edge>) {
        let memory = self.lock();
        // A block that it has forgotten still tells it.
        let is_news =
            [&edge.source, &edge.target].iter().any(|end| memory.blocks.contains_key(&key(end)));
        // So links that are undone do not pile up, though nobody asks for a survey.
        let has_doubled = memory.edges.len() > 2 * memory.surveyed + 16;
        drop(memory);
        if is_news {
            self.learn(Vec::new(), vec![edge.clone()]);
        }
        if has_doubled {
            self.forget_subscribers(&self.survey());
        }
    }
}
