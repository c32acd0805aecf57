//! The options of a stage, and of a whole pipeline.

use concrt_scheduler::ScheduleGroup;

use super::Pipeline;
use super::stage::{Options, Stage};
use crate::block::positive;
use crate::observe::Network;

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Names the stage before. After [`through`](Self::through), whose block has its own name, the
    /// run fails with `InvalidState`.
    pub fn name(self, name: impl Into<String>) -> Self {
        let apply = |options: &mut Options| (options.name, options.is_named) = (name.into(), true);
        self.modify("name", |stage| stage.traits.has_block, apply)
    }

    /// Sets how many messages the stage before may hold. Without it the stage chooses: it begins
    /// with two for each lane, grows while that makes it faster, and shrinks while messages wait in
    /// it for long. Give one where stages wait for each other's later messages, or to bound memory
    /// exactly.
    ///
    /// After [`through`](Self::through), whose block has its own capacity, the run fails with
    /// `InvalidState`.
    ///
    /// # Panics
    /// If `capacity` is 0.
    #[track_caller]
    pub fn capacity(self, capacity: usize) -> Self {
        let capacity = Some(positive("capacity", capacity));
        self.modify("capacity", |stage| stage.traits.has_block, |it| it.capacity = capacity)
    }

    /// Lets the results of the stage before leave as they are finished. A failure then comes after
    /// any of them.
    ///
    /// It fits [`par_map`](Self::par_map), [`par_flat_map`](Self::par_flat_map), their fallible
    /// forms, [`map_async`](Self::map_async) and [`map_local`](Self::map_local). After any other
    /// stage the run fails with `InvalidState`.
    ///
    /// ```
    /// use concrt_blocks::{Pipeline, scheduler::Event};
    ///
    /// let (overtaken, mut order) = (Event::new(), Vec::new());
    /// let wait_if_first = |n| Ok(if n == 1 { overtaken.wait().map(|()| n)? } else { n });
    /// Pipeline::new([1, 2]).try_par_map(2, wait_if_first).unordered().for_each(|n| {
    ///     order.push(n);
    ///     overtaken.set();
    /// })?;
    /// assert_eq!(order, [2, 1]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[doc(alias = "buffer_unordered")]
    pub fn unordered(self) -> Self {
        self.modify(
            "unordered",
            |stage| stage.traits.may_reorder,
            |options| options.is_unordered = true,
        )
    }

    /// Makes the stage before count its errors and panics and go on, rather than fail the run.
    ///
    /// After an error among the items of a source or a flat map it goes on with the next item, so
    /// an iterator that fails for ever never ends. A panic there loses the rest of that message's
    /// items, and in a source it still fails the run.
    ///
    /// It fits [`try_new`](Self::try_new), `from_stream`, [`take_while`](Self::take_while), and
    /// every map, filter, flat map and fold. After any other stage the run fails with
    /// `InvalidState`.
    ///
    /// ```
    /// let numbers = concrt_blocks::Pipeline::new(["1", "two", "3"]).try_map(|text| Ok(text.parse()?));
    /// assert_eq!(numbers.skip_errors().collect::<Vec<u8>>()?, [1, 3]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    pub fn skip_errors(self) -> Self {
        self.modify(
            "skip_errors",
            |stage| stage.traits.may_skip,
            |options| options.skips_errors = true,
        )
    }

    /// Runs every stage, before this call or after it, on a scheduler or a group. A pipeline that
    /// is merged or zipped into this one keeps its own, if it was given one.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    /// use concrt_blocks::scheduler::{CurrentScheduler, Policy, Scheduler};
    ///
    /// let background = Scheduler::new(Policy::new().with_max_concurrency(1))?;
    /// let places: Vec<_> = Pipeline::new([()]).on(&background).map(|()| CurrentScheduler::get().id()).collect()?;
    /// assert_eq!(places, [background.id()]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    pub fn on(mut self, group: impl AsRef<ScheduleGroup>) -> Self {
        self.group = Some(group.as_ref().clone());
        self
    }

    /// Has `f` called with the pipeline's [`Network`], on the thread that runs or starts it, when
    /// it is wired and before its first item. The network can be kept for a
    /// [`profile`](Network::profile) during the run or after it, or to cancel the run. A pipeline
    /// that cannot run does not call `f`.
    ///
    /// ```
    /// let mut network = None;
    /// let squares = concrt_blocks::Pipeline::new(1..=3).map(|n| n * n).name("square");
    /// squares.with_network(|wired| network = Some(wired)).for_each(drop)?;
    /// let profile = network.expect("it has run").profile();
    /// assert_eq!((&*profile.stages()[1].name, profile.stages()[1].messages), ("square", 3));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    pub fn with_network(mut self, f: impl FnOnce(Network) + Send + 'env) -> Self {
        self.last().observers.push(Box::new(f));
        self
    }

    pub(super) fn modify(
        mut self,
        modifier: &'static str,
        fits: fn(&Stage<'_>) -> bool,
        apply: impl FnOnce(&mut Options),
    ) -> Self {
        let stage = self.last();
        if fits(stage) {
            apply(&mut stage.options)
        } else {
            _ = stage.options.invalid_option.get_or_insert(modifier)
        }
        self
    }
}
