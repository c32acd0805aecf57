//! Works out from a pipeline's stages which of its sources must not read ahead freely.
//!
//! A backward pass finds for each stage what the stages after it may do: stop early, or zip and
//! then stop. A forward pass then chooses each stage's [`PullMode`]. The module `pacing` explains
//! the cases, and enforces the plan.

use concrt_scheduler::Event;

use super::options::{Consumption, PullMode};
use super::reading::is_shared_queue;
use super::stage::StageDefinition;
use crate::api::StageDefaults;
use crate::block::Block;
use crate::stage::OnError;

/// What is known about the stages after a given one.
#[derive(Clone, Copy, Default)]
struct LaterStages {
    /// How many of the stage's results they use at most.
    limit: Option<usize>,
    /// Whether one of them may stop early.
    may_stop: bool,
    /// Whether one of them may stop early, and none before that one consumes its whole input.
    needs_pacing: bool,
    /// Whether one of them is a zip with an `until`, whose sides must catch up with each other.
    needs_catch_up: bool,
    /// Whether the next stage is a merge or a zip, which takes only the messages that it can use.
    next_is_junction: bool,
}

/// What the forward pass knows about a chain of stages.
#[derive(Clone, Copy, PartialEq, Eq)]
struct ChainPlan {
    pull_mode: PullMode,
    /// Whether the chain ends in a block other than the user's source, so that messages leave the
    /// source before the next stage takes them.
    has_left_source: bool,
}

/// Sets each source's cutoff and each stage's pacing role. Returns whether a pacer is needed.
pub(super) fn plan_pacing(stages: &mut [StageDefinition<'_>], defaults: &StageDefaults) -> bool {
    if !stages.iter().any(|stage| stage.properties.consumption.may_stop()) {
        return false;
    }
    let later_stages = plan_backward(stages, defaults);
    plan_forward(stages, &later_stages)
}

/// Returns what is known about the stages after each one, and sets the options that follow directly
/// from that.
fn plan_backward(stages: &mut [StageDefinition<'_>], defaults: &StageDefaults) -> Vec<LaterStages> {
    // One entry for each chain whose last stage is still to be visited.
    let mut unvisited = vec![LaterStages::default()];
    let mut later_stages = Vec::new();
    for StageDefinition { properties, options, reads, .. } in stages.iter_mut().rev() {
        let later = unvisited.pop().expect("each stage leads into one other");
        let skips_errors = options.skips_errors
            || (properties.may_skip && !matches!(defaults.on_error, OnError::Fail));
        // A limit on the results also limits the messages only if each message produces a result.
        let later_limit = later.limit.filter(|_| properties.is_one_for_one && !skips_errors);
        let consumption = properties.consumption;
        let may_stop = consumption.may_stop();
        let for_inputs = LaterStages {
            limit: later_limit.into_iter().chain(consumption.limit()).min(),
            may_stop: later.may_stop || may_stop,
            needs_pacing: (later.needs_pacing && consumption != Consumption::WholeInput)
                || may_stop,
            needs_catch_up: later.needs_catch_up
                || (consumption == Consumption::Zip && !options.early_stop.stops.is_empty()),
            next_is_junction: properties.inputs > 1,
        };
        unvisited.extend(std::iter::repeat_n(for_inputs, properties.inputs));

        // An iterator or a stream counts its own items. A user's block is limited by a gate.
        options.early_stop.limit = if reads.is_none() { later.limit } else { None };
        options.pacing.may_be_cut_short = later.may_stop;
        options.pacing.is_tracked =
            for_inputs.needs_pacing || for_inputs.needs_catch_up || later.needs_pacing;
        later_stages.push(later);
    }
    later_stages.reverse();
    later_stages
}

/// Chooses the stages that get a limit, and their pull modes. Returns whether there are any.
fn plan_forward(stages: &mut [StageDefinition<'_>], later_stages: &[LaterStages]) -> bool {
    let may_lack_partners = may_lack_partners(stages, later_stages);
    let mut chains: Vec<ChainPlan> = Vec::new();
    let mut needs_pacer = false;
    for (index, StageDefinition { properties, options, reads, .. }) in stages.iter_mut().enumerate()
    {
        let later = later_stages[index];
        let inputs = chains.split_off(chains.len() - properties.inputs);
        let strictest_input = inputs.iter().map(|input| input.pull_mode).max();
        let mut pull_mode = strictest_input.filter(|_| later.needs_pacing).unwrap_or_default();
        options.pacing.grants_credits = pull_mode == PullMode::OnDemand
            && properties.consumption == Consumption::Merge
            && inputs.contains(&ChainPlan { pull_mode: PullMode::OnDemand, has_left_source: true });

        // Only junctions and sources can have a limit.
        let mut has_limit = properties.inputs > 1;
        if properties.inputs == 0 && !properties.is_entrance {
            let is_read_on_demand = |queue: &Block| {
                is_shared_queue(queue) || (later.limit.is_some() && !queue.delivery().copies())
            };
            if later.needs_pacing && reads.as_deref().is_some_and(is_read_on_demand) {
                pull_mode = PullMode::OnDemand;
            } else if later.needs_pacing && reads.is_none() && may_lack_partners[index] {
                pull_mode = PullMode::OneAhead;
            }
            // A junction that reads the source directly applies the limit in the source's place.
            let needs_block = later.needs_catch_up
                || options.needs_block()
                || !options.early_stop.stops.is_empty();
            has_limit = needs_block || !later.next_is_junction;
            options.pacing.end_event = later.needs_catch_up.then(Event::new);
            options.early_stop.stops.extend(options.pacing.end_event.clone());
        }
        options.pacing.pull_mode = if has_limit { pull_mode } else { PullMode::Eager };
        needs_pacer |= options.pacing.is_paced();
        let has_left_source = properties.inputs > 0 || options.pacing.is_paced();
        chains.push(ChainPlan { pull_mode, has_left_source });
    }
    needs_pacer
}

/// Returns for each stage whether its messages may be left without partners: the stage is on one
/// side of a zip that an `until` stops, and the other side may go quiet.
fn may_lack_partners(stages: &[StageDefinition<'_>], later_stages: &[LaterStages]) -> Vec<bool> {
    let mut may_lack_partners = vec![false; stages.len()];
    // The index of the first stage of each chain so far.
    let mut starts = Vec::new();
    for (index, later) in later_stages.iter().enumerate() {
        let StageDefinition { properties, options, .. } = &stages[index];
        let inputs = starts.split_off(starts.len() - properties.inputs);
        starts.push(inputs.first().copied().unwrap_or(index));
        let is_zip = properties.consumption == Consumption::Zip;
        let has_stop = later.needs_catch_up || !options.early_stop.stops.is_empty();
        if !is_zip || !has_stop || properties.sending_side.is_some() {
            continue;
        }
        let left = inputs[0]..inputs[1];
        let right = inputs[1]..index;
        for (side, other) in [(left.clone(), right.clone()), (right, left)] {
            let is_bare_range = stages[side.end - 1].options.pacing.is_bare_range;
            if !is_bare_range && stages[other].iter().any(|stage| stage.properties.may_go_quiet) {
                may_lack_partners[side].fill(true);
            }
        }
    }
    may_lack_partners
}
