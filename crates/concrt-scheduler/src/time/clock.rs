//! The time, and a coarse copy of it that is cheap enough to read for every message.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::world;

static BUSY_NANOS: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));

#[inline]
#[allow(clippy::disallowed_methods)]
pub(crate) fn now() -> Instant {
    world::now().unwrap_or_else(Instant::now)
}

/// The time that the monitor ticks by. Unlike a simulation's own, it passes while code runs.
pub(crate) fn monitor_time() -> Instant {
    world::busy_now().unwrap_or_else(now)
}

/// A clock that costs one load. It advances at each tick of the monitor, and so only while a worker
/// is busy, which is enough to time a long call. In a simulation it is the virtual time.
#[inline]
pub fn busy_clock() -> Duration {
    world::with_me(|me| me.world().age()).unwrap_or_else(|| Duration::from_nanos(busy_nanos()))
}

/// [`busy_clock`] for a loop that looks at it for each message, to end its turn. In a simulation it
/// counts steps.
#[inline]
pub fn busy_nanos() -> u64 {
    world::busy_time().map_or_else(|| BUSY_NANOS.load(Relaxed), |time| time.as_nanos() as u64)
}

pub(crate) fn advance_busy_clock(by: Duration) {
    if !world::is_inside() {
        BUSY_NANOS.fetch_add(by.as_nanos() as u64, Relaxed);
    }
}
