//! Results and failures, each with its place in the order in which they leave.
//!
//! A failure is not raised where it happens. It travels with the results to an operator's last
//! stage, so that the results before it are the same for every width and schedule.

use std::any::Any;
use std::cmp::Ordering;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use concrt_blocks::scheduler::BoxError;

use crate::timestamp::Timestamp;

/// A place in the order of results. At one time, whatever that time closes comes first, and then
/// come the events of that time. Within each group, the order is that of the events' *numbers*,
/// which count them as they arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Order {
    pub(crate) time: Timestamp,
    tie: u64,
}

impl Order {
    pub(crate) const FIRST: Self = Self::closing(Timestamp::MIN, 0);
    pub(crate) const NEVER: Self = Self::last_at(Timestamp::MAX);

    /// The place of a window's end or a timer, which stems from the event with this `number`.
    #[inline]
    pub(crate) const fn closing(time: Timestamp, number: u64) -> Self {
        Self { time, tie: number }
    }

    #[inline]
    pub(crate) const fn of_event(time: Timestamp, number: u64) -> Self {
        Self { time, tie: number | 1 << 63 }
    }

    #[inline]
    pub(crate) const fn last_at(time: Timestamp) -> Self {
        Self { time, tie: u64::MAX }
    }

    /// The number of the event that the place stems from.
    #[inline]
    pub(crate) const fn number(self) -> u64 {
        self.tie & !(1 << 63)
    }
}

impl Ord for Order {
    /// Compares both fields as one integer, which needs no branch.
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let joined = |order: &Self| i128::from(order.time.as_nanos()) << 64 | i128::from(order.tie);
        joined(self).cmp(&joined(other))
    }
}

impl PartialOrd for Order {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// An error or a panic of the user's code. It is boxed, to keep each [`Outcome`] small.
pub(crate) struct Failure(Box<Result<BoxError, Box<dyn Any + Send>>>);

impl Failure {
    #[cold]
    pub(crate) fn of_error(error: impl Into<BoxError>) -> Self {
        Self(Box::new(Ok(error.into())))
    }

    /// Returns the error, or resumes the panic.
    pub(crate) fn raise(self) -> BoxError {
        self.0.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// Runs the user's `code`, and returns its error or its panic as a failure.
#[inline]
pub(crate) fn attempt<R>(code: impl FnOnce() -> Result<R, BoxError>) -> Result<R, Failure> {
    match catch_unwind(AssertUnwindSafe(code)) {
        Ok(outcome) => outcome.map_err(Failure::of_error),
        Err(panic) => Err(Failure(Box::new(Err(panic)))),
    }
}

/// A result or a failure, with its place.
pub(crate) type Outcome<U> = (Order, Result<U, Failure>);
