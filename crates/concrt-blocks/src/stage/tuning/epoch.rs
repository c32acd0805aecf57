//! Measures the calls at one width.
//!
//! No call is timed. By Little's law, their mean latency is the time that lanes have spent with
//! messages, over the number of messages.

use std::time::{Duration, Instant};

/// A shorter stretch of real time says more of the machine than of the calls.
const SHORTEST: Duration = Duration::from_millis(2);
/// In seconds. Quicker calls wait for their worker and nothing else, and gain from being many at
/// once.
const QUICKEST: f64 = 50e-6;
/// The share of the messages that must have left their lanes to others that were waiting.
const SATURATED: f64 = 0.75;

pub(super) struct Moment {
    pub(super) now: Instant,
    pub(super) in_flight: usize,
    /// Only the width keeps messages from beginning.
    pub(super) is_saturated: bool,
}

/// When an epoch ends.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// How many messages it has at least.
    pub(super) length: usize,
    /// The share of messages that fail at any width.
    pub(super) usual_failures: f64,
}

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    /// More have failed than chance explains. It is the share of those so far.
    Failing(f64),
    /// With the seconds in lanes for each message that did not fail, and the share of those that
    /// did.
    Measured { latency: f64, failures: f64 },
}

#[derive(Default)]
pub(super) struct Epoch {
    latest: Option<Moment>,
    /// Since that moment: how many have finished, and how many of those have failed.
    news: [usize; 2],
    /// So many more are taken to have begun at an earlier width.
    unsettled: usize,
    sums: Sums,
}

#[derive(Default)]
struct Sums {
    elapsed: Duration,
    lane_seconds: f64,
    finished: usize,
    failed: usize,
    saturated: usize,
}

impl Epoch {
    pub(super) fn count(&mut self, finished: usize, failed: usize) {
        self.news = [self.news[0] + finished, self.news[1] + failed];
    }

    /// Begins anew once `count` more messages are finished.
    pub(super) fn settle(&mut self, count: usize) {
        (self.unsettled, self.sums) = (count, Sums::default());
    }

    pub(super) fn observe(&mut self, moment: Moment, terms: Terms) -> Option<Outcome> {
        let (now, is_saturated) = (moment.now, moment.is_saturated);
        let (before, [finished, failed]) =
            (self.latest.replace(moment)?, std::mem::take(&mut self.news));
        if self.unsettled > 0 {
            self.unsettled = self.unsettled.saturating_sub(finished);
            return None;
        }
        // Calls that began together may end together, and then belong to one epoch.
        let is_over =
            now > before.now && self.sums.finished >= terms.length && self.sums.elapsed >= SHORTEST;
        let ended = is_over.then(|| std::mem::take(&mut self.sums));

        let (sums, elapsed) = (&mut self.sums, now.saturating_duration_since(before.now));
        sums.elapsed += elapsed;
        sums.lane_seconds += elapsed.as_secs_f64() * before.in_flight as f64;
        if !sums.elapsed.is_zero() || failed > 0 {
            (sums.finished, sums.failed) = (sums.finished + finished, sums.failed + failed);
            sums.saturated += if is_saturated || before.is_saturated { finished } else { 0 };
        }
        if sums.is_failing(terms) {
            return Some(Outcome::Failing(std::mem::take(sums).failures()));
        }
        ended?.measured()
    }
}

impl Sums {
    fn failures(&self) -> f64 {
        self.failed as f64 / self.finished.max(1) as f64
    }

    /// It allows the usual failures with three standard deviations, and one in sixteen.
    fn is_failing(&self, Terms { length, usual_failures }: Terms) -> bool {
        let count = self.finished.max(length) as f64;
        let usual = count * usual_failures;
        self.failed as f64 > usual + 3.0 * usual.sqrt() + (count / 16.0).max(1.0)
    }

    fn measured(&self) -> Option<Outcome> {
        let latency = self.lane_seconds / self.finished.saturating_sub(self.failed).max(1) as f64;
        let is_telling = self.saturated as f64 >= SATURATED * self.finished as f64 && latency > 0.0;
        is_telling.then(|| Outcome::Measured {
            latency: latency.max(QUICKEST),
            failures: self.failures(),
        })
    }
}
