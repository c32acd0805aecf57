//! Time as a driver counts it: in ticks of 100 ms.
//!
//! Ticks that a process misses while it is suspended are skipped. So a driver never mistakes its
//! own suspension for a silent server or for a job that hangs.

use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

pub(crate) const TICK: Duration = Duration::from_millis(100);

/// A point in time or a duration, in ticks.
pub(crate) type Ticks = u64;

/// Converts `duration` to ticks, rounding up.
pub(crate) const fn to_ticks(duration: Duration) -> Ticks {
    let ticks = duration.as_millis().div_ceil(TICK.as_millis());
    if ticks > Ticks::MAX as u128 { Ticks::MAX } else { ticks as Ticks }
}

pub(crate) fn to_duration(ticks: Ticks) -> Duration {
    Duration::from_millis(ticks.saturating_mul(TICK.as_millis() as u64))
}

/// Returns an interval that first ticks after one `period`, and does not catch up on missed ticks.
pub(crate) fn every(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}
