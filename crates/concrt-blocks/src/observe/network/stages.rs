//! Finds the stages of a network's profile.
//!
//! Beside the network's blocks, the stages are the agents that are tied to those blocks, a
//! pipeline's consumer, the targets of `tee` and the like, and everything that these lead to.

use std::collections::HashSet;
use std::sync::Arc;

use super::survey::{Survey, SurveyedBlock};
use crate::block::{Block, Neighbor, Side};
use crate::observe::external_stage::ExternalStage;
use crate::observe::profile::{Metered, Profile, stage_address};

#[derive(Default)]
pub(super) struct ProfileStages {
    /// The stages. The blocks of the network's survey come first, in the survey's order.
    pub(super) all: Vec<Arc<dyn Metered>>,
    /// The addresses of each source and its target. The survey's links come first, in its order.
    pub(super) edges: Vec<[usize; 2]>,
    /// The addresses of the stages in `all`.
    seen: HashSet<usize>,
}

impl ProfileStages {
    pub(super) fn around(survey: &Survey) -> Self {
        let mut stages = Self::default();
        let mut unvisited = stages.add_survey(survey);
        while let Some(block) = unvisited.pop() {
            for neighbor in block.neighbors() {
                // A stage whose code sends or receives without a link, and the blocks that it uses.
                let (stage, used_blocks) = match neighbor {
                    Neighbor::Target(target) => {
                        let Some(target) = target.upgrade() else { continue };
                        (stage_address(&*block), vec![(Side::Sender, target)])
                    }
                    Neighbor::Participant(external) => {
                        let external = ExternalStage::downcast(external);
                        if !stages.add(external.clone()) {
                            continue;
                        }
                        (stage_address(&*external), external.blocks())
                    }
                    Neighbor::SendingStage(_) | Neighbor::Errors(_) | Neighbor::ReadAt(_) => {
                        continue;
                    }
                };
                for (side, used) in used_blocks {
                    let used_address = stage_address(&*used);
                    if !stages.seen.contains(&used_address) {
                        unvisited.extend(stages.add_survey(&Survey::around(used)));
                    }
                    stages.edges.push(match side {
                        Side::Sender => [stage, used_address],
                        Side::Receiver => [used_address, stage],
                    });
                }
            }
        }
        stages
    }

    /// Adds `stage` if it is new, and returns whether it was.
    fn add(&mut self, stage: Arc<dyn Metered>) -> bool {
        let is_new = self.seen.insert(stage_address(&*stage));
        if is_new {
            self.all.push(stage);
        }
        is_new
    }

    /// Adds the blocks and links of `survey`. Returns the new blocks in reverse order, so that a
    /// stack pops them in flow order.
    fn add_survey(&mut self, survey: &Survey) -> Vec<Arc<Block>> {
        for edge in &survey.edges {
            self.edges.push([stage_address(&*edge.source), stage_address(&*edge.target)]);
        }
        let mut new_blocks = Vec::new();
        for SurveyedBlock { block, .. } in &survey.blocks {
            if self.add(block.clone()) {
                new_blocks.push(block.clone());
            }
        }
        new_blocks.reverse();
        new_blocks
    }

    pub(super) fn profile(&self) -> Profile {
        Profile::new(self.all.iter().map(|stage| stage.read()).collect(), &self.edges)
    }
}
