//! The time, and a coarse copy of it that is cheap enough to read for every message.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::{os, world};

struct BusyClock {
    nanos: AtomicU64,
    /// What [`tick`] is while the monitor runs.
    tick: AtomicU64,
    /// The monitor will advance it again.
    is_running: AtomicBool,
}

static BUSY: CachePadded<BusyClock> = CachePadded::new(BusyClock {
    nanos: AtomicU64::new(0),
    tick: AtomicU64::new(0),
    is_running: AtomicBool::new(false),
});

/// One moment by the clock, and by the system's coarse one.
static ORIGIN: LazyLock<(Instant, Duration)> =
    LazyLock::new(|| (now(), os::coarse_time().unwrap_or_default()));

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
    world::busy_time().map_or_else(|| BUSY.nanos.load(Relaxed), |time| time.as_nanos() as u64)
}

/// The time in nanoseconds, give or take a few milliseconds. It changes that often, whether or not a
/// worker is busy, and in a simulation it is exact. While workers are busy it costs no more than
/// [`busy_clock`].
#[inline]
pub fn tick() -> u64 {
    #[cold]
    fn without_monitor() -> u64 {
        let (precise, coarse) = *ORIGIN;
        let since =
            os::coarse_time().map_or_else(|| now() - precise, |it| it.saturating_sub(coarse));
        since.as_millis() as u64 * 1_000_000
    }
    world::with_me(|me| me.world().age().as_nanos() as u64).unwrap_or_else(|| {
        if BUSY.is_running.load(Relaxed) { BUSY.tick.load(Relaxed) } else { without_monitor() }
    })
}

pub(crate) fn advance_busy_clock(by: Duration, to: Instant) {
    if !world::is_inside() {
        BUSY.nanos.fetch_add(by.as_nanos() as u64, Relaxed);
        BUSY.tick.store((to - ORIGIN.0).as_nanos() as u64, Relaxed);
        BUSY.is_running.store(true, Relaxed);
    }
}

/// The monitor calls it when it stops ticking.
pub(crate) fn pause_busy_clock() {
    if !world::is_inside() {
        BUSY.is_running.store(false, Relaxed);
    }
}
