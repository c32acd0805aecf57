//! Waits for a whole network to end, and optionally drains it first.
//!
//! A drain waits until nothing moves, has one block release what it has gathered, and begins again.
//! Only when no block has anything left does it close the blocks, so that closing produces no
//! results that a closed block in a cycle would refuse.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use concrt_scheduler::internal::waits::Operation;
use concrt_scheduler::{Error, Result};

use super::alarm::StallAlarm;
use super::caller::CallerBlocks;
use super::downstream::Downstream;
use super::stall::explain_all;
use super::survey::{Survey, SurveyedBlock, links};
use super::tracker::NetworkTracker;
use crate::block::{
    Accounts, Block, Condition, Gathers, Inspection, Neighbor, Notice, Phase, Watch,
};

/// The operation behind `Network::wait` and `Network::drain`. It performs a queue of actions, and
/// surveys the network to plan more whenever the queue is empty.
pub(super) struct Shutdown<'a> {
    network: &'a Arc<NetworkTracker>,
    progress: ShutdownProgress,
    actions: VecDeque<ShutdownAction>,
    alarm: StallAlarm,
}

/// What the next round of planning is for.
enum ShutdownProgress {
    /// Work may still be in flight. The message counts are those of the previous survey.
    Draining(Vec<Accounts>),
    /// Some blocks may not have ended.
    Waiting,
    /// The last action has been planned.
    Completing,
}

enum ShutdownAction {
    /// Waits for a condition of one block.
    Await(Watch),
    /// Makes a join poll its sources.
    WakeJoin(Arc<Block>),
    /// Makes a block release what it has gathered.
    Release(Arc<Block>),
    Close(Arc<Block>),
    /// Waits for the readers, and for the blocks that get messages without a link.
    Complete(Pin<Box<dyn Future<Output = Result<()>> + Send>>),
}

impl<'a> Shutdown<'a> {
    pub(super) fn wait(network: &'a Arc<NetworkTracker>) -> Self {
        Self {
            network,
            progress: ShutdownProgress::Waiting,
            actions: VecDeque::new(),
            alarm: StallAlarm::default(),
        }
    }

    pub(super) fn drain(network: &'a Arc<NetworkTracker>) -> Self {
        Self { progress: ShutdownProgress::Draining(Vec::new()), ..Self::wait(network) }
    }

    /// Performs actions until one must wait, or the network has ended.
    fn advance(&mut self, waker: &Waker) -> Poll<Result<()>> {
        loop {
            if self.actions.is_empty() {
                self.plan()?;
            }
            match self.actions.front_mut() {
                // Stop at an error, since other blocks may wait forever for a failed one's results.
                Some(ShutdownAction::Await(watch)) => ready!(watch.poll(waker))?,
                Some(ShutdownAction::WakeJoin(block)) => block.wake(0),
                Some(ShutdownAction::Release(block)) => block.notify(Notice::Release),
                Some(ShutdownAction::Close(block)) => block.close(),
                Some(ShutdownAction::Complete(rest)) => {
                    ready!(rest.as_mut().poll(&mut Context::from_waker(waker)))?
                }
                None => return Poll::Ready(Ok(())),
            }
            self.actions.pop_front();
        }
    }

