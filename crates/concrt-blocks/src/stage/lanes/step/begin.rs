//! The beginning of a step: picks a lane and its messages, and takes the lane out of the block.

use std::sync::Arc;
use std::time::Instant;

use concrt_scheduler::internal::clock::busy_clock;

use super::{RunningStep, StepOutcome};
use crate::block::{Block, Store};
use crate::budget::Access;
use crate::stage::call::{CallScope, CallWrapper};
use crate::stage::lanes::events::OperatorUpdate;
use crate::stage::lanes::lane_state::LaneRunner;
use crate::stage::lanes::plan::Plan;
use crate::stage::lanes::{EVENT_LANE, Stage};
use crate::stage::operator::{OperatorEvent, Style};

impl Stage {
    /// Takes out the lane for `plan`, with its messages in its tray.
    #[inline]
    pub(super) fn begin_step(
        &mut self,
        (plan, access): (Plan, Access),
        block: &Arc<Block>,
        store: &mut Store,
    ) -> (RunningStep, CallWrapper) {
        let sleeps = self.sleeps() && plan != Plan::Keys;
        let (index, event, began) = match plan {
            Plan::Messages => self.take_messages(access, block, store),
            Plan::Keys => self.take_unkeyed(store),
            Plan::Resume(index) => {
                self.stalled.retain(|&other| other != index);
                (index, Some(OperatorEvent::Resume), self.start_timing(usize::MAX, store))
            }
            Plan::Event(event) => {
                self.idle.retain(|&other| other != EVENT_LANE);
                (EVENT_LANE, Some(event), None)
            }
            Plan::TearDown => unreachable!("it is no step"),
        };
        let is_keying = plan == Plan::Keys;
        let is_wide = self.is_wide();
        if index == EVENT_LANE && event != Some(OperatorEvent::Prune) {
            self.events.begin_step(event, store);
        }

        let mut runner = self.lanes[index].runner.take().expect("the lane is not in a step");
        let count = self.messages.len();
        if event.is_none() {
            self.lanes[index].taken.begin(&mut self.messages);
        }
        self.prepare(&mut runner, index, plan, event, store);
        let room = runner.lane.step.room;
        runner.lane.step.slots = count.max(room);
        runner.lane.tray.load(&mut self.messages.chunk.messages);

        let lane = &mut self.lanes[index];
        lane.since = busy_clock();
        let scope =
            is_wide.then(|| lane.scope.get_or_insert_with(|| CallScope::new(block)).clone());
        self.running += 1;
        let is_function = self.shape.style == Style::Function && event.is_none();
        let flushes_if_slow = count > 1 || !is_function || self.exclusive == Some(index);
        if flushes_if_slow {
            self.unflushed.push(index);
        }
        self.flow.tune(self.lane_use(), store);

        let reports_holdings =
            index == EVENT_LANE && (self.keying.is_some() || (!is_function && !is_wide));
        let mut wrapper = CallWrapper::new(began, store.metering.take_sample());
        wrapper.flushes_if_slow = flushes_if_slow;
        wrapper.sleeps = sleeps;
        wrapper.scope = scope;
        let is_long = began.is_some() && self.step_length_of(is_keying).is_long(count.max(room));
        let running_step = RunningStep {
            lane_index: index,
            runner,
            is_keying,
            is_long,
            count,
            room,
            reports_holdings,
            outcome: StepOutcome::Succeeded,
            update: OperatorUpdate::default(),
        };
        (running_step, wrapper)
    }

    /// Fits the step's length to the capacity, and starts timing the step if there is something to
    /// learn.
    #[inline]
    fn start_timing(&mut self, available: usize, store: &Store) -> Option<Instant> {
        let lanes = if self.prefers_one_lane() { 2 } else { self.flow.tuning.width() };
        let capacity = store.size();
        self.step_length.start(available, if lanes > 1 { capacity / lanes } else { capacity })
    }

    /// Picks an idle lane, and moves the messages of its next step to the scratch space. Returns
    /// the lane's index, no event, and the start time if the step is timed.
    #[inline]
    fn take_messages(
        &mut self,
        access: Access,
        block: &Block,
        store: &Store,
    ) -> (usize, Option<OperatorEvent>, Option<Instant>) {
        let ready = self.flow.backlog.ready();
        let began = self.start_timing(ready + self.running, store);
        let index = self.idle.pop().unwrap_or_else(|| self.add_lane(None, &block.weak()));
        let count = if access == Access::Exempt && self.flow.is_ordered() {
            1
        } else if self.is_wide() && !self.prefers_one_lane() {
            let lanes = self.lane_use();
            let sharers = self.flow.free_lanes(lanes).saturating_add(lanes.calling);
            // An eager operator's steps are measured in results. If a lane took as many messages,
            // the next lane would run out of room long before its results could leave.
            let accounts = &store.accounts;
            let results_each = (accounts.produced() / accounts.processed().max(1)).max(1);
            let fitting = (self.step_length.limit() as u64 / results_each).max(1);
            self.step_length.share(ready, sharers).min(fitting as usize)
        } else {
            self.events.ahead_of_timer(store).unwrap_or(ready).min(self.step_length.limit())
        };
        if self.flow.backlog.is_keyed() {
            self.take_by_key(index, count);
        } else {
            self.flow.backlog.take(count, count, &mut self.messages);
        }
        if self.prefers_one_lane() {
            self.exclusive = Some(index);
        }
        (index, None, began)
    }

    /// Fills in what the lane's operator is told for this step: the event, the weights and keys of
    /// its messages, and the room for its results.
    #[inline]
    fn prepare(
        &mut self,
        runner: &mut LaneRunner,
        lane_index: usize,
        plan: Plan,
        event: Option<OperatorEvent>,
        store: &Store,
    ) {
        let step = &mut runner.lane.step;
        let taken = &self.lanes[lane_index].taken;
        step.event = event;
        step.is_unread = store.is_unread();
        step.is_failing = store.life.cause().is_some();
        if runner.charging.is_some() {
            step.charging = runner.charging.clone().filter(|_| plan != Plan::Keys);
        }

        step.weights.clear();
        step.latest_weight = match event {
            Some(_) if taken.len() > 0 => taken.columns.weight(1) as usize,
            Some(_) => self.events.latest_weight,
            None => 1,
        };
        if event.is_none() && self.shape.style != Style::Function {
            step.weights.extend(taken.columns.weights());
        }

        let is_eager = matches!(self.shape.style, Style::Eager | Style::Async);
        step.room = match event {
            None if is_eager => {
                let heaviest = step.weights.iter().copied().max().unwrap_or(1);
                // Several lanes share the room.
                let most = if self.is_wide() {
                    self.step_length.most()
                } else {
                    self.step_length.longest()
                };
                self.room(taken.number(0), heaviest, store).left.min(most)
            }
            Some(OperatorEvent::Resume) if is_eager => {
                self.room_of(lane_index, store).left.min(self.step_length.limit())
            }
            Some(_) if is_eager || self.keying.is_some() => {
                self.room_of(lane_index, store).left.min(self.step_length.longest())
            }
            _ => 0,
        };
        if self.keying.is_some() {
            self.list_keys(lane_index, step);
        }
    }
}
