//! The timer for the reports' periodic work. It is set only while there is something to report.

use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::Duration;

use concrt_scheduler::Context;
use concrt_scheduler::internal::clock::Alarm;
use concrt_scheduler::internal::sync::fork::PerProcess;

use crate::std_lock::lock;

const PERIOD: Duration = Duration::from_secs(1);

/// The alarm for the next tick, if one is scheduled.
fn alarm() -> &'static Mutex<Option<Alarm>> {
    static ALARM: PerProcess<Mutex<Option<Alarm>>> = PerProcess::new();
    ALARM.get_or_init(Mutex::default)
}

/// Calls `tick` after a second, and then each second for as long as it returns `true`. Does nothing
/// if a tick is already scheduled, so every caller must pass the same function.
pub(super) fn start(tick: fn() -> bool) {
    let mut scheduled = lock(alarm());
    if scheduled.is_none() {
        let mut next = Alarm::new(Context::now().checked_add(PERIOD));
        let waker = Waker::from(Arc::new(TickWaker { alarm: alarm(), tick }));
        if next.poll(&waker).is_pending() {
            *scheduled = Some(next);
        }
    }
}

/// The type must not be zero-sized. Its waker would then point past the allocation, which a leak
/// checker would report as lost.
struct TickWaker {
    alarm: &'static Mutex<Option<Alarm>>,
    tick: fn() -> bool,
}

impl Wake for TickWaker {
    fn wake(self: Arc<Self>) {
        // Clear the alarm first, so that no work is missed: this tick finds the work that was added
        // earlier, and whoever adds work later schedules a new tick.
        *lock(self.alarm) = None;
        if (self.tick)() {
            start(self.tick);
        }
    }
}
