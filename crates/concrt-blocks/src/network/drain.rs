//! Waiting for a whole network, and bringing it to an end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use concrt_scheduler::internal::Operation;
use concrt_scheduler::{Error, Result};

use super::survey::Survey;
use super::{Network, explain_all};
use crate::Link;
use crate::engine::{Condition, Edge, Node, Signal, Watch, signal};

enum Step {
    Await(Watch),
    Close(Arc<dyn Node>),
}

/// Works through steps, and plans the next when there are none left.
pub(super) struct Ending<'a> {
    network: &'a Network,
    goal: Goal,
    steps: VecDeque<Step>,
}

#[derive(Clone, Copy)]
enum Goal {
    /// No message is in flight.
    Quiet,
    /// Every block is done.
    Done,
}

impl<'a> Ending<'a> {
    pub(super) fn wait(network: &'a Network) -> Self {
        Self { network, goal: Goal::Done, steps: VecDeque::new() }
    }

    pub(super) fn drain(network: &'a Network) -> Self {
        Self { network, goal: Goal::Quiet, steps: VecDeque::new() }
    }

    /// Leaves no steps only if the network has ended.
    fn plan(&mut self) -> Result<()> {
        let survey = self.network.survey();
        let blocks = survey.blocks.iter();
        let wait =
            |node: &Arc<dyn Node>, condition| Step::Await(Watch::new(node.clone(), condition));
        match self.goal {
            Goal::Done => {
                let open = blocks.clone().filter(|block| !block.state.done);
                self.steps.extend(open.map(|block| wait(&block.node, Condition::Done)));
                if self.steps.is_empty() {
                    return blocks
                        .into_iter()
                        .find_map(|block| block.state.cause.clone())
                        .map_or(Ok(()), Err);
                }
            }
            Goal::Quiet if is_at_rest(&survey) => {
                let is_back_link = |edge: &&Arc<Edge>| {
                    !edge.pulled && survey.position(&edge.target) <= survey.position(&edge.source)
                };
                survey.edges.iter().filter(is_back_link).for_each(|edge| Link(edge.clone()).cut());
                // A block is closed only when those before it have passed on their last words.
                for block in blocks {
                    self.steps.push_back(wait(&block.node, Condition::Quiet));
                    self.steps.push_back(Step::Close(block.node.clone()));
                    self.steps.push_back(wait(&block.node, Condition::Quiet));
                }
                self.goal = Goal::Done;
            }
            Goal::Quiet => {
                self.steps.extend(blocks.map(|block| wait(&block.node, Condition::Quiet)))
            }
        }
        Ok(())
    }
}

/// Whether there was a moment with no message in flight. The counts only grow, so if a second look
/// finds them all the same, no block has stirred since the first.
fn is_at_rest(survey: &Survey) -> bool {
    survey.blocks.iter().all(|block| block.state.quiet)
        && survey.blocks.iter().all(|block| {
            let now = block.node.inspect();
            now.quiet && now.ledger == block.state.ledger
        })
}

impl Operation for Ending<'_> {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        loop {
            match self.steps.front_mut() {
                Some(Step::Await(watch)) => {
                    // The others may wait for what a failed block will never give them.
                    ready!(watch.poll(waker))?;
                }
                Some(Step::Close(node)) => signal(&**node, Signal::Close),
                None => {
                    self.plan()?;
                    if self.steps.is_empty() {
                        return Poll::Ready(Ok(()));
                    }
                    continue;
                }
            }
            self.steps.pop_front();
        }
    }

    fn explain(&self, error: Error) -> Error {
        let awaited = self.steps.iter().take(1).filter_map(|step| match step {
            Step::Await(watch) => Some(watch.node.clone()),
            Step::Close(_) => None,
        });
        explain_all(error, awaited.chain([self.network.0.root.clone()]))
    }
}
