//! Detects a job that hangs, and a pipeline that has stalled because it waits for more jobs.
//!
//! An envelope marks its job while one of its methods is calling user code, so the oldest job that
//! is in such a *call* is timed directly.
//!
//! Work outside the envelope's methods shows only in that the oldest job stays in the pipeline.
//! Jobs mostly pass through in order, so that job is timed from when it became the oldest. Time
//! does not count while something else explains its wait: a long call, or a stage that is gathering
//! a batch.

use std::time::Duration;

use concrt_blocks::{Network, Profile};

use super::jobs::{Jobs, RunningJob};
use crate::clock::{Ticks, to_duration, to_ticks};
use crate::command::JobKey;

/// The time between samples of the pipeline's profile. Samples are taken only while the oldest job
/// stays the same, so they cost a moving pipeline nothing.
const SAMPLE_PERIOD: Ticks = to_ticks(Duration::from_secs(1));
/// How long all stages must be idle before the pipeline counts as stalled.
const STALL_AFTER: Ticks = to_ticks(Duration::from_secs(5));

#[derive(Default)]
pub(super) struct Watchdog {
    /// The pipeline's blocks, from the start of the run until its end.
    pub(super) network: Option<Network>,
    oldest_call: Option<OldestCall>,
    oldest_job: Option<OldestJob>,
}

/// The oldest of the jobs that are in a call.
struct OldestCall {
    job: RunningJob,
    /// How long the job has been the oldest that is in a call.
    age: Ticks,
}

/// The oldest of the jobs that are in the pipeline.
#[derive(Default)]
struct OldestJob {
    job: RunningJob,
    /// How long the job has been the oldest.
    age: Ticks,
    /// The part of `age` during which something else explained the job's wait.
    explained: Ticks,
    /// How long no stage has worked and no job has started.
    pipeline_idle: Ticks,
    /// Whether a stage was holding jobs back at the last sample. This job may be one of them.
    may_be_in_batch: bool,
    last_sample: Option<Sample>,
}

struct Sample {
    profile: Profile,
    /// The value of [`Jobs::starts`].
    starts: u64,
}

/// A job that has exceeded the time limit.
pub(super) struct OverdueJob {
    pub(super) key: JobKey,
    /// False if the job may only be waiting in a batch for another job that hangs.
    pub(super) is_at_fault: bool,
}

impl Watchdog {
    /// Advances the ages by one tick, and samples the profile if that is due.
    pub(super) fn tick(&mut self, jobs: &Jobs) {
        let in_call = jobs.in_pipeline().filter(|job| jobs.is_in_call(job.key)).min();
        match &mut self.oldest_call {
            Some(call) if in_call == Some(call.job) => call.age += 1,
            _ => self.oldest_call = in_call.map(|job| OldestCall { job, age: 0 }),
        }

        let first = jobs.in_pipeline().min();
        match &mut self.oldest_job {
            Some(oldest) if first == Some(oldest.job) => {
                oldest.age += 1;
                if let Some(network) = &self.network
                    && oldest.age.is_multiple_of(SAMPLE_PERIOD)
                {
                    let has_long_call =
                        self.oldest_call.as_ref().is_some_and(|call| call.age >= SAMPLE_PERIOD / 2);
                    oldest.sample(network, jobs.starts(), has_long_call);
                }
            }
            _ => self.oldest_job = first.map(|job| OldestJob { job, ..OldestJob::default() }),
        }
    }

    /// Returns a job that has taken longer than `limit`, if there is one.
    pub(super) fn overdue(&self, limit: Ticks) -> Option<OverdueJob> {
        if let Some(call) = &self.oldest_call
            && call.age >= limit
        {
            return Some(OverdueJob { key: call.job.key, is_at_fault: true });
        }
        let oldest = self.oldest_job.as_ref()?;
        // `explained` lags by up to two periods: the first sample has nothing to be compared with,
        // and the current period has not been sampled yet.
        let is_overdue = oldest.age - oldest.explained > limit.saturating_add(2 * SAMPLE_PERIOD);
        is_overdue
            .then_some(OverdueJob { key: oldest.job.key, is_at_fault: !oldest.may_be_in_batch })
    }

    /// Whether the pipeline has jobs but does nothing, so that it seems to wait for more.
    pub(super) fn is_stalled(&self) -> bool {
        self.oldest_job.as_ref().is_some_and(|oldest| oldest.pipeline_idle >= STALL_AFTER)
    }
}

impl OldestJob {
    /// Samples the profile, and classifies the period since the last sample.
    fn sample(&mut self, network: &Network, starts: u64, has_long_call: bool) {
        let earlier = self.last_sample.take();
        let sample = self.last_sample.insert(Sample { profile: network.profile(), starts });
        let Some(earlier) = earlier else { return };

        let recent = sample.profile.since(&earlier.profile);
        let half_period = to_duration(SAMPLE_PERIOD) / 2;
        let is_busy =
            recent.stages().iter().any(|stage| stage.busy > half_period && !stage.is_source);
        let has_new_jobs = starts != earlier.starts;
        if is_busy || has_long_call || has_new_jobs {
            self.pipeline_idle = 0;
        } else {
            self.pipeline_idle += SAMPLE_PERIOD;
        }

        // A batch explains the wait, unless a stage is busy while no new job enters. That stage
        // may be the one that hangs.
        self.may_be_in_batch = network.is_gathering();
        let waits_for_batch = self.may_be_in_batch && (has_new_jobs || !is_busy);
        if has_long_call || waits_for_batch {
            self.explained += SAMPLE_PERIOD;
        }
    }
}
