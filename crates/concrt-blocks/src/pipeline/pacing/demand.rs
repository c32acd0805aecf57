//! Works out how many more results of each block are sure to be needed, and raises the limits to
//! match.

use super::graph::{GraphState, PacedBlock, PacedGraph, UNLIMITED, remaining};
use super::supply::Supply;
use crate::block::{Inspection, Phase, ResultLimit};
use crate::pipeline::options::{Consumption, PullMode};

/// How many more of a block's results the next block needs, including those that are ready for it.
#[derive(Clone, Copy)]
pub(super) struct ResultDemand {
    /// How many results are sure to be used. Any more might be lost to a stage that stops early.
    pub(super) certain: u64,
    /// Set if the block is a zip that is stopping, or leads to one.
    pub(super) partners: Option<PartnerDemand>,
    /// Whether the demand can rise only by one at a time, which the profile points out.
    is_stepwise: bool,
}

/// The results that are needed to pair the messages which were pulled before an `until` event.
#[derive(Clone, Copy)]
pub(super) struct PartnerDemand {
    pub(super) count: u64,
    /// The index of the last stopping zip that the results lead to.
    pub(super) zip: usize,
}

/// Returns the demand on each block, worked out from the last to the first. `is_stopping` says for
/// each block whether it is a zip whose `until` event is set.
pub(super) fn demands(
    graph: &PacedGraph,
    states: &GraphState,
    supplies: &[Supply],
    is_stopping: &[bool],
) -> Vec<ResultDemand> {
    let unlimited = ResultDemand { certain: UNLIMITED, partners: None, is_stepwise: false };
    let mut demands = vec![unlimited; graph.blocks.len()];
    for (index, block) in graph.blocks.iter().enumerate().rev() {
        let Some(state) = states.get(index) else { continue };
        if is_stopping[index] {
            demands[index].partners.get_or_insert(PartnerDemand { count: 0, zip: index });
        }
        let mut on_block = demands[index];
        if block.role.is_side_gate {
            on_block = demand_on_side_gate(graph, index, state, on_block);
        }
        let on_inputs = demand_on_inputs(block.consumption, state, on_block);
        for (side, &input) in block.inputs.iter().enumerate() {
            demands[input] = if block.consumption == Consumption::Zip {
                demand_on_zip_side(graph, states, supplies, (block, state), side, on_inputs)
            } else if state.would_take_from(&graph.blocks[input].block) {
                on_inputs
            } else {
                ResultDemand { certain: 0, ..on_inputs }
            };
        }
    }
    demands
}

/// Replaces the merge's `demand` on the side gate at `index` with what the gate's credits allow.
fn demand_on_side_gate(
    graph: &PacedGraph,
    index: usize,
    state: &Inspection,
    mut demand: ResultDemand,
) -> ResultDemand {
    let pull_mode = graph.pull_modes[graph.blocks[index].inputs[0]];
    demand.certain = if pull_mode == PullMode::OneAhead {
        // Such a side gets a credit only when it has a result, since its iterator may block. So it
        // must produce that result without one.
        1 + state.accounts.held()
    } else {
        remaining(graph.limits[index], state.accounts.delivered())
    };
    if pull_mode == PullMode::OnDemand
        && let Some(partners) = &mut demand.partners
    {
        partners.count = partners.count.min(demand.certain);
    }
    demand
}

/// Turns the `demand` on a block in this `state` into the demand on each of its inputs.
fn demand_on_inputs(
    consumption: Consumption,
    state: &Inspection,
    demand: ResultDemand,
) -> ResultDemand {
    let needed =
        |wanted| messages_needed(consumption, state, remaining(wanted, state.accounts.held()));
    let certain = needed(demand.certain);
    let partners = demand.partners.map(|partners| {
        // A stage that needs its whole input gets nothing more, or an endless source would never
        // stop.
        let count = needed(partners.count);
        PartnerDemand { count: if count == UNLIMITED { 0 } else { count }, ..partners }
    });
    let asks_one_at_a_time =
        matches!(consumption, Consumption::Unknown | Consumption::TakeWhile | Consumption::Merge);
    let is_stepwise = demand.is_stepwise || (asks_one_at_a_time && certain != UNLIMITED);
    ResultDemand { certain, partners, is_stepwise }
}

