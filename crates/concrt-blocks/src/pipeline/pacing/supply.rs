//! Works out which blocks could produce a result if their limits were raised.

use super::graph::{GraphState, PacedGraph};
use crate::pipeline::options::{Consumption, PullMode};

/// What a block could produce if its limits allowed. A greater value is more certain.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Supply {
    /// Nothing, until a source gets more messages.
    Empty,
    /// A result is ready or on its way, or a queue has a message for one.
    Likely,
    /// A message that the run has already pulled from its source waits behind a limit.
    Pulled,
}

/// Returns the supply of each block, worked out from the first to the last.
pub(super) fn supplies(graph: &PacedGraph, states: &GraphState) -> Vec<Supply> {
    let mut supplies = vec![Supply::Empty; graph.blocks.len()];
    let has_pulled =
        |&input: &usize| !graph.blocks[input].is_user_block && states.has_results(input);
    for (index, block) in graph.blocks.iter().enumerate() {
        let Some(state) = states.get(index) else { continue };
        // Work in progress counts only in a chain that is pulled on demand. A chain that reads
        // ahead may stay busy forever without a result, and must not keep a merge's credit.
        let is_on_demand = graph.pull_modes[index] == PullMode::OnDemand;
        let is_busy = state.is_active || state.has_timer || state.in_hand() > 0;
        let mut supply = if block.role.follows_demand()
            && state.has_offer
            && block.inputs.iter().any(has_pulled)
        {
            Supply::Pulled
        } else if state.has_results || state.has_offer || (is_on_demand && is_busy) {
            Supply::Likely
        } else {
            Supply::Empty
        };
        if is_on_demand {
            let inputs = block.inputs.iter().map(|&input| match supplies[input] {
                _ if !state.would_take_from(&graph.blocks[input].block) => Supply::Empty,
                Supply::Empty if is_paused(graph, states, input) => Supply::Likely,
                supply => supply,
            });
            let of_inputs =
                if block.consumption == Consumption::Zip { inputs.min() } else { inputs.max() };
            supply = supply.max(of_inputs.unwrap_or(Supply::Empty));
        }
        supplies[index] = supply;
    }
    supplies
}

/// Whether the block at `index` ends a chain that is read one message ahead, and has nothing only
/// because its source has not been allowed to produce that message.
fn is_paused(graph: &PacedGraph, states: &GraphState, index: usize) -> bool {
    if graph.pull_modes[index] != PullMode::OneAhead {
        return false;
    }
    let is_source_at_limit = |&block: &usize| {
        graph.blocks[block].inputs.is_empty()
            && states.get(block).is_some_and(|state| {
                !state.has_ended && state.accounts.produced() >= graph.limits[block]
            })
    };
    let is_active = |&block: &usize| states.get(block).is_some_and(|state| state.is_active);
    let chain = graph.upstream(index);
    chain.iter().any(is_source_at_limit) && !chain.iter().any(is_active)
}
