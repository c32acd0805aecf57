//! The options that leave a choice to concrt.

use std::sync::Arc;

use crate::budget::Budget;
use crate::chunk::Type;
use crate::pipeline::adaptive::MovePolicy;
use crate::pipeline::chain::Pipeline;

impl<T: Send + 'static> Pipeline<'_, T> {
    /// Lets a short run stay on the calling thread, where it builds no block and wakes no thread.
    /// The stages begin there, passing one item at a time through all of them, and move to workers
    /// once the run has taken about 100 µs. One slow stretch, such as a slow first item, does not
    /// count.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    ///
    /// let caller = std::thread::current().id();
    /// let short = Pipeline::new(0..2).par_map(8, |_| std::thread::current().id());
    /// let threads: Vec<_> = short.adaptive().collect()?;
    /// assert_eq!(threads, [caller; 2]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// Results, order and errors are the same wherever the stages run. **The stages must not wait
    /// for each other**, and the source must not wait for the caller to take a result, since all
    /// may share one thread. On that thread the stages run as the caller's own code, so stopping
    /// the caller's agent also ends their waits.
    ///
    /// # When it applies
    ///
    /// A run can begin on the caller only with [`for_each`](Self::for_each),
    /// [`try_for_each`](Self::try_for_each), [`collect`](Self::collect), a fold or
    /// [`consume`](Self::consume), and only if it has at most 64 stages, all of these kinds:
    ///
    /// - [`new`](Self::new), [`try_new`](Self::try_new) and [`lines`](Self::lines)
    /// - `enumerate`, `inspect` and `on_error`
    /// - filters, flat maps, and maps other than `map_async` and `map_local`
    /// - `take_while`, and `take` with a count above 0
    /// - batches without a maximum age, and folds without a period
    ///
    /// With any other stage, or with `on`, `with_network`, `finally`, `blocking` or `charge`, the
    /// run is on workers from the start.
    pub fn adaptive(self) -> Self {
        Self { move_policy: Some(MovePolicy::ByCost), ..self }
    }

    /// Declares that the calls of the preceding stage sleep, for example in a read or on another
    /// library's lock. Each call then holds a thread that does not count against the scheduler's
    /// concurrency, so as many calls as the stage's width can wait at once. On Linux a stage finds
    /// this out by itself within a few calls.
    ///
    /// Applies to every stage that has a width, except [`map_async`](Self::map_async). After any
    /// other stage, the run fails with `InvalidState`.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    ///
    /// let everyone = std::sync::Barrier::new(16);
    /// Pipeline::new(0..16).par_map(16, |_| everyone.wait()).blocking().for_each(drop)?;
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[doc(alias = "spawn_blocking")]
    pub fn blocking(self) -> Self {
        self.set_option(
            "blocking",
            |stage| stage.properties.may_block,
            |options| options.hints.is_blocking = true,
        )
    }

    /// Makes the width of the preceding stage a maximum, and lets the stage choose its actual
    /// width.
    ///
    /// If the calls compute, the width follows the scheduler's concurrency. If they wait, the width
    /// grows while that raises the throughput, and settles a little beyond the point where latency
    /// begins to rise. The stage backs off when more calls fail than usual. It learns from calls
    /// that finish while other messages wait, so calls must not wait for each other.
    ///
    /// Applies to every stage that has a width. After any other stage, the run fails with
    /// `InvalidState`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_blocks::{Pipeline, scheduler::Context};
    ///
    /// let fetch = async |page: u32| {
    ///     Context::sleep_async(Duration::from_millis(1)).await?;
    ///     Ok(page)
    /// };
    /// let pages: Vec<_> = Pipeline::new(0..200).map_async(256, fetch).auto_width().collect()?;
    /// assert_eq!(pages, Vec::from_iter(0..200));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[doc(alias = "AUTOTUNE", alias = "adaptive_concurrency")]
    pub fn auto_width(self) -> Self {
        self.set_option(
            "auto_width",
            |stage| stage.properties.width.is_some(),
            |options| options.hints.has_auto_width = true,
        )
    }

    /// Charges each result of the preceding stage to `budget`, by its `weight`, from when the
    /// result is made until the next stage is done with it. A second call replaces the first. See
    /// [`Budget`] for an example.
    ///
    /// While the budget is spent, the stage begins no call and pulls no item, unless none of its
    /// own results is outstanding. So the run never deadlocks on the budget, and the total charge
    /// stays within the limit plus one result for each running call and each stage. A call of
    /// [`process_by_key`](Self::process_by_key) counts with all its results, since it cannot be
    /// paused.
    ///
    /// A batch, a fold, `debounce`, `keep_latest`, a merge, a zip, a buffer and a receiver are done
    /// with a message as soon as they have it. So charge a batch too, or bound it with a weight.
    ///
    /// Applies to every stage except [`from_source`](Self::from_source),
    /// [`through`](Self::through), a merge and a zip, which make no results of their own. After
    /// those, the run fails with `InvalidState`.
    pub fn charge(
        self,
        budget: &Budget,
        weight: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> Self {
        let charge = (budget.clone(), Arc::new((weight, Type::<T>::new())) as _);
        self.set_option(
            "charge",
            |stage| stage.properties.may_charge,
            |options| options.charge = Some(charge),
        )
    }
}

/// Makes `pipeline` adaptive, and makes it move to workers after this many `items`, however long
/// they take.
pub fn move_to_workers_after<T>(pipeline: Pipeline<'_, T>, items: u64) -> Pipeline<'_, T> {
    Pipeline { move_policy: Some(MovePolicy::AfterItems(items)), ..pipeline }
}
