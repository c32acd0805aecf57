//! Waits until the messages in a network have passed through it, and leaves the network open.
//!
//! Each round surveys the blocks, and waits for the first thing in the direction of the flow that
//! is still to happen. The flush is over when two surveys in a row find nothing, and are alike.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use concrt_scheduler::internal::waits::Operation;
use concrt_scheduler::{Error, ErrorKind, Result};

use super::stall::explain_all;
use super::survey::{Survey, SurveyedBlock, links};
use super::tracker::NetworkTracker;
use crate::block::{Accounts, Condition, Edge, Neighbor, Notice, Phase, Watch};
use crate::observe::external_stage::ExternalStage;

/// The operation behind `Network::flush`.
pub(super) struct Flush<'a> {
    network: &'a Arc<NetworkTracker>,
    awaited: Option<Watch>,
}

impl<'a> Flush<'a> {
    pub(super) fn new(network: &'a Arc<NetworkTracker>) -> Self {
        Self { network, awaited: None }
    }
}

impl Operation for Flush<'_> {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let mut previous = Vec::new();
        loop {
            if let Some(awaited) = &mut self.awaited {
                ready!(awaited.poll(waker))?;
            }
            let survey = self.network.survey();
            survey.blocks.iter().try_for_each(check_nothing_dropped)?;
            self.awaited = survey.blocks.iter().find_map(|block| next_wait(block, &survey));
            if self.awaited.is_some() {
                previous.clear();
                continue;
            }
            for block in &survey.blocks {
                ready!(poll_consumers(block, waker))?;
            }
            let progress = progress(&survey);
            if progress == previous {
                return Poll::Ready(Ok(()));
            }
            previous = progress;
        }
    }

    fn describe(&self) -> Option<String> {
        Some(format!("for a flush of the network around {:?}", self.network.root.name()))
    }

    fn explain(&self, error: Error) -> Error {
        let awaited = self.awaited.iter().map(|watch| watch.block.clone());
        explain_all(error, awaited.chain([self.network.root.clone()]))
    }
}

fn closed(SurveyedBlock { block, .. }: &SurveyedBlock) -> Error {
    Error::from(ErrorKind::Closed).with_origin(block.name().clone())
}

fn check_nothing_dropped(surveyed: &SurveyedBlock) -> Result<()> {
    match &surveyed.state.cause {
        Some(cause) => Err(cause.clone()),
        None if surveyed.state.phase > Phase::Draining => Err(closed(surveyed)),
        None => Ok(()),
    }
}

/// Returns what must happen next in a block, if anything. A batch is released here.
fn next_wait(SurveyedBlock { block, state }: &SurveyedBlock, survey: &Survey) -> Option<Watch> {
    if state.is_flushed && state.withheld > 0 {
        block.notify(Notice::Release);
    }
    // The end of an input may be on its way, and a block may give results when that arrives.
    let has_ended = |link: &&Arc<Edge>| survey.state_of(&link.source).has_ended;
    let (pulled, pushed): (Vec<_>, Vec<_>) = links(&state.inputs)
        .filter(|link| survey.contains(&link.source))
        .partition(|link| link.pulled);
    let condition = if !state.is_flushed || state.withheld > 0 {
        Condition::Flushed
    } else if let Some(link) = pushed.into_iter().find(has_ended) {
        Condition::InputEnded(link.id)
    } else if !state.done && !pulled.is_empty() && pulled.iter().all(has_ended) {
        Condition::Done
    } else {
        return None;
    };
    Some(Watch::new(block.clone(), condition))
}

/// Is ready once the consumer of a pipeline's last block has finished with all its results.
fn poll_consumers(surveyed: &SurveyedBlock, waker: &Waker) -> Poll<Result<()>> {
    for neighbor in surveyed.block.neighbors() {
        let Neighbor::Participant(stage) = neighbor else { continue };
        let accounts = surveyed.state.accounts;
        let results = accounts.delivered() + accounts.held();
        if !ready!(ExternalStage::downcast(stage).poll_consumed(results, waker)) {
            return Poll::Ready(Err(closed(surveyed)));
        }
    }
    Poll::Ready(Ok(()))
}

/// Returns what changes in a block whenever a message or an end passes. A timer block's counts may
/// grow for ever, and are left out.
fn progress(survey: &Survey) -> Vec<(Accounts, Phase, bool)> {
    let states = survey.blocks.iter().map(|surveyed| &surveyed.state).filter(|state| !state.ticks);
    states.map(|state| (state.accounts, state.phase, state.has_ended)).collect()
}
