//! Helpers for concrt's tests: watchdogs, schedulers, child processes, values that track their
//! drops, and random networks and pipelines.

pub mod allocations;
#[cfg(feature = "chains")]
pub mod chains;
mod crowd;
#[cfg(feature = "sim")]
pub mod histories;
#[cfg(feature = "model")]
pub mod model;
#[cfg(feature = "nats")]
pub mod nats;
mod patience;
mod process;
mod proptest_config;
#[cfg(any(feature = "chains", feature = "model"))]
mod sinks;
mod system;
pub mod threads;
mod tracked;

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use concrt::prelude::*;

pub use crowd::crowded;
pub use patience::{Patiently, Watchdog, eventually, watchdog};
pub use process::{
    command, in_own_process, in_own_process_under, output_of_own_process, stderr_of_own_process,
    test_name,
};
pub use proptest_config::properties;
pub use system::{concrt_threads, peak_kilobytes, signal, status_of, threads_named};
pub use tracked::{Tracked, Tracker};

/// A timeout that is meant to expire.
pub const MOMENT: Duration = Duration::from_millis(10);

/// A watchdog, and a current scheduler of exactly `workers` virtual processors.
pub fn setup(workers: usize) -> (Watchdog, concrt::scheduler::AttachGuard) {
    (watchdog(), scheduler(workers).attach())
}

/// A policy of exactly `workers` virtual processors. The policy does not replace a worker that
/// sleeps in the kernel, since any worker may: a panic, for example, reads its backtrace from disk.
pub fn policy(workers: usize) -> Policy {
    Policy::new()
        .with_min_concurrency(workers)
        .with_max_concurrency(workers)
        .with_replace_blocked(false)
}

/// A scheduler of exactly `workers` virtual processors.
pub fn scheduler(workers: usize) -> Scheduler {
    Scheduler::new(policy(workers)).expect("the policy is valid")
}

/// Keeps a worker computing, where the scheduler cannot see that it waits, until `event` is set.
pub fn compute_until(event: &Event) {
    while !event.is_set() {
        threads::yield_now();
    }
}

/// Keeps the thread computing for `duration`.
pub fn compute_for(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        std::hint::spin_loop();
    }
}

/// A waker that calls `on_wake`.
pub fn waker(on_wake: impl Fn() + Send + Sync + 'static) -> Waker {
    struct OnWake<F>(F);
    impl<F: Fn()> Wake for OnWake<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    Arc::new(OnWake(on_wake)).into()
}

/// Polls a future once.
pub fn poll_with<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    std::pin::Pin::new(future).poll(&mut Context::from_waker(waker))
}

/// Polls a future once, with a waker that does nothing.
pub fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    poll_with(future, Waker::noop())
}

/// Receives until `source` ends. Returns its messages, and its failure unless it ended normally.
pub fn read_all<S: Source>(source: &S) -> (Vec<S::Out>, Option<concrt::Error>) {
    let mut messages = Vec::new();
    loop {
        match source.receive_async().patiently() {
            Ok(message) => messages.push(message),
            Err(end) => {
                return (messages, Some(end).filter(|end| end.kind() != concrt::ErrorKind::Closed));
            }
        }
    }
}

/// Receives until `source` ends, which it must do normally, and returns its messages.
#[track_caller]
pub fn collect<S: Source>(source: &S) -> Vec<S::Out> {
    let (messages, failure) = read_all(source);
    assert!(failure.is_none(), "{failure:?}");
    messages
}

/// Sends every message, and panics if `target` refuses one.
#[track_caller]
pub fn send_all<T: Target>(target: &T, messages: impl IntoIterator<Item = T::In>) {
    for message in messages {
        target.send_async(message).patiently().expect("the target takes it");
    }
}

/// Checks that `text` contains each of `parts`.
#[track_caller]
pub fn assert_says(text: &(impl ToString + ?Sized), parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}
