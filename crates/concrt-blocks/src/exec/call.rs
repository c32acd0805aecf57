//! The one wrapper around an operator's calls: it meters them, catches their panics, names the block
//! in their errors, and applies the block's error policy.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

use concrt_scheduler::internal::{
    Activity, Alarm, Sleeper, Stopwatch, Usage, block_regardless, go_on, on_behalf_of,
    release_endings, waits_so_far, watch,
};
use concrt_scheduler::{Context, Error, ErrorKind, Result};

use crate::core::{Condition, Inlet, Node, Parcel, Watch, blame, user_code};

/// How one run of calls is observed.
pub(crate) struct Meter {
    /// When it began, if it is timed.
    pub(super) began: Option<Instant>,
    /// Whether a slow call could hold up anything that the block's `flush` would set free.
    pub(super) is_watched: bool,
    /// Whether the profile wants its CPU time.
    pub(super) is_sampled: bool,
    /// Whether its calls are thought to sleep, and so are to hold no processor.
    pub(super) sleeps: bool,
}

/// What a [`Meter`] has measured.
pub(super) struct Cost {
    pub(super) took: Option<Duration>,
    pub(super) usage: Option<Usage>,
    /// Whether a sampled run has waited in a way that the scheduler sees.
    pub(super) has_waited: bool,
}

impl Meter {
    /// Makes one call, which has no pace to learn and nothing to hold up. If it is sampled, `sample` gets its usage.
    #[inline(always)]
    pub(crate) fn run_one<R>(
        block: &Arc<impl Activity + 'static>,
        sample: Option<impl FnOnce(Option<Usage>)>,
        call: &mut impl FnMut() -> R,
    ) -> R {
        let Some(sample) = sample else { return make_calls(block, call) };
        let meter = Self { began: None, is_watched: false, is_sampled: true, sleeps: false };
        let (outcome, cost) = meter.run(block, block, call as &mut dyn FnMut() -> R);
        sample(cost.usage);
        outcome
    }

    /// Makes the `calls` of a run as `activity`, which is `block` or a part of it.
    #[inline]
    pub(super) fn run<R>(
        self,
        block: &Arc<impl Activity + 'static>,
        activity: &Arc<impl Activity + 'static>,
        calls: impl FnOnce() -> R,
    ) -> (R, Cost) {
        if self.is_watched {
            watch(Some(block.clone()));
        }
        let sleeper = self.sleeps.then(|| Sleeper::new(block.clone()));
        let sample = self.is_sampled.then(|| Some((waits_so_far(), Stopwatch::start()?))).flatten();
        let outcome = make_calls(activity, calls);
        let usage = sample.and_then(|(_, stopwatch)| stopwatch.stop());
        let has_waited = sample.is_some_and(|(before, _)| waits_so_far() > before);
        drop(sleeper);
        if self.is_watched {
            watch(None);
        }
        // The pace is not to learn the stopwatch's own time.
        let took = |began| usage.map_or_else(|| Context::now() - began, |usage| usage.elapsed);
        (outcome, Cost { took: self.began.map(took), usage, has_waited })
    }
}

#[inline(always)]
fn make_calls<R>(activity: &Arc<impl Activity + 'static>, calls: impl FnOnce() -> R) -> R {
    let outcome = on_behalf_of(activity, calls);
    go_on();
    outcome
}

/// What a block does when a call fails.
#[derive(Clone, Default)]
pub(crate) enum OnError {
    #[default]
    Fail,
    Skip,
    /// For a source, all of whose items are one call: to skip a panic would lose the rest of them.
    SkipUnlessPanicked,
    Report(Inlet<Error>),
}

/// What is left to do about a call that failed.
pub(super) enum Failure {
    Skipped,
    Reported(Box<Report>),
    Fatal(Error),
}

impl OnError {
    /// Makes one call for `block`.
    #[inline]
    pub(super) fn call<R>(
        &self,
        block: &dyn Node,
        code: impl FnOnce() -> Result<R>,
    ) -> Result<R, Failure> {
        user_code(code).and_then(|outcome| outcome).map_err(|error| self.apply(block.name(), error))
    }

    /// For the error of a call by the block or stage with this name.
    #[cold]
    pub(super) fn apply(&self, name: &Arc<str>, error: Error) -> Failure {
        let error = blame(name, error);
        release_endings(Some(&error));
        match self {
            Self::Fail => Failure::Fatal(error),
            Self::SkipUnlessPanicked if error.kind() == ErrorKind::Panicked => {
                Failure::Fatal(error)
            }
            Self::Skip | Self::SkipUnlessPanicked => {
                user_code(|| drop(error)).map_or_else(Failure::Fatal, |()| Failure::Skipped)
            }
            Self::Report(target) => Failure::Reported(Box::new(Report {
                target: target.clone(),
                parcel: Parcel::new(error, None),
            })),
        }
    }
}

impl Failure {
    /// Waits on this thread until a report is sent, and gives the error if it is fatal.
    pub(super) fn settle(self, block: &dyn Node) -> Option<Error> {
        match self {
            Self::Skipped => None,
            Self::Fatal(error) => Some(error),
            Self::Reported(mut report) => {
                let mut aborted = Watch::new(block.node(), Condition::Aborted);
                let mut refused = None;
                let mut is_over = |waker: &Waker| {
                    report.poll(waker).map(|sent| refused = sent.err()).is_ready()
                        || aborted.poll(waker).is_ready()
                        || Alarm::default().poll_give_up(waker).is_ready()
                };
                block_regardless("to report an error", |waker| {
                    if is_over(waker) { Poll::Ready(()) } else { Poll::Pending }
                });
                refused
            }
        }
    }
}

/// An error on its way to the target of `errors_to`. If it is dropped first, it ignores the capacity.
pub(super) struct Report {
    target: Inlet<Error>,
    parcel: Parcel<Error>,
}

impl Report {
    /// If the target refuses the error for good, it gives that back to fail the block. It may decline it.
    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let sent = ready!(self.parcel.poll_admit(&*self.target.port, waker, false));
        Poll::Ready(match (sent, self.parcel.take()) {
            (Err(refusal), Some(error)) if refusal.kind() != ErrorKind::Declined => Err(error),
            (_, declined) => user_code(|| drop(declined)),
        })
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        _ = user_code(|| self.parcel.force(&*self.target.port));
    }
}
