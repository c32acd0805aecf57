//! The options that leave a choice to concrt.

use std::sync::Arc;

use super::Pipeline;
use super::adaptive::Adaptation;
use crate::budget::Budget;
use crate::chunk::Type;

impl<T: Send + 'static> Pipeline<'_, T> {
    /// Lets concrt choose where the stages run. They begin on the caller, one item at a time
    /// through all of them, and move to workers once the run has taken about 100 µs. A short
    /// pipeline then builds no block and wakes no thread.
    ///
    /// Results, order and errors are the same either way. **The stages must not wait for each
    /// other**, nor the source for the consumer, since they may share one thread. There they run as
    /// the caller's own code does, so the stop of its agent also ends their waits.
    ///
    /// It begins on the caller with [`for_each`](Self::for_each) or [`collect`](Self::collect),
    /// unless it has something that needs a timer, a block or a thread. It is enough to have only
    /// [`new`](Self::new), the maps but for `map_async` and `map_local`, filters, flat maps, takes,
    /// `until`, batches without an age and folds without a period, and none of `on`,
    /// `with_network`, `blocking` and `charge`.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    ///
    /// let caller = std::thread::current().id();
    /// let places: Vec<_> = Pipeline::new(0..2).par_map(8, |_| std::thread::current().id()).adaptive().collect()?;
    /// assert_eq!(places, [caller; 2]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    pub fn adaptive(self) -> Self {
        Self { adaptation: Some(Adaptation::ByCost), ..self }
    }

    /// Says that the calls of the stage before sleep, in a read or a foreign lock for example. Its
    /// lanes then hold threads but no processors, so all of them can wait at once. On Linux a stage
    /// finds that out by itself within a few calls.
    ///
    /// It fits every stage with a width but [`map_async`](Self::map_async). After any other the run
    /// fails with `InvalidState`.
    ///
    /// ```
    /// let everyone = std::sync::Barrier::new(16);
    /// concrt_blocks::Pipeline::new(0..16).par_map(16, |_| everyone.wait()).blocking().for_each(drop)?;
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[doc(alias = "spawn_blocking")]
    pub fn blocking(self) -> Self {
        self.modify("blocking", |stage| stage.traits.may_block, |it| it.hints.is_blocking = true)
    }

    /// Makes the width of the stage before a maximum, below which it chooses. If its calls compute,
    /// it follows the scheduler's processors. If they wait, it widens while that raises the
    /// throughput, and stays a little beyond where latency begins to grow. It backs off when more
    /// calls fail than usually do.
    ///
    /// It learns from calls that finish while others wait for a lane, so calls must not wait for
    /// each other. It fits every stage with a width. After any other the run fails with
    /// `InvalidState`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use concrt_blocks::{Pipeline, scheduler::Context};
    ///
    /// let fetch = async |page: u32| Ok(Context::sleep_async(Duration::from_millis(1)).await.map(|()| page)?);
    /// let pages: Vec<_> = Pipeline::new(0..200).map_async(256, fetch).auto_width().collect()?;
    /// assert_eq!(pages, Vec::from_iter(0..200));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[doc(alias = "AUTOTUNE", alias = "adaptive_concurrency")]
    pub fn auto_width(self) -> Self {
        self.modify(
            "auto_width",
            |stage| stage.traits.width.is_some(),
            |it| it.hints.has_auto_width = true,
        )
    }

    /// Charges the results of the stage before to `budget`, each by its `weight`, from when it is
    /// made until the next stage is done with it. A second call replaces the first.
    ///
    /// While the budget is spent the stage begins no call and pulls no item, unless none of its own
    /// results is outstanding. So it never deadlocks, and what is charged stays within the limit
    /// plus one result for each running call and each stage.
    ///
    /// A batch, a fold, `debounce`, `keep_latest`, a merge, a zip, a buffer and a receiver are done
    /// with a message once they have it. So charge a batch too, or bound it with a weight.
    ///
    /// It fits every stage but [`from_source`](Self::from_source), [`through`](Self::through), a
    /// merge and a zip, which make no results of their own. After those the run fails with
    /// `InvalidState`. See [`Budget`] for an example.
    pub fn charge(
        self,
        budget: &Budget,
        weight: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> Self {
        let charge = (budget.clone(), Arc::new((weight, Type::<T>::new())) as _);
        self.modify("charge", |stage| stage.traits.may_charge, |it| it.charge = Some(charge))
    }
}

/// Makes it adaptive, and has it move to workers after so many `items` whatever they take.
pub fn moving_after<T>(pipeline: Pipeline<'_, T>, items: u64) -> Pipeline<'_, T> {
    Pipeline { adaptation: Some(Adaptation::After(items)), ..pipeline }
}
