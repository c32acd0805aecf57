//! Trying again, after delays that grow.

use std::hash::{BuildHasher, RandomState};
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::activity::{Retry, with_innermost};
use crate::error::Result;
use crate::simulation;
use crate::time::{self, Alarm};
use crate::wait::{CancelWatch, Operation, Wait, wait_for};

/// How often to call something that may fail, and how long to wait in between.
///
/// The delay doubles from `first` up to `longest`. Each one is shortened at random by up to half,
/// so that callers who failed together do not come back together. In a simulation the seed decides
/// that.
///
/// ```
/// use std::time::Duration;
/// use concrt_scheduler::Backoff;
///
/// let backoff = Backoff::new(Duration::from_millis(1), Duration::from_secs(1));
/// let mut answers = [Err("busy"), Err("busy"), Ok(42)].into_iter();
/// assert_eq!(backoff.retry(|| answers.next().unwrap()), Ok(42));
/// assert_eq!(backoff.attempts(2).retry(|| Err::<(), _>("down")), Err("down"));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    attempts: u32,
}

impl Backoff {
    /// Makes up to 5 calls. No delay is longer than `longest`, not even the first.
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, attempts: 5 }
    }

    /// Sets how many calls it makes in all, the first included.
    ///
    /// # Panics
    /// If `attempts` is 0.
    #[track_caller]
    pub fn attempts(self, attempts: u32) -> Self {
        assert!(attempts > 0, "`attempts` must be at least 1");
        Self { attempts, ..self }
    }

    /// How many calls it makes in all.
    pub fn max_attempts(&self) -> u32 {
        self.attempts
    }

    /// Picks the delay that follows this many `failures` in a row, for code that does its own
    /// waiting. With no failure there is no delay.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_scheduler::Backoff;
    ///
    /// let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
    /// assert!((2..=4).contains(&backoff.delay(3).as_secs()));
    /// assert!((30..=60).contains(&backoff.delay(1000).as_secs()));
    /// assert_eq!(backoff.delay(0), Duration::ZERO);
    /// ```
    pub fn delay(&self, failures: u32) -> Duration {
        if failures == 0 {
            return Duration::ZERO;
        }
        // After 128 doublings, even one nanosecond has saturated.
        let doubled = (1..failures.min(128)).fold(self.first, |delay, _| delay.saturating_mul(2));
        let whole = doubled.min(self.longest);
        let choices = u64::try_from(whole.as_nanos() / 2 + 1).unwrap_or(u64::MAX);
        let jitter = simulation::choose(choices)
            .unwrap_or_else(|| RandomState::new().hash_one(()) % choices);
        whole - Duration::from_nanos(jitter)
    }

    /// Calls `call` until it succeeds. During a delay the virtual processor does other work.
    ///
    /// # Errors
    /// The error of the last call. Retrying ends early if its agent is asked to stop, if its block
    /// or task group [no longer wants the result](crate::Context::is_canceling), or where it may
    /// not block.
    pub fn retry<T, E>(self, call: impl FnMut() -> Result<T, E>) -> Result<T, E> {
        self.retry_if(call, |_| true)
    }

    /// As [`retry`](Self::retry), but only after an error that `is_transient` accepts.
    ///
    /// # Errors
    /// The error of the last call.
    pub fn retry_if<T, E>(
        self,
        mut call: impl FnMut() -> Result<T, E>,
        mut is_transient: impl FnMut(&E) -> bool,
    ) -> Result<T, E> {
        for failures in 1..self.attempts {
            match call() {
                Err(error) if is_transient(&error) && self.sleep(failures).block().is_ok() => {}
                outcome => return outcome,
            }
        }
        call()
    }

    /// The future form of [`retry`](Self::retry). It works on any executor.
    ///
    /// # Errors
    /// The error of the last call.
    pub async fn retry_async<T, E, F: Future<Output = Result<T, E>>>(
        self,
        call: impl FnMut() -> F,
    ) -> Result<T, E> {
        self.retry_if_async(call, |_| true).await
    }

    /// The future form of [`retry_if`](Self::retry_if).
    ///
    /// # Errors
    /// The error of the last call.
    pub async fn retry_if_async<T, E, F: Future<Output = Result<T, E>>>(
        self,
        mut call: impl FnMut() -> F,
        mut is_transient: impl FnMut(&E) -> bool,
    ) -> Result<T, E> {
        for failures in 1..self.attempts {
            // Only the error is kept across the delay, so the future is `Send` whatever `T` is.
            let error = match call().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if !is_transient(&error) || self.sleep(failures).await.is_err() {
                return Err(error);
            }
        }
        call().await
    }

    fn sleep(self, failures: u32) -> Wait<'static, ()> {
        let deadline = time::now().checked_add(self.delay(failures));
        if let Some(at) = deadline {
            with_innermost(|activity| activity.note_retry(Retry { failures, at }));
        }
        wait_for(RetryDelay { alarm: Alarm::new(deadline), canceling: CancelWatch::default() })
    }
}

/// A sleep that also ends when its result is no longer wanted.
struct RetryDelay {
    alarm: Alarm,
    canceling: CancelWatch,
}

impl Operation for RetryDelay {
    type Output = ();

    fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        if let Poll::Ready(canceled) = self.canceling.poll(waker) {
            return Poll::Ready(Err(canceled));
        }
        self.alarm.poll(waker)
    }

    fn describe(&self) -> Option<String> {
        Some("to try again".into())
    }

    fn is_interruptible(&self) -> bool {
        true
    }
}