/// Returns how many more messages a block in this `state` is sure to need from each input, to
/// produce this many more `results`. For a zip, this ignores whether the messages have partners.
fn messages_needed(consumption: Consumption, state: &Inspection, results: u64) -> u64 {
    let in_hand = state.in_hand();
    let is_idle = in_hand == 0 && !state.is_active && (state.withheld == 0 || !state.has_results);
    let one_if_idle = u64::from(results > 0 && is_idle);
    match consumption {
        _ if state.phase != Phase::Open => 0,
        Consumption::Take(count) => {
            let left_to_take = (count as u64).saturating_sub(state.accounts.accepted());
            remaining(results, in_hand).min(left_to_take)
        }
        Consumption::TakeWhile => one_if_idle,
        Consumption::WholeInput if results > 0 => UNLIMITED,
        _ if results == UNLIMITED && consumption != Consumption::Zip => UNLIMITED,
        Consumption::WholeInput => 0,
        Consumption::PerResult(count) => {
            let gathered = if count > 1 { state.withheld as u64 } else { 0 };
            remaining(results.saturating_mul(count as u64), in_hand + gathered)
        }
        Consumption::Unknown => one_if_idle,
        // While a junction is running, the messages that it has taken are in no block's counts.
        Consumption::Merge | Consumption::Zip if state.running_for.is_some() => 0,
        Consumption::Merge => results.min(1),
        Consumption::Zip => results,
    }
}

/// Adjusts the `demand` on one `side` of a zip to the partners that the other side has ready.
fn demand_on_zip_side(
    graph: &PacedGraph,
    states: &GraphState,
    supplies: &[Supply],
    (zip, zip_state): (&PacedBlock, &Inspection),
    side: usize,
    demand: ResultDemand,
) -> ResultDemand {
    let own = zip.inputs[side];
    let other = zip.inputs[1 - side];
    let other_block = &graph.blocks[other];
    let other_mode = graph.pull_modes[other];

    let mut partners = match states.get(other) {
        // While the zip is running, the messages that it has taken are in no block's counts.
        _ if zip_state.running_for.is_some() => 0,
        Some(Inspection { accounts, .. }) if !other_block.is_user_block => {
            (accounts.delivered() + accounts.held()).saturating_sub(zip_state.accounts.produced())
        }
        // Inspect the block again, since the message that it had before may have been paired.
        _ => u64::from(other_block.block.inspect(0).has_results),
    };
    if supplies[other] == Supply::Pulled {
        partners = partners.max(1);
    }

    // If each side would wait for the other, the left one goes first, as in `Iterator::zip`.
    let goes_first = (side == 0 && other_mode == PullMode::OnDemand)
        || graph.pull_modes[own] == PullMode::OneAhead;
    let certain = demand.certain.min(partners.max(u64::from(goes_first)));

    // The numbers of a bare range need no partners. But a message that this side has already pulled
    // may be stuck until another side of a merge uses its credit, so that one is still asked for.
    let unpaired = if other_block.role.is_bare_range {
        partners.min(u64::from(supplies[own] == Supply::Pulled))
    } else {
        partners
    };
    ResultDemand {
        certain,
        partners: demand
            .partners
            .map(|later| PartnerDemand { count: later.count.max(unpaired), ..later }),
        is_stepwise: demand.is_stepwise
            || other_block.is_user_block
            || other_mode != PullMode::Eager,
    }
}

/// Raises the limits of the sources and junctions to match `demands`. Returns whether any rose.
pub(super) fn raise_limits(
    graph: &mut PacedGraph,
    states: &GraphState,
    demands: &[ResultDemand],
) -> bool {
    let mut has_raised = false;
    for (index, demand) in demands.iter().enumerate() {
        let role = &graph.blocks[index].role;
        // The limit of a side gate is set by its merge's credits.
        if !role.is_paced() || role.is_side_gate {
            continue;
        }
        let mut wanted = if role.follows_demand() { demand.certain } else { UNLIMITED };
        if role.end_event.is_some()
            && let Some(partners) = demand.partners
        {
            wanted = wanted.min(partners.count);
        }
        let accounts = states.accounts(index);
        let results = accounts.produced().saturating_add(remaining(wanted, accounts.held()));
        if results > graph.limits[index].max(accounts.produced()) {
            let is_stepwise = role.follows_demand() && demand.is_stepwise;
            graph.apply_limit(index, ResultLimit { results, is_stepwise });
            has_raised = true;
        }
    }
    has_raised
}
