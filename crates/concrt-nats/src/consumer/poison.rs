//! Finds a poison message: a job that crashes the worker's process.
//!
//! Only the server's delivery count survives a crash, and it rises equally for the poison message
//! and for every job that the worker held with it. So a job that has been delivered more often than
//! its tries allow is only *suspected*. The driver quarantines such jobs, so that each further
//! delivery runs the job alone:
//!
//! - The driver quarantines one suspected job, lets the pipeline drain, and then starts that job
//!   before any other.
//! - The driver naks any other suspected jobs, each with a longer delay, so that they are
//!   redelivered one by one.
//! - At its start and after a suspected job, the driver pulls one message at a time, until it
//!   receives a first delivery or a pull expires. The server sends redeliveries first, so by then
//!   no suspected job is waiting.
//!
//! A healthy job thus completes within two or three more deliveries, while the poison message's
//! count keeps rising until it becomes a dead letter.

use std::time::Duration;

use crate::command::JobKey;

/// A job is never suspected within this many deliveries, since each clean stop also uses one.
const MIN_NORMAL_DELIVERIES: u32 = 5;
/// How many deliveries a suspected job gets before it becomes a dead letter.
const QUARANTINE_DELIVERIES: u32 = 5;
/// The time between the redeliveries of the suspected jobs that are given back.
const REDELIVERY_SPACING: Duration = Duration::from_millis(50);

/// Holds at most one suspected job, and decides what happens to the others.
pub(super) struct Quarantine {
    /// A job with more deliveries than this is suspected.
    normal_deliveries: u32,
    job: Option<QuarantinedJob>,
    /// How many suspected jobs have been given back since the last one was quarantined.
    given_back: u32,
    /// Whether the server's next delivery may be a suspected job.
    expects_suspected_jobs: bool,
}

struct QuarantinedJob {
    key: JobKey,
    has_started: bool,
}

/// The facts about a newly delivered job that [`Quarantine::triage`] needs.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) key: JobKey,
    /// The job's delivery count, including this delivery.
    pub(super) deliveries: u32,
    /// Whether the consumer's `max_deliver` allows no further delivery.
    pub(super) is_last_delivery: bool,
    /// Whether the user has set a publisher for dead letters.
    pub(super) has_dead_letters: bool,
}

/// What the driver must do with a newly delivered job.
#[derive(Debug, PartialEq)]
pub(super) enum Triage {
    /// Queue the job like any other.
    Normal,
    /// Leave the job to the quarantine, which has taken it.
    Quarantined,
    /// Nak the job with this delay, since another is in quarantine.
    GiveBack(Duration),
    /// Store the job as a dead letter.
    DeadLetter,
}

impl Quarantine {
    pub(super) fn new(tries: u32, max_deliver: u32) -> Self {
        let normal_deliveries = tries.max(MIN_NORMAL_DELIVERIES);
        let expects_suspected_jobs = normal_deliveries < max_deliver;
        Self { normal_deliveries, job: None, given_back: 0, expects_suspected_jobs }
    }

    pub(super) fn triage(&mut self, arrival: Arrival) -> Triage {
        let Arrival { key, deliveries, is_last_delivery, has_dead_letters } = arrival;
        let excess = deliveries.saturating_sub(self.normal_deliveries);
        if excess == 0 {
            if deliveries <= 1 {
                self.expects_suspected_jobs = false;
            }
            return Triage::Normal;
        }
        self.expects_suspected_jobs = true;
        if is_last_delivery {
            // After one more crash, the server would never deliver the job again, and no worker
            // would learn of it.
            if has_dead_letters { Triage::DeadLetter } else { Triage::Normal }
        } else if self.job.is_some() {
            self.given_back += 1;
            Triage::GiveBack(REDELIVERY_SPACING * self.given_back)
        } else if has_dead_letters && excess.is_multiple_of(QUARANTINE_DELIVERIES + 1) {
            // The test is for a multiple, not for a threshold. A much higher count may come from
            // workers without a quarantine, and proves nothing. Such a job also runs alone, until
            // its count reaches the next multiple.
            Triage::DeadLetter
        } else {
            self.job = Some(QuarantinedJob { key, has_started: false });
            self.given_back = 0;
            Triage::Quarantined
        }
    }

