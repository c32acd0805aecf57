//! Tells a dependency that is down from jobs that are bad, as a circuit breaker does.
//!
//! A job that fails though a later one has succeeded is bad. Every other failure is a sign of an
//! outage. When several different jobs have given one, the worker pauses: it parks the jobs that
//! fail, and runs one at a time as a probe. A success ends the pause. If none comes within the pause
//! limit, the breaker stays out of the way until one does.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::clock::{Ticks, ticks};

/// How many different jobs must fail in a row.
const STREAK: usize = 5;
/// The first probe follows at once, and each later one waits a tick longer, up to this.
const LONGEST_PROBE_DELAY: Ticks = ticks(Duration::from_millis(300));

#[derive(Default)]
pub(super) struct Breaker {
    /// The highest sequence number among the jobs that have succeeded.
    newest_success: u64,
    /// That of the last probe to succeed. It counts only with the next success, since a dependency
    /// that has just come back may fall over again under the parked jobs.
    last_probe: u64,
    /// The sequence numbers of the jobs that have given a sign, with no later success. Only the
    /// highest are kept.
    streak: BTreeSet<u64>,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Working,
    Paused {
        since: Ticks,
        probes: u64,
        last_failure: Ticks,
    },
    /// The pause has reached its limit.
    Exhausted,
}

impl Breaker {
    pub(super) fn is_paused(&self) -> bool {
        self.paused_since().is_some()
    }

    pub(super) fn paused_since(&self) -> Option<Ticks> {
        match self.state {
            State::Paused { since, .. } => Some(since),
            _ => None,
        }
    }

    pub(super) fn note_success(&mut self, sequence: u64) {
        let is_probe = matches!(self.state, State::Paused { probes: 1.., .. });
        let proven = if is_probe {
            std::mem::replace(&mut self.last_probe, sequence)
        } else {
            sequence.max(self.last_probe)
        };
        self.newest_success = self.newest_success.max(proven);
        if !self.streak.is_empty() {
            self.streak.retain(|&failed| failed > sequence);
        }
        self.state = State::Working;
    }

    /// Notes a failure that an outage could explain. It may begin a pause.
    pub(super) fn note_failure(&mut self, sequence: u64, now: Ticks) {
        let is_sign = sequence > self.newest_success;
        if is_sign && self.streak.insert(sequence) && self.streak.len() > STREAK {
            self.streak.pop_first();
        }
        match &mut self.state {
            State::Working if is_sign && self.streak.len() == STREAK => {
                self.state = State::Paused { since: now, probes: 0, last_failure: now };
            }
            State::Paused { last_failure, .. } => *last_failure = now,
            _ => {}
        }
    }

    /// Whether the next probe is due, or there is no pause.
    pub(super) fn allows_start(&self, now: Ticks) -> bool {
        let State::Paused { probes, last_failure, .. } = self.state else { return true };
        now - last_failure >= probes.min(LONGEST_PROBE_DELAY)
    }

    /// Whether the next probe is to be a job that has failed before. Those and new ones take turns,
    /// since all that have failed may be bad, and every job may fail at its first try.
    pub(super) fn wants_parked_probe(&self) -> bool {
        matches!(self.state, State::Paused { probes, .. } if probes.is_multiple_of(2))
    }

    pub(super) fn note_start(&mut self) {
        if let State::Paused { probes, .. } = &mut self.state {
            *probes += 1;
        }
    }

    /// Ends a pause that has lasted for `limit`, and tells whether it has.
    pub(super) fn expire(&mut self, now: Ticks, limit: Ticks) -> bool {
        let is_over = self.paused_since().is_some_and(|since| now - since >= limit);
        if is_over {
            self.state = State::Exhausted;
        }
        is_over
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses_on(breaker: &mut Breaker, failures: impl IntoIterator<Item = u64>) -> bool {
        failures.into_iter().for_each(|sequence| breaker.note_failure(sequence, 0));
        breaker.is_paused()
    }

    #[test]
    fn only_different_jobs_that_no_success_has_shown_to_be_bad_are_signs_of_an_outage() {
        let breaker = &mut Breaker::default();
        assert!(!pauses_on(breaker, [1, 2, 3, 4, 1, 2, 3, 4]));
        breaker.note_success(20);
        assert!(!pauses_on(breaker, (1..20).chain(21..25)));
        assert!(pauses_on(breaker, [25]));

        // The success of a job from before the outage gives the parked ones no try to use.
        breaker.note_success(19);
        assert!(!breaker.is_paused() && pauses_on(breaker, [25]));
    }

    #[test]
    fn it_takes_two_probes_to_show_that_the_parked_jobs_are_bad() {
        let breaker = &mut Breaker::default();
        for probe in [10, 11] {
            assert!(pauses_on(breaker, 1..10));
            breaker.note_start();
            breaker.note_success(probe);
        }
        assert!(!pauses_on(breaker, 1..10));
    }

    #[test]
    fn after_its_limit_it_pauses_again_only_when_a_job_has_succeeded() {
        let breaker = &mut Breaker::default();
        assert!(pauses_on(breaker, 1..=5));
        assert_eq!([9, 10].map(|now| breaker.expire(now, 10)), [false, true]);
        assert!(!pauses_on(breaker, 6..99));
        breaker.note_success(99);
        assert!(pauses_on(breaker, 100..105));
    }
}
