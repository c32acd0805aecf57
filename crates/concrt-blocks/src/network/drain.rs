//! Waiting for a whole network, and bringing it to an end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use concrt_scheduler::internal::Operation;
use concrt_scheduler::{Error, Result};

use super::survey::{Survey, Surveyed, links};
use super::{Network, explain_all};
use crate::core::{Accounts, Condition, Edge, Inspection, Node, Signal, Watch, signal};

enum Step {
    Await(Watch),
    Tell(Arc<dyn Node>, fn() -> Signal),
}

/// Works through steps, and plans the next when there are none left.
pub(super) struct Shutdown<'a> {
    network: &'a Network,
    /// While it is draining: the accounts at the previous look.
    previous: Option<Vec<Accounts>>,
    steps: VecDeque<Step>,
}

impl<'a> Shutdown<'a> {
    pub(super) fn wait(network: &'a Network) -> Self {
        Self { network, previous: None, steps: VecDeque::new() }
    }

    pub(super) fn drain(network: &'a Network) -> Self {
        Self { previous: Some(Vec::new()), ..Self::wait(network) }
    }

    /// Leaves no steps only if the network has ended.
    fn plan(&mut self) -> Result<()> {
        let survey = self.network.survey();
        let Some(previous) = self.previous.take() else {
            let open = survey.blocks.iter().filter(|block| !block.state.done);
            open.for_each(|block| self.wait_for(block, Condition::Done));
            let cause = survey.blocks.into_iter().find_map(|block| block.state.cause);
            return cause.filter(|_| self.steps.is_empty()).map_or(Ok(()), Err);
        };
        // The counts only grow, so if two looks find them the same, nothing has moved in between.
        let counted = survey.blocks.iter().filter(|block| !block.state.ticks);
        let accounts: Vec<Accounts> = counted.map(|block| block.state.accounts).collect();
        for join in survey.blocks.iter().filter(|block| awaits_only_ticks(block, &survey)) {
            self.wait_for(join, Condition::Beyond(join.state.accounts.produced()));
        }
        let is_idle = survey.blocks.iter().all(|block| block.state.idle);
        if accounts == previous && is_idle && self.steps.is_empty() {
            self.close(&survey);
        } else {
            survey.blocks.iter().for_each(|block| self.settle(block));
            self.previous = Some(accounts);
        }
        Ok(())
    }

    fn wait_for(&mut self, block: &Surveyed, condition: Condition) {
        self.steps.push_back(Step::Await(Watch::new(block.node.clone(), condition)));
    }

    fn settle(&mut self, block: &Surveyed) {
        // A join's sources look idle while the news of their messages is still on its way to it.
        if links(&block.state.inputs).any(|edge| edge.pulled) {
            self.steps.push_back(Step::Tell(block.node.clone(), || Signal::Wake(0)));
        }
        self.wait_for(block, Condition::Idle);
    }

    /// A block is closed only when those before it have passed on their last results. Back links are
    /// cut first, or closing a block would close the end of its cycle too early.
    fn close(&mut self, survey: &Survey) {
        for edge in survey.edges.iter().filter(|edge| !edge.pulled) {
            if survey.position(&edge.target) <= survey.position(&edge.source) {
                edge.cut();
            }
        }
        for block in &survey.blocks {
            self.settle(block);
            self.steps.push_back(Step::Tell(block.node.clone(), || Signal::Close));
            self.settle(block);
        }
    }
}

/// Whether it is a join that has a message from each source but its timers. Those are in flight.
fn awaits_only_ticks(block: &Surveyed, survey: &Survey) -> bool {
    let source = |edge: &Arc<Edge>| &survey.blocks[survey.position(&edge.source)].state;
    // A greedy join has a buffer between itself and the timer.
    let is_clock = |input: &&Inspection| {
        input.ticks
            || (input.needs_reader
                && links(&input.inputs).any(|edge| !edge.pulled && source(edge).ticks))
    };
    let inputs = links(&block.state.inputs).filter(|edge| edge.pulled).map(source);
    let (clocks, others): (Vec<_>, Vec<_>) = inputs.partition(is_clock);
    let has_message = |input: &&Inspection| input.accounts.held() > 0 && !input.keeps;
    !clocks.is_empty() && !others.is_empty() && others.iter().all(has_message)
}

impl Operation for Shutdown<'_> {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        loop {
            if self.steps.is_empty() {
                self.plan()?;
            }
            match self.steps.front_mut() {
                // An error ends it, since others may wait for what a failed block will never give.
                Some(Step::Await(watch)) => ready!(watch.poll(waker))?,
                Some(Step::Tell(node, news)) => signal(&**node, news()),
                None => return Poll::Ready(Ok(())),
            }
            self.steps.pop_front();
        }
    }

    fn describe(&self) -> Option<String> {
        Some(format!("for the network around {:?}", self.network.0.root.name()))
    }

    fn explain(&self, error: Error) -> Error {
        let awaited = self
            .steps
            .front()
            .map(|(Step::Await(Watch { node, .. }) | Step::Tell(node, _))| node.clone());
        explain_all(error, awaited.into_iter().chain([self.network.0.root.clone()]))
    }
}