    /// Queues the next actions. The queue stays empty only if the network has ended.
    fn plan(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.progress, ShutdownProgress::Waiting) {
            ShutdownProgress::Draining(counts) => self.plan_drain(&self.network.survey(), &counts),
            ShutdownProgress::Waiting => self.plan_wait(&self.network.survey())?,
            ShutdownProgress::Completing => {}
        }
        Ok(())
    }

    /// Plans to wait for the blocks that have not ended. Once all have, returns the network's first
    /// failure, or plans the final wait for what lies beyond the links.
    fn plan_wait(&mut self, survey: &Survey) -> Result<()> {
        for surveyed in survey.blocks.iter().filter(|surveyed| !surveyed.state.done) {
            self.plan_await(&surveyed.block, Condition::Done);
        }
        if !self.actions.is_empty() {
            return Ok(());
        }
        let cause = survey.blocks.iter().find_map(|surveyed| surveyed.state.cause.clone());
        if let Some(cause) = self.network.summary().failure.or(cause) {
            return Err(cause);
        }
        let is_target = |neighbor: Neighbor| neighbor.into_block().is_some();
        let rest = Downstream::new();
        let caller = CallerBlocks::current();
        for SurveyedBlock { block, state } in &survey.blocks {
            if state.readers > 0 || block.neighbors().into_iter().any(is_target) {
                rest.add(block, None);
            }
        }
        let complete = async move { rest.complete(&caller).await };
        self.actions.push_back(ShutdownAction::Complete(Box::pin(complete)));
        self.progress = ShutdownProgress::Completing;
        Ok(())
    }

    /// Plans one round of a drain: a wait for the work in flight if there may be any, or else one
    /// release, or else closing the blocks.
    fn plan_drain(&mut self, survey: &Survey, previous_counts: &[Accounts]) {
        // The counts only grow, so if two surveys find the same, nothing has moved between them. A
        // timer's counts may grow forever, and are left out.
        let counts: Vec<Accounts> = survey
            .blocks
            .iter()
            .filter(|surveyed| !surveyed.state.ticks)
            .map(|surveyed| surveyed.state.accounts)
            .collect();
        let has_moved = counts != previous_counts;
        for SurveyedBlock { block, state } in &survey.blocks {
            // One survey may see a message both in its source and among the join's results, and a
            // wait for one more result would then never end.
            if !has_moved && is_join_awaiting_ticks(state, survey) {
                self.plan_await(block, Condition::Beyond(state.accounts.produced()));
            }
        }
        let caller = CallerBlocks::current();
        let is_quiet = survey
            .blocks
            .iter()
            .all(|SurveyedBlock { block, state }| state.is_quiet || caller.contains(block));
        if has_moved || !is_quiet || !self.actions.is_empty() {
            for surveyed in &survey.blocks {
                self.plan_quiet(surveyed, &caller);
            }
            self.progress = ShutdownProgress::Draining(counts);
            return;
        }

        let components = survey.components();
        let Some(next) = next_to_release(survey, &components) else {
            self.plan_close(survey, &components, usize::MAX);
            return;
        };
        self.progress = ShutdownProgress::Draining(Vec::new());
        // A custom block takes a release for the end of its input. So first close the earlier
        // components, which could otherwise still send it more.
        let is_custom = survey.blocks[next].state.gathered == Some(Gathers::Unknown);
        let is_earlier_open =
            survey.blocks.iter().zip(&components).any(|(surveyed, &component)| {
                component < components[next] && surveyed.state.phase == Phase::Open
            });
        if is_custom && is_earlier_open {
            self.plan_close(survey, &components, components[next]);
        } else {
            self.actions.push_back(ShutdownAction::Release(survey.blocks[next].block.clone()));
        }
    }

    fn plan_await(&mut self, block: &Arc<Block>, condition: Condition) {
        self.actions.push_back(ShutdownAction::Await(Watch::new(block.clone(), condition)));
    }

    /// Plans to wait until no message is in flight in a block, unless the block is the caller's.
    fn plan_quiet(
        &mut self,
        SurveyedBlock { block, state }: &SurveyedBlock,
        caller: &CallerBlocks,
    ) {
        // A join and its sources look idle until the join is woken for their messages. That wake-up
        // may still be on its way, so send another.
        if links(&state.inputs).any(|link| link.pulled) {
            self.actions.push_back(ShutdownAction::WakeJoin(block.clone()));
        }
        if !caller.contains(block) {
            self.plan_await(block, Condition::Quiet);
        }
    }

    /// Plans to close the components with numbers below `end`, from upstream to downstream. Their
    /// back links are cut at once, or closing a block would close the end of its cycle too early.
    fn plan_close(&mut self, survey: &Survey, components: &[usize], end: usize) {
        for edge in survey.edges.iter().filter(|edge| !edge.pulled) {
            let source = survey.position(&edge.source);
            let target = survey.position(&edge.target);
            if target <= source && components[target] < end {
                edge.cut();
            }
        }
        let caller = CallerBlocks::current();
        let mut blocks: Vec<_> = survey.blocks.iter().zip(components).collect();
        blocks.sort_by_key(|&(_, component)| component);
        for (surveyed, _) in blocks.into_iter().filter(|&(_, &component)| component < end) {
            self.plan_quiet(surveyed, &caller);
            self.actions.push_back(ShutdownAction::Close(surveyed.block.clone()));
            self.plan_quiet(surveyed, &caller);
        }
    }

    /// Returns where a stall report should start: the block that the current action waits for, if
    /// there is one, and the network's root.
    fn awaited_blocks(&self) -> impl Iterator<Item = Arc<Block>> + use<> {
        let awaited = match self.actions.front() {
            Some(ShutdownAction::Await(watch)) => Some(watch.block.clone()),
            _ => None,
        };
        awaited.into_iter().chain([self.network.root.clone()])
    }
}

impl Operation for Shutdown<'_> {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let poll = self.advance(waker);
        if poll.is_pending() {
            let awaited = self.awaited_blocks();
            self.alarm.watch(awaited.map(|block| block as _));
        }
        poll
    }

    fn describe(&self) -> Option<String> {
        Some(format!("for the network around {:?}", self.network.root.name()))
    }

    fn explain(&self, error: Error) -> Error {
        explain_all(error, self.awaited_blocks())
    }
}

/// Returns the position of the block that should next release what it has gathered.
///
/// Batches and latest values go first, since an early release costs them nothing. Totals and custom
/// blocks should wait for all that can still reach them. Within each of these two classes the
/// earliest component goes first, and within a component custom blocks go last.
fn next_to_release(survey: &Survey, components: &[usize]) -> Option<usize> {
    let priority = |(position, surveyed): (usize, &SurveyedBlock)| {
        let gathers = surveyed.state.gathered?;
        let should_wait = matches!(gathers, Gathers::Totals | Gathers::Unknown);
        let is_custom = gathers == Gathers::Unknown;
        Some((should_wait, components[position], is_custom, position))
    };
    survey.blocks.iter().enumerate().filter_map(priority).min().map(|(.., position)| position)
}

/// Whether a block is a join that has a message from each of its sources except its timers. Those
/// messages count as in flight, since the next ticks will complete the join.
fn is_join_awaiting_ticks(state: &Inspection, survey: &Survey) -> bool {
    let is_timer = |input: &&Inspection| {
        // A greedy join has a buffer between itself and the timer.
        let is_timer_buffer = input.needs_reader
            && links(&input.inputs).any(|link| !link.pulled && survey.state_of(&link.source).ticks);
        input.ticks || is_timer_buffer
    };
    let (timers, others): (Vec<_>, Vec<_>) = links(&state.inputs)
        .filter(|link| link.pulled)
        .map(|link| survey.state_of(&link.source))
        .partition(is_timer);
    let has_message = |input: &&Inspection| input.accounts.held() > 0 && !input.keeps;
    !timers.is_empty() && !others.is_empty() && others.iter().all(has_message)
}
