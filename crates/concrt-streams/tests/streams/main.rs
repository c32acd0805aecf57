//! The tests of `concrt-streams`.

mod checkpoints;
mod failures;
mod idle_inputs;
mod late_events;
mod merges;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod nexmark;
mod properties;
mod reports;
mod timers;
mod timestamps;
mod windows;

use std::time::Duration;

use concrt_streams::blocks::Pipeline;
use concrt_streams::blocks::scheduler::sim;
use concrt_streams::{EventTime, Timed, Timestamp, Window, Windowed};

/// Runs `test` in virtual time, on two workers, under several schedules.
fn simulated(test: impl Fn()) {
    sim::check(10, || {
        let _setup = concrt_testing::setup(2);
        test();
    });
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Treats each number of `seconds` as an event at that time.
fn timed(seconds: Pipeline<'_, i64>, lateness: u64) -> Timed<'_, i64> {
    seconds.event_time(|&time| Timestamp::from_secs(time), secs(lateness))
}

/// Counts all `events` in each window, whose start is given in seconds.
fn counts<T: Send + 'static>(events: Timed<'_, T>, window: Window) -> Pipeline<'_, (i64, u64)> {
    let counts = events.window(2, window, |_| (), || 0, |n, _| *n += 1, |n, other| *n += other);
    counts.map(|Windowed { start, value, .. }| (start.as_secs(), value)).capacity(16)
}
