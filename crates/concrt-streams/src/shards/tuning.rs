//! Chooses the size of an operator's rounds, and whether its lanes are used, from how long the
//! rounds take. No result depends on either choice.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::input::RoundSize;
use crate::timestamp::Timestamp;

/// Large rounds make cheap events fast, and small rounds let a job with slow events stop soon. So a
/// round is as large as lets it pass through its operator in this time.
const LONGEST_TRIP: Duration = Duration::from_millis(50);

/// Lanes pay only if an event takes longer than copying it to another core, in seconds.
const LEAST_FOR_AN_EVENT: f64 = 50e-9;
/// Lanes pay only if a round takes longer than waking a worker, in seconds.
const LEAST_FOR_A_ROUND: f64 = 30e-6;
/// The weight of the latest round in the averages. Rounds in which many windows close take longer.
const LATEST_WEIGHT: f64 = 1.0 / 16.0;

pub(super) struct Tuning {
    round_size: RoundSize,
    largest_round: usize,
    has_lanes: bool,
    uses_lanes: Arc<AtomicBool>,
    /// The average work of a round, in seconds.
    busy: f64,
    /// The average number of events in a round.
    events: f64,
}

impl Tuning {
    /// The lanes are used until the first round has shown that they do not pay.
    pub(super) fn new<T>(round_size: RoundSize, shards: usize) -> Self {
        // An event that owns heap memory may be of any size.
        let most = if std::mem::needs_drop::<T>() { 1024 } else { usize::MAX };
        let largest_round = ((512 << 10) / size_of::<(Timestamp, T)>()).min(most);
        let has_lanes = shards > 1;
        let uses_lanes = Arc::new(has_lanes.into());
        Self { round_size, largest_round, has_lanes, uses_lanes, busy: 0.0, events: 0.0 }
    }

    pub(super) fn uses_lanes(&self) -> Arc<AtomicBool> {
        self.uses_lanes.clone()
    }

    /// Learns from a round of so many `events`, which has kept the shards `busy` for so long in
    /// all, and has taken the time `trip` from the first stage of the operator to the last.
    pub(super) fn learn(&mut self, events: usize, busy: Duration, trip: Duration) {
        let events = events as f64;
        self.busy += (busy.as_secs_f64() - self.busy) * LATEST_WEIGHT;
        self.events += (events - self.events) * LATEST_WEIGHT;
        let do_lanes_pay = self.busy > LEAST_FOR_A_ROUND.max(self.events * LEAST_FOR_AN_EVENT);
        self.uses_lanes.store(self.has_lanes && do_lanes_pay, Relaxed);

        let spare = LONGEST_TRIP.div_duration_f64(trip);
        let fitting = (events * spare.min(4.0)) as usize;
        let size = self.round_size.get();
        let size = if spare < 1.0 { size.min(fitting) } else { size.max(fitting) };
        self.round_size.set(size.min(self.largest_round));
    }
}
