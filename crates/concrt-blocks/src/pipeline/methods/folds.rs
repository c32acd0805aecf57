//! The methods that run a pipeline and compute one value from its results.

use concrt_scheduler::{BoxError, Result};

use crate::ops::{FoldStates, par_fold};
use crate::pipeline::chain::Pipeline;
use crate::pipeline::consume::Results;
use crate::pipeline::options::StageProperties;
use crate::pipeline::run::run_blocking;
use crate::pipeline::stage::{StageDefinition, default_name};

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Runs the pipeline as [`for_each`](Self::for_each) does, and folds the results into a value
    /// on this thread, in their order.
    ///
    /// ```
    /// let squares = concrt_blocks::Pipeline::new(1..=3).par_map(2, |n| n * n);
    /// assert_eq!(squares.fold(0, |sum, square| sum + square)?, 14);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// The errors of [`for_each`](Self::for_each).
    #[track_caller]
    #[doc(alias = "reduce")]
    pub fn fold<S>(self, init: S, mut f: impl FnMut(S, T) -> S) -> Result<S> {
        let mut state = Some(init);
        let slot = &mut state;
        self.run_consumer("fold", move |result| {
            *slot = slot.take().map(|state| f(state, result));
            Ok(())
        })?;
        Ok(state.expect("only a panic leaves no state"))
    }

    /// Runs the pipeline, and folds its results into up to `width` states at a time, each of which
    /// begins as `init()`. Then `merge` adds the states up on this thread.
    ///
    /// Which results go into which state differs from run to run, so the outcome should not depend
    /// on their order. With no results, this returns `init()`.
    ///
    /// ```
    /// let sizes = concrt_blocks::Pipeline::new([3, 14, 15, 92, 6]);
    /// let by_digits = sizes.par_fold(
    ///     2,
    ///     || [0; 2],
    ///     |counts, size: u32| counts[size.ilog10() as usize] += 1,
    ///     |counts, other| *counts = [counts[0] + other[0], counts[1] + other[1]],
    /// )?;
    /// assert_eq!(by_digits, [2, 3]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// A panic in `init` or `fold`, and the errors of [`for_each`](Self::for_each).
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn par_fold<S: Send + 'env>(
        self,
        width: usize,
        init: impl Fn() -> S + Send + Sync + 'env,
        fold: impl Fn(&mut S, T) + Send + Sync + 'env,
        merge: impl FnMut(&mut S, S),
    ) -> Result<S> {
        let fold = move |state: &mut S, message| {
            fold(state, message);
            Ok(())
        };
        self.try_par_fold(width, init, fold, merge)
    }

    #[track_caller]
    pub(in crate::pipeline) fn try_par_fold<S: Send + 'env>(
        self,
        width: usize,
        init: impl Fn() -> S + Send + Sync + 'env,
        fold: impl Fn(&mut S, T) -> Result<(), BoxError> + Send + Sync + 'env,
        merge: impl FnMut(&mut S, S),
    ) -> Result<S> {
        let properties = StageProperties::FILTER_MAP.with_width(width);
        let states = FoldStates::new(width, init);
        let stage =
            StageDefinition::with_operators("par_fold", properties, par_fold(states.clone(), fold));
        self.add_stage(stage).run_consumer("merge", |()| Ok(()))?;
        Ok(states.merge(merge))
    }

    /// Runs the pipeline as [`for_each`](Self::for_each) does, and lends its results to `f` as an
    /// iterator. If the run fails, the iterator ends, and the failure is returned in place of the
    /// value of `f`.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    ///
    /// let parse = |texts| Pipeline::new(texts).try_map(|text: &str| Ok(text.parse::<u8>()?));
    /// assert_eq!(parse(["3", "14", "15"]).consume(|numbers| numbers.max())?, Some(15));
    /// assert!(parse(["3", "14", "pi"]).consume(|numbers| numbers.max()).is_err());
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// If `f` returns before the last result, the run ends normally, and the messages in flight are
    /// dropped. A failure that would have come later is not reported.
    ///
    /// # Errors
    /// - The errors of [`for_each`](Self::for_each).
    /// - `InvalidState` if `f` returns early while stages have read ahead from a queue that others
    ///   can read. Use [`take`](Self::take) or [`take_while`](Self::take_while) there, which leave
    ///   the other jobs in the queue.
    #[track_caller]
    #[doc(alias = "sum", alias = "count", alias = "max", alias = "find", alias = "into_iter")]
    pub fn consume<R>(self, f: impl FnOnce(Results<'_, T>) -> R) -> Result<R> {
        run_blocking(self, &default_name("consume").into(), None, Some(f), |start, f| {
            let must_take_all = start.reads_ahead_of_others();
            start.begin()?.consume(must_take_all, f.take().expect("the body runs once"))
        })
    }
}
