//! Looks for a job that hangs, and for a pipeline that waits for more jobs.
//!
//! An envelope tells when user code is working on it, so the oldest such *call* is timed exactly.
//! Work outside the envelope's methods shows only in that the oldest job stays. Jobs mostly pass in
//! order, so that job is timed from when it became the oldest, and not while something else explains
//! its wait: a long call on another job, or a batch that is still gathering.

use std::time::Duration;

use super::jobs::{Jobs, Key, Start};
use crate::blocks::{Network, Profile};
use crate::clock::{Ticks, span, ticks};

/// The time between looks at the stages. A pipeline that moves is never surveyed.
const LOOK: Ticks = ticks(Duration::from_secs(1));
/// How long no stage must have worked. It tells a stall from a job that is slow.
const STALL: Ticks = ticks(Duration::from_secs(5));

#[derive(Default)]
pub(super) struct Watch {
    pub(super) network: Option<Network>,
    /// The oldest job that is in a call, and for how long it has been that.
    call: Option<(Start, Ticks)>,
    oldest: Option<Oldest>,
}

#[derive(Default)]
struct Oldest {
    job: Start,
    /// For how long it has been the oldest.
    age: Ticks,
    /// The part of that for which its wait is explained.
    excused: Ticks,
    /// For how long no stage has worked and no job has started.
    idle: Ticks,
    /// Whether a stage kept jobs back at the last look, of which this may be one.
    may_be_gathered: bool,
    /// The profile and the count of starts at the last look.
    earlier: Option<(Profile, u64)>,
}

/// A job that has had its time.
pub(super) struct Overdue {
    pub(super) key: Key,
    /// Otherwise it may only wait in a batch for the job that hangs.
    pub(super) is_at_fault: bool,
}

impl Watch {
    pub(super) fn tick(&mut self, jobs: &Jobs) {
        let calling = jobs.in_pipeline().filter(|job| jobs.is_in_call(job.key)).min();
        self.call = match self.call {
            Some((job, age)) if calling == Some(job) => Some((job, age + 1)),
            _ => calling.map(|job| (job, 0)),
        };
        let job = jobs.in_pipeline().min();
        match &mut self.oldest {
            Some(oldest) if job == Some(oldest.job) => oldest.age += 1,
            _ => return self.oldest = job.map(|job| Oldest { job, ..Oldest::default() }),
        }
        if let (Some(oldest), Some(network)) = (&mut self.oldest, &self.network)
            && oldest.age.is_multiple_of(LOOK)
        {
            let is_in_long_call = self.call.is_some_and(|(_, age)| age >= LOOK / 2);
            oldest.look(network, jobs.starts(), is_in_long_call);
        }
    }

    pub(super) fn overdue(&self, limit: Ticks) -> Option<Overdue> {
        if let Some((job, _)) = self.call.filter(|&(_, age)| age >= limit) {
            return Some(Overdue { key: job.key, is_at_fault: true });
        }
        // An excuse comes only with the look after it.
        let oldest = self
            .oldest
            .as_ref()
            .filter(|it| it.age - it.excused > limit.saturating_add(2 * LOOK))?;
        Some(Overdue { key: oldest.job.key, is_at_fault: !oldest.may_be_gathered })
    }

    /// Whether the jobs in the pipeline seem to wait for more.
    pub(super) fn is_stalled(&self) -> bool {
        self.oldest.as_ref().is_some_and(|oldest| oldest.idle >= STALL)
    }
}

impl Oldest {
    /// Takes in what the stages have done since the last look.
    fn look(&mut self, network: &Network, starts: u64, is_in_long_call: bool) {
        let profile = network.profile();
        let Some((earlier, earlier_starts)) = self.earlier.replace((profile.clone(), starts))
        else {
            return;
        };
        let recent = profile.since(&earlier);
        let is_busy = recent.stages().iter().any(|it| it.busy > span(LOOK) / 2 && !it.is_source);
        let is_flowing = starts != earlier_starts;
        self.idle = if is_busy || is_in_long_call || is_flowing { 0 } else { self.idle + LOOK };
        self.may_be_gathered = network.is_gathering();
        if is_in_long_call || self.may_be_gathered && (is_flowing || !is_busy) {
            self.excused += LOOK;
        }
    }
}
