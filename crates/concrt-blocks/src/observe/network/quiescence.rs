//! Finds out whether a run's stages are *quiescent*, which means that they will not move again by
//! themselves.
//!
//! The search follows only what the stages wait for, and not every link. A block that merely shares
//! a target with them, or a timer that a later merge reads, may keep working while they are stuck.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use concrt_scheduler::internal::activity::Activity;

use super::survey::{address, links};
use crate::block::{Accounts, Block, Neighbor, as_block};
use crate::observe::external_stage::ExternalStage;

/// Describes stages that have no call running and no timer set, and wait for nothing that has.
pub(crate) struct Quiescence {
    /// The message counts of the stages, and of the blocks that they wait for. The blocks are
    /// inspected one by one, so only a second search with equal counts proves that nothing moves.
    pub(crate) accounts: Vec<Accounts>,
    /// Whether results wait for a handle or a `Receiver`, while no code is waiting that might mean
    /// to read them afterwards.
    pub(crate) awaits_only_a_reader: bool,
}

/// Why the search visits a block or an agent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Dependency {
    /// Code or a join waits for it, perhaps for a message, so the search also follows its inputs.
    Awaited,
    /// Only its own progress matters, and that of whatever takes its results.
    Progress,
}

/// Returns `None` if one of the `stages` is working, or something that they wait for is.
pub(crate) fn detect_quiescence(stages: &[Arc<Block>]) -> Option<Quiescence> {
    let mut unvisited: Vec<(Arc<dyn Activity>, Dependency)> =
        stages.iter().map(|stage| (stage.clone() as _, Dependency::Progress)).collect();
    let mut seen = HashSet::new();
    let mut accounts = Vec::new();
    let mut awaits_a_reader = false;
    let mut has_waiting_code = false;
    while let Some((activity, dependency)) = unvisited.pop() {
        if !seen.insert((address(&activity), dependency)) {
            continue;
        }
        if activity.is_running() {
            return None;
        }
        // What the activity's code waits for, and for a block also what its consumer waits for.
        let mut awaited = Vec::new();
        awaited.extend(activity.awaited().and_then(|wait| wait.object.upgrade()));
        for related in activity.related(usize::MAX) {
            unvisited.push((related, Dependency::Progress));
        }

        if let Some(block) = as_block(&*activity) {
            let state = block.inspect(usize::MAX);
            if (state.is_calling && !state.awaits_only_events) || state.has_timer || state.ticks {
                return None;
            }
            has_waiting_code |= state.awaits_only_events;
            accounts.push(state.accounts);
            if dependency == Dependency::Awaited {
                for link in links(&state.inputs) {
                    unvisited.push((link.source.clone(), Dependency::Awaited));
                }
            }
            if state.has_results {
                for link in links(&state.outputs) {
                    // A join that leaves the results here may be waiting for its other inputs.
                    let dependency =
                        if link.pulled { Dependency::Awaited } else { Dependency::Progress };
                    unvisited.push((link.target.clone(), dependency));
                }
                if let Some(receiver) = state.receiver.as_ref().and_then(Weak::upgrade) {
                    unvisited.push((receiver, Dependency::Progress));
                }
                awaits_a_reader |= state.awaits_a_receiver
                    && state.live_readers == 0
                    && links(&state.outputs).next().is_none();
            }
            for neighbor in block.neighbors() {
                let Neighbor::Participant(stage) = neighbor else { continue };
                let stage = ExternalStage::downcast(stage);
                if stage.is_running_consumer() {
                    return None;
                }
                has_waiting_code |= stage.awaits_an_event();
                awaited.extend(stage.awaited());
            }
        }
        has_waiting_code |= !awaited.is_empty();
        unvisited.extend(awaited.into_iter().map(|object| (object, Dependency::Awaited)));
    }
    let awaits_only_a_reader = awaits_a_reader && !has_waiting_code && !has_waiting_sender(stages);
    Some(Quiescence { accounts, awaits_only_a_reader })
}

/// Whether code, and not just a link, waits to send to one of the `stages` or to a block upstream
/// of them.
fn has_waiting_sender(stages: &[Arc<Block>]) -> bool {
    let mut unvisited = stages.to_vec();
    let mut seen = HashSet::new();
    while let Some(block) = unvisited.pop() {
        if !seen.insert(address(&block)) {
            continue;
        }
        let state = block.inspect(usize::MAX);
        let sources: Vec<_> = links(&state.inputs).map(|link| link.source.clone()).collect();
        let is_linked_source = |sender: &Weak<dyn Activity>| {
            sources.iter().any(|source| address(source) == sender.as_ptr().addr())
        };
        if !state.senders.iter().all(|sender| sender.as_ref().is_some_and(is_linked_source)) {
            return true;
        }
        unvisited.extend(sources);
    }
    false
}
