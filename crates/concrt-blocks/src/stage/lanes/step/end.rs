//! The end of a step: collects a lane's results, records how its last call went, and puts the lane
//! back. A step whose call is slow is cut short, and its results are collected early.

use super::{RunningStep, StepOutcome};
use crate::block::{Block, Kind, Phase, Role, Store};
use crate::chunk::Buffer;
use crate::stage::call::CallWrapper;
use crate::stage::emitter::{Requests, Until};
use crate::stage::lanes::lane_state::{LaneState, Suspension};
use crate::stage::lanes::{EVENT_LANE, Prune, Stage};
use crate::stage::operator::{OperatorEvent, Style};

/// The message number that a call for an event counts as, so that any cancellation includes the
/// call. `u64::MAX` itself stands for "nothing is canceled".
const AFTER_ALL_MESSAGES: u64 = u64::MAX - 1;

impl Stage {
    /// Records that a lane has finished `count` more messages, and passes on their results, which
    /// are in the scratch space.
    #[inline]
    fn collect(&mut self, lane_index: usize, count: usize, store: &mut Store) {
        // A batch weighs as many as it has messages, unless the block weighs those too.
        let given = if self.events.counts_weights() {
            (self.results.weight() as usize).max(self.results.len())
        } else {
            self.results.len()
        };
        let taken = &mut self.lanes[lane_index].taken;
        let is_function = self.shape.style == Style::Function;
        if count > 0 && !is_function {
            self.events.latest_weight =
                (taken.columns.weight(count) - taken.columns.weight(count - 1)) as usize;
        }
        let charges = self.flow.finish(taken, count, &mut self.results, is_function, store);
        self.events.note_progress(count, charges, given, store);
    }

    /// Stops each running step after its current call, collects its results so far, and takes back
    /// the messages that it has not begun. Returns whether anything was freed.
    pub(in crate::stage::lanes) fn cut_steps(&mut self, store: &mut Store) -> bool {
        let exclusive = self.exclusive.take_if(|_| self.flow.tuning.most() > 1);
        let mut found = exclusive.is_some() && self.flow.backlog.ready() > 0;
        for position in 0..self.unflushed.len() {
            let index = self.unflushed[position];
            let LaneState { tray, taken, .. } = &mut self.lanes[index];
            tray.cut();
            if index == EVENT_LANE && self.keying.is_some() && taken.len() > 0 {
                // The keys of the keyer's messages are still in its lane.
                continue;
            }
            let mut untaken = Buffer::default();
            tray.take_back(&mut untaken);
            let finished = tray.collect(&mut self.results);
            found |= finished > 0 || !untaken.is_empty() || !self.results.is_empty();
            self.flow.put_back(taken, &mut untaken, store);
            self.collect(index, finished, store);
        }
        // A call may go on giving results. With several lanes, only an eager operator's can.
        if self.is_wide() && self.shape.style == Style::Function {
            self.unflushed.clear();
        }
        found
    }

    /// Puts a lane back, and records all that has come of its step.
    #[inline]
    pub(super) fn end_step(
        &mut self,
        running_step: RunningStep,
        wrapper: &CallWrapper,
        block: &Block,
        store: &mut Store,
    ) {
        let RunningStep { lane_index, mut runner, is_keying, count, room, outcome, update, .. } =
            running_step;
        self.running -= 1;
        self.unflushed.retain(|&other| other != lane_index);
        if self.exclusive == Some(lane_index) {
            self.exclusive = None;
        }
        let lane = &mut runner.lane;
        let event = lane.step.event;
        let requests = std::mem::take(&mut lane.step.requests);

        let finished = lane.unload(&mut self.results, &mut self.messages.chunk.messages);
        let begun = if is_keying { lane.step.keys.len() } else { count - self.messages.len() };
        if is_keying {
            self.end_keying(&mut lane.step, outcome, store);
        } else {
            let taken = &mut self.lanes[lane_index].taken;
            self.flow.put_back(taken, &mut self.messages.chunk.messages, store);
            self.collect(lane_index, finished, store);
            let LaneState { taken, suspension, .. } = &mut self.lanes[lane_index];
            *suspension = None;
            if outcome.has_failed() || requests.suspend.is_some() || taken.len() > 0 {
                self.end_call(lane_index, requests.suspend, outcome, store);
            }
            if self.lanes[lane_index].suspension.is_some() {
                self.stalled.push(lane_index);
            } else if lane_index != EVENT_LANE || self.keying.is_none() {
                self.idle.push(lane_index);
            }
        }

        if let Some(took) = wrapper.took {
            self.step_length_of(is_keying).learn(begun.max(room - lane.step.room), took);
        }
        if let Some(sample) = &wrapper.sample {
            store.metering.add_sample(sample.usage);
            if self.role == Role::Parallel && !is_keying {
                self.flow.tuning.add_sample(sample, block.spawner());
            }
        }
        self.lanes[lane_index].runner = Some(runner);
        if let Some(scope) = &self.lanes[lane_index].scope {
            self.flow.tuning.count_retries(scope.take_retries());
        }
        if lane_index == EVENT_LANE && event != Some(OperatorEvent::Prune) {
            self.events.end_step(event, update, store);
        }
        self.flow.return_budget_grant(store);
        self.flow.tune(self.lane_use(), store);
        self.apply_requests(requests, block, store);
    }

    /// Deals with the last call of a step, which has failed or suspended and so has not finished
    /// its message.
    fn end_call(
        &mut self,
        lane_index: usize,
        suspend: Option<Until>,
        outcome: StepOutcome,
        store: &mut Store,
    ) {
        let count = self.lanes[lane_index].taken.len();
        let number = self.lanes[lane_index].taken.number(0);
        let is_fatal = outcome.is_fatal();
        if outcome.has_failed() && count > 0 {
            self.flow.fail(number, outcome.into_fatal(), store);
        } else if outcome.has_failed() {
            // The call was for an event, so no message has failed.
            store.accounts.count_errors(1);
            if let StepOutcome::Fatal(error) = outcome {
                store.fail(Phase::Halted, error);
            }
        }

        let is_canceled =
            self.flow.is_canceled(if count > 0 { number } else { AFTER_ALL_MESSAGES });
        self.lanes[lane_index].suspension = match suspend.filter(|_| !is_fatal && !is_canceled) {
            None => None,
            Some(Until::Woken) => Some(Suspension::Pending),
            Some(Until::Room) if self.room_of(lane_index, store).left == 0 => {
                Some(Suspension::Full)
            }
            Some(Until::Room) => Some(Suspension::Yielded),
        };
        if self.lanes[lane_index].suspension.is_some() {
            return;
        }
        if suspend.is_some() && !is_fatal {
            let is_wide = self.is_wide();
            self.lanes[lane_index].abandon(is_wide, store);
        } else if count > 0 {
            self.collect(lane_index, count, store);
        }
    }

    /// Carries out what an operator has asked of its block.
    #[inline]
    fn apply_requests(&mut self, requests: Requests, block: &Block, store: &mut Store) {
        if requests.dropped > 0 {
            store.accounts.lose(requests.dropped);
        }
        if let Some(capacity) = requests.capacity {
            store.fix_capacity(capacity);
        }
        if requests.prune
            && let Some(keying) = &mut self.keying
        {
            keying.prune = Prune::Due;
        }
        if requests.wants_no_more {
            store.want_no_more();
            self.flow.backlog.drop_from(0, store);
        }
        if requests.close {
            block.close_itself(store);
        }
        if store.life.phase() >= Phase::Halted {
            self.halt(store);
        }
    }
}
