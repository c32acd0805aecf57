//! The options of a stage, and of a whole pipeline.

use std::sync::Arc;

use concrt_scheduler::internal::tokio::TokioContext;
use concrt_scheduler::{Result, ScheduleGroup};

use crate::block::{Gauge, positive};
use crate::observe::Network;
use crate::pipeline::chain::Pipeline;
use crate::pipeline::hooks::{RunHook, of_type};
use crate::pipeline::options::StageOptions;

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Sets the name of the preceding stage, for errors and reports.
    ///
    /// After [`through`](Self::through), whose block has its own name, the run fails with
    /// `InvalidState`.
    pub fn name(self, name: impl Into<String>) -> Self {
        let apply = |options: &mut StageOptions| {
            options.name = name.into();
            options.is_named = true;
        };
        self.set_option("name", |stage| stage.properties.has_block, apply)
    }

    /// Sets how many messages the preceding stage may hold.
    ///
    /// By default a stage chooses its own capacity. It begins with two messages for each call that
    /// can run at a time, grows while that makes it faster, and shrinks while messages wait in it
    /// for long. Set a capacity to bound memory exactly, or where stages wait for each other's
    /// later messages.
    ///
    /// After [`through`](Self::through), whose block has its own capacity, the run fails with
    /// `InvalidState`.
    ///
    /// # Panics
    /// If `capacity` is 0.
    #[track_caller]
    pub fn capacity(self, capacity: usize) -> Self {
        let capacity = Some(positive("capacity", capacity));
        self.set_option(
            "capacity",
            |stage| stage.properties.has_block,
            |options| options.capacity = capacity,
        )
    }

    /// Shows `gauge` beside the preceding stage, in profiles, stall reports and metrics. [`Gauge`]
    /// has an example.
    ///
    /// After [`through`](Self::through), the run fails with `InvalidState`.
    pub fn gauge(self, gauge: &Gauge) -> Self {
        let apply = |options: &mut StageOptions| options.gauges.push(gauge.clone());
        self.set_option("gauge", |stage| stage.properties.has_block, apply)
    }

    /// Lets each result of the preceding stage leave as soon as it is finished. If the stage fails,
    /// any of its results may come before the error.
    ///
    /// Applies to [`par_map`](Self::par_map), [`par_flat_map`](Self::par_flat_map), their fallible
    /// forms, [`par_filter_map`](Self::par_filter_map), [`map_async`](Self::map_async) and
    /// [`map_local`](Self::map_local). After any other stage, the run fails with `InvalidState`.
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
        self.set_option(
            "unordered",
            |stage| stage.properties.may_reorder,
            |options| options.is_unordered = true,
        )
    }

    /// Makes the preceding stage count its errors and panics and continue, rather than fail the
    /// run.
    ///
    /// After an error among the items of a source or a flat map, the stage continues with the next
    /// item. So an iterator that keeps failing never ends. A panic in a flat map's iterator loses
    /// the rest of that iterator's items, and a panic in a source still fails the run.
    ///
    /// Applies to [`try_new`](Self::try_new), `from_stream`, and every stage that calls your
    /// function on each message, such as a map, a filter or a fold. After any other stage, the run
    /// fails with `InvalidState`.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    ///
    /// let numbers = Pipeline::new(["1", "two", "3"]).try_map(|text| Ok(text.parse()?));
    /// assert_eq!(numbers.skip_errors().collect::<Vec<u8>>()?, [1, 3]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    pub fn skip_errors(self) -> Self {
        self.set_option(
            "skip_errors",
            |stage| stage.properties.may_skip,
            |options| options.skips_errors = true,
        )
    }

    /// Runs all stages on a scheduler or a group, whether they were added before this call or after
    /// it. A pipeline that is merged or zipped into this one keeps its own, if it was given one.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    /// use concrt_blocks::scheduler::{CurrentScheduler, Policy, Scheduler};
    ///
    /// let background = Scheduler::new(Policy::new().with_max_concurrency(1))?;
    /// let pipeline = Pipeline::new([()]).on(&background).map(|()| CurrentScheduler::get().id());
    /// assert_eq!(pipeline.collect::<Vec<_>>()?, [background.id()]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    pub fn on(mut self, group: impl AsRef<ScheduleGroup>) -> Self {
        self.group = Some(group.as_ref().clone());
        self
    }

    /// Calls `f` with the pipeline's [`Network`], after the stages are linked and before the first
    /// item. Keep the network to read its [`profile`](Network::profile) during or after the run, or
    /// to cancel the run.
    ///
    /// `f` is called on the thread that runs or starts the pipeline. It is not called if the
    /// pipeline cannot run.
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
        self.last_stage().network_callbacks.push(Box::new(f));
        self
    }

    /// Makes the run await `last_step` after its stages and targets have ended, whether they
    /// succeeded, failed or were stopped early. Use this for a source that must flush or
    /// acknowledge something before the run returns.
    ///
    /// The run returns the step's error if it has no other. A panic in the step becomes a
    /// `Panicked` error. Several steps are awaited one after another, even if one of them fails. If
    /// the pipeline never runs, because it is dropped or because `start` or
    /// `BlockBuilder::pipeline` rejects it, the step is dropped without being awaited.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    /// use concrt_blocks::scheduler::{Error, ErrorKind};
    ///
    /// let commit = async { Err(Error::new(ErrorKind::Failed, "the commit was refused")) };
    /// let error = Pipeline::new(0..3).finally(commit).for_each(drop).unwrap_err();
    /// assert!(error.to_string().ends_with("the commit was refused"));
    /// ```
    pub fn finally(mut self, last_step: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        let last_step = Box::pin(TokioContext::current().around(last_step));
        self.last_stage().finalizers.push(Box::new(|_| last_step));
        self
    }

    /// Adds `hook` to the preceding stage, so that it takes part in the run. [`RunHook`] has an
    /// example.
    pub fn hook(mut self, hook: Arc<dyn RunHook>) -> Self {
        self = hook.gauges().iter().fold(self, Self::gauge);
        self.last_stage().hooks.push(hook);
        self
    }

    /// Returns the hooks of the stages so far that have the type `H`.
    pub fn hooks<H: RunHook>(&self) -> impl Iterator<Item = Arc<H>> {
        self.stages.iter().flat_map(|stage| of_type(&stage.hooks))
    }
}
