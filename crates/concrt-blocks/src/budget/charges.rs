//! The side of whoever gets a charged stage's results.

use std::ops::Range;

use concrt_scheduler::internal::Wakeups;
use smallvec::SmallVec;

use super::Share;

/// The right to take a stage's charges along with its results. Drop it under no lock.
pub(crate) struct Intake(Share);

impl Intake {
    /// Make it before the first result leaves.
    pub(crate) fn new(share: Share) -> Self {
        share.with(|pool, id| pool.stage(id).has_taker = true);
        Self(share)
    }

    /// Those of the next `count` results.
    pub(crate) fn take(&self, count: usize) -> Charges {
        let weights: SmallVec<_> = self.0.with(|pool, id| pool.take(id, count).collect());
        let (left, weight_left) = (weights.len(), sum(&weights));
        Charges { share: self.0.clone(), weights, left, weight_left }
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        self.0.abandon(&mut Wakeups::default());
    }
}

/// Those of consecutive results. Dropping it releases the rest, so then no block may be locked.
pub(crate) struct Charges {
    share: Share,
    weights: SmallVec<[usize; 2]>,
    left: usize,
    weight_left: u128,
}

pub(super) fn sum(weights: &[usize]) -> u128 {
    weights.iter().map(|&weight| weight as u128).sum()
}

impl Charges {
    pub(crate) fn len(&self) -> usize {
        self.weights.len()
    }

    pub(crate) fn are_released(&self) -> bool {
        self.left == 0
    }

    /// Releases those with these indices that it has, each of which may be named once.
    pub(crate) fn release(&mut self, indices: Range<usize>, wakeups: &mut Wakeups) {
        let weights = &self.weights[indices.start.min(self.len())..indices.end.min(self.len())];
        self.give_back(weights.len(), sum(weights), wakeups);
    }

    pub(crate) fn release_all(&mut self, wakeups: &mut Wakeups) {
        self.give_back(self.left, self.weight_left, wakeups);
    }

    fn give_back(&mut self, count: usize, weight: u128, wakeups: &mut Wakeups) {
        if count > 0 {
            (self.left, self.weight_left) = (self.left - count, self.weight_left - weight);
            self.share.with(|pool, id| pool.release(id, count, weight, wakeups));
        }
    }
}

impl Drop for Charges {
    fn drop(&mut self) {
        self.release_all(&mut Wakeups::default());
    }
}
