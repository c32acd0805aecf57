//! The time of a driver, which it counts in ticks.
//!
//! The ticks that a process misses while it is suspended are not made up for. So its own pause is
//! never taken for the server's silence, or for a job that hangs.

use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

pub(crate) const TICK: Duration = Duration::from_millis(100);

/// A point in time, or a span of it.
pub(crate) type Ticks = u64;

/// The fewest ticks that last as long as `span`.
pub(crate) const fn ticks(span: Duration) -> Ticks {
    span.as_secs().saturating_mul(10).saturating_add(span.subsec_millis().div_ceil(100) as u64)
}

/// How long `count` ticks last.
pub(crate) fn span(count: Ticks) -> Duration {
    Duration::from_millis(count.saturating_mul(100))
}

/// An interval that first ticks after one `period`.
pub(crate) fn every(period: Duration) -> Interval {
    let mut interval = interval_at(Instant::now() + period, period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}
