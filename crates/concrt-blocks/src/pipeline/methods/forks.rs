//! The methods that run a pipeline into two branches.

use concrt_scheduler::Result;

use crate::pipeline::chain::Pipeline;
use crate::pipeline::fork::{Routing, run_fork};

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Runs the pipeline, and gives each of its results to two branches. Each branch is a function
    /// that gets the results as a pipeline, runs that, and returns a value.
    ///
    /// ```
    /// let prices = concrt_blocks::Pipeline::new([30, 250, 45]);
    /// let (total, highest) = prices.fork(
    ///     |all| all.fold(0, |sum, price| sum + price),
    ///     |all| all.consume(|prices| prices.max()),
    /// )?;
    /// assert_eq!((total, highest), (325, Some(250)));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// - The branches run side by side, `first` on this thread and `second` on a worker. The slower
    ///   one holds up the pipeline, so memory is bounded.
    /// - If a branch ends early, as with [`take`](Self::take), the other goes on.
    /// - If a branch fails, the other and the pipeline fail at once. If the pipeline fails, each
    ///   branch gets the results before the failure.
    /// - A target of [`send_to`](Self::send_to) or [`tee`](Self::tee) finishes normally only once
    ///   both branches have processed their messages. The branches' targets finish side by side,
    ///   and then those of the pipeline.
    ///
    /// A branch's stages can borrow what is declared before the fork, and must `move` what the
    /// branch declares itself. For more branches, fork again inside one.
    ///
    /// # Errors
    /// - The first error that a branch returns, and the errors of [`for_each`](Self::for_each).
    /// - `InvalidState` if the pipeline reads a queue that others can read, and both branches end
    ///   early. The jobs that were read ahead would otherwise be lost unnoticed.
    #[track_caller]
    #[doc(alias = "broadcast", alias = "unzip")]
    pub fn fork<A, B: Send + 'env>(
        self,
        first: impl FnOnce(Self) -> Result<A>,
        second: impl FnOnce(Self) -> Result<B> + Send + 'env,
    ) -> Result<(A, B)>
    where
        T: Clone,
    {
        let route = |message: T| [Some(message.clone()), Some(message)];
        run_fork(self, Routing::Both, route, first, second)
    }

    /// Like [`fork`](Self::fork), but each result goes to one branch: to `first` if `is_first`
    /// returns `true` for it, and otherwise to `second`. The results for a branch that has ended
    /// early are dropped.
    ///
    /// ```
    /// let prices = concrt_blocks::Pipeline::new([30, 250, 45]);
    /// let (to_review, shipped) = prices.partition(
    ///     |&price| price > 100,
    ///     |large| large.collect::<Vec<_>>(),
    ///     |small| small.consume(|all| all.count()),
    /// )?;
    /// assert_eq!((to_review, shipped), (vec![250], 2));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// The errors of [`fork`](Self::fork), except that one branch is enough to lose jobs of a
    /// shared queue.
    #[track_caller]
    #[doc(alias = "split")]
    pub fn partition<A, B: Send + 'env>(
        self,
        mut is_first: impl FnMut(&T) -> bool + Send + 'env,
        first: impl FnOnce(Self) -> Result<A>,
        second: impl FnOnce(Self) -> Result<B> + Send + 'env,
    ) -> Result<(A, B)> {
        let route = move |message| {
            if is_first(&message) { [Some(message), None] } else { [None, Some(message)] }
        };
        run_fork(self, Routing::One, route, first, second)
    }
}
