//! One step of a stage: take a lane out, run user code with no lock held, and put the lane back.
//!
//! This file has the middle part. [`begin`] and [`end`] run before and after it, under the block's
//! lock.

mod begin;
mod end;

use std::sync::Arc;
use std::task::Poll;

use concrt_scheduler::internal::clock::Alarm;
use concrt_scheduler::internal::jobs::{Dispatch, has_processor, share_next_jobs};
use concrt_scheduler::{Context, Error, Result};

use super::events::{OperatorUpdate, TimerState};
use super::lane_state::LaneRunner;
use super::plan::Plan;
use super::{ALARM, Stage};
use crate::block::{Block, Locked, Phase, user_code};
use crate::budget::Access;
use crate::stage::call::OnError;
use crate::stage::operator::{AnyOperator, OperatorEvent};
use crate::stage::step_length::StepLength;

/// After this many steps, a thread whose calls sleep is offered to other work.
const SLEEPING_STEPS: usize = 64;

/// A step whose lane has been taken out of the block.
struct RunningStep {
    lane_index: usize,
    runner: Box<LaneRunner>,
    is_keying: bool,
    /// The step is likely to take longer than waking another worker does.
    is_long: bool,
    /// How many messages the step has begun with.
    count: usize,
    /// How much room for results the step has begun with.
    room: usize,
    /// After the calls, the operator is asked what it holds, and its timer is set.
    reports_holdings: bool,
    outcome: StepOutcome,
    update: OperatorUpdate,
}

/// Whether the last call of a step has failed.
pub(super) enum StepOutcome {
    Succeeded,
    /// The call has failed, and its error was skipped or reported.
    Skipped,
    /// The call's error fails the block.
    Fatal(Error),
}

impl StepOutcome {
    /// Applies the error `policy`, and waits until a report of the error is sent.
    fn of_error(error: Error, policy: &OnError, block: &Block) -> Self {
        policy.apply(block.name(), error).settle(block).map_or(Self::Skipped, Self::Fatal)
    }

    pub(super) fn has_failed(&self) -> bool {
        !matches!(self, Self::Succeeded)
    }

    fn is_fatal(&self) -> bool {
        matches!(self, Self::Fatal(_))
    }

    fn into_fatal(self) -> Option<Error> {
        if let Self::Fatal(error) = self { Some(error) } else { None }
    }
}

/// Carries out `plan`: takes a lane out, commits, makes the calls, locks again, and puts the lane
/// back. `local` is the operator, if that may not leave its thread. The caller commits.
#[inline]
pub(super) fn take_step<'a>(
    block: &'a Arc<Block>,
    mut state: Locked<'a>,
    plan: (Plan, Access),
    local: Option<&mut (dyn AnyOperator + '_)>,
) -> Locked<'a> {
    let (stage, store) = state.split::<Stage>();
    let (mut running_step, mut wrapper) = stage.begin_step(plan, block, store);
    // This worker is about to be busy, so any other turn that the commit queues is for another.
    block.commit_as(state, Dispatch::Share);
    if running_step.is_long {
        share_next_jobs();
    }

    wrapper.run(block, || running_step.perform(block, local));

    let mut state = block.lock();
    let (stage, store) = state.split::<Stage>();
    stage.end_step(running_step, &wrapper, block, store);
    if stage.is_finished(store) {
        stage.tear_down(store);
    }
    state
}

/// Takes several steps whose calls sleep, without holding a processor. Getting one back after each
/// step would cost more than a brief sleep does.
pub(super) fn take_sleeping_steps<'a>(block: &'a Arc<Block>, state: Locked<'a>) -> Locked<'a> {
    drop(state);
    Context::oversubscribe(|| {
        let mut state = block.lock();
        // The thread keeps its processor if the scheduler could not start another for it.
        let steps = if has_processor() { 1 } else { SLEEPING_STEPS };
        for _ in 0..steps {
            let (stage, store) = state.split::<Stage>();
            let Some(plan @ (Plan::Messages | Plan::Resume(_), _)) = stage.plan_step(store) else {
                break;
            };
            state = block.offer_if_due(take_step(block, state, plan, None));
            let (stage, store) = state.split::<Stage>();
            if store.life.phase() >= Phase::Halted || !stage.sleeps() {
                break;
            }
        }
        block.commit_as(state, Dispatch::Share);
    });
    block.lock()
}

impl RunningStep {
    /// Runs the user's code, with no lock held.
    #[inline]
    fn perform(&mut self, block: &Block, local: Option<&mut (dyn AnyOperator + '_)>) {
        let Self { runner, reports_holdings, outcome, update, .. } = self;
        let LaneRunner { lane, on_error, alarm, .. } = &mut **runner;
        let event = lane.step.event;
        let called = if event == Some(OperatorEvent::Timer) {
            user_code(|| poll_alarm(block, alarm)).and_then(|timer| timer).and_then(|timer| {
                let has_rung = timer == TimerState::Woken;
                update.timer = Some(if has_rung { TimerState::Off } else { timer });
                if has_rung {
                    *alarm = Alarm::default();
                    lane.call(local)?;
                }
                Ok(())
            })
        } else {
            lane.call(local)
        };

        if let Err(error) = called {
            // At the close there is no message to skip, and a failed finish must not pass for
            // success.
            let policy =
                if event == Some(OperatorEvent::Close) { &OnError::Fail } else { &*on_error };
            *outcome = StepOutcome::of_error(error, policy, block);
        }
        if *reports_holdings {
            let is_fatal = outcome.is_fatal();
            let asked = user_code(|| {
                // Even after a failure, since the operator may have given what it held just before.
                update.holdings = Some(lane.holdings());
                if let Some(deadline) = lane.step.requests.timer.filter(|_| !is_fatal) {
                    *alarm = Alarm::new(deadline);
                    update.timer = Some(poll_alarm(block, alarm)?);
                }
                Ok(())
            });
            if let Err(error) = asked.and_then(|asked| asked)
                && !is_fatal
            {
                *outcome = StepOutcome::of_error(error, &OnError::Fail, block);
            }
        }
    }
}

/// Has the block woken when `alarm` rings, and returns the state of the timer.
fn poll_alarm(block: &Block, alarm: &mut Alarm) -> Result<TimerState> {
    match alarm.poll(&Block::waker(block.weak(), ALARM)) {
        Poll::Ready(rung) => rung.map(|()| TimerState::Woken),
        Poll::Pending => Ok(if alarm.is_set() { TimerState::Set } else { TimerState::Off }),
    }
}

impl Stage {
    #[inline]
    fn step_length_of(&mut self, is_keying: bool) -> &mut StepLength {
        match &mut self.keying {
            Some(keying) if is_keying => &mut keying.step_length,
            _ => &mut self.step_length,
        }
    }
}