    /// Returns the nak delay for a postponed job with this many `deliveries`, if it is suspected
    /// too and so must not be held while another job is in quarantine. Otherwise each crash would
    /// raise its count along with the poison message's. A job on its last delivery stays, since it
    /// would not come back.
    pub(super) fn eviction_delay(
        &self,
        deliveries: u32,
        max_deliver: u32,
        ack_wait: Duration,
    ) -> Option<Duration> {
        let is_suspected = deliveries > self.normal_deliveries;
        (is_suspected && deliveries < max_deliver)
            .then(|| ack_wait.saturating_mul(QUARANTINE_DELIVERIES))
    }

    /// The most messages that a pull may ask for.
    pub(super) fn pull_limit(&self) -> usize {
        if self.is_occupied() {
            0
        } else if self.expects_suspected_jobs {
            1
        } else {
            usize::MAX
        }
    }

    /// Records that a pull has expired, so the server has no message ready. If a job is in
    /// quarantine, the suspected jobs that were given back are still to come.
    pub(super) fn on_pull_expired(&mut self) {
        self.expects_suspected_jobs = self.is_occupied();
    }

    pub(super) fn is_occupied(&self) -> bool {
        self.job.is_some()
    }

    /// Marks the quarantined job as started and returns it, unless it has started already.
    pub(super) fn start(&mut self) -> Option<JobKey> {
        let job = self.job.as_mut().filter(|job| !job.has_started)?;
        job.has_started = true;
        Some(job.key)
    }

    /// Empties the quarantine if it holds the job `key`, which has left the pipeline.
    pub(super) fn finish(&mut self, key: JobKey) {
        self.job.take_if(|job| job.key == key);
    }

    /// Empties the quarantine. Returns its job if that has not started, for the caller to queue.
    pub(super) fn release(&mut self) -> Option<JobKey> {
        let job = self.job.take()?;
        if job.has_started { None } else { Some(job.key) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrival(key: JobKey, deliveries: u32) -> Arrival {
        Arrival { key, deliveries, is_last_delivery: false, has_dead_letters: true }
    }

    #[test]
    fn a_suspected_job_runs_five_times_before_it_becomes_a_dead_letter() {
        use Triage::{DeadLetter, Normal, Quarantined};

        let triage = |arrival| Quarantine::new(3, u32::MAX).triage(arrival);
        let actual = [5, 6, 10, 11, 200].map(|deliveries| triage(arrival(0, deliveries)));
        assert_eq!(actual, [Normal, Quarantined, Quarantined, DeadLetter, Quarantined]);
        assert_eq!(triage(Arrival { has_dead_letters: false, ..arrival(0, 11) }), Quarantined);
    }

    #[test]
    fn a_suspected_job_is_evicted_unless_it_is_on_its_last_delivery() {
        let quarantine = Quarantine::new(3, 7);
        let is_evicted =
            |deliveries| quarantine.eviction_delay(deliveries, 7, Duration::ZERO).is_some();
        assert_eq!([5, 6, 7].map(is_evicted), [false, true, false]);
    }

    #[test]
    fn other_suspected_jobs_are_given_back_one_by_one() {
        let mut quarantine = Quarantine::new(5, u32::MAX);
        let expected = [
            Triage::Quarantined,
            Triage::GiveBack(REDELIVERY_SPACING),
            Triage::GiveBack(REDELIVERY_SPACING * 2),
        ];
        assert_eq!([0, 1, 2].map(|key| quarantine.triage(arrival(key, 6))), expected);
        assert_eq!(quarantine.pull_limit(), 0);
        assert_eq!(quarantine.start(), Some(0));
        assert_eq!(quarantine.start(), None);
        quarantine.finish(0);
        assert_eq!(quarantine.pull_limit(), 1);
    }
}
