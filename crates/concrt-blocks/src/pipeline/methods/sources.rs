//! The sources of a pipeline, and the clean stop that ends them.

use std::any::{type_name, type_name_of_val};
use std::ops::{Range, RangeFrom};

use concrt_scheduler::{BoxError, Event};

use crate::api::Source;
use crate::ops::source;
use crate::pipeline::chain::Pipeline;
use crate::pipeline::options::{Consumption, StageProperties};
use crate::pipeline::stage::StageDefinition;
use crate::stage::Operators;

const FALLIBLE_SOURCE: StageProperties =
    StageProperties { may_skip: true, ..StageProperties::SOURCE };

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Creates a pipeline from the items of an iterator. Items are pulled only as there is room for
    /// them, and the iterator may block.
    #[track_caller]
    pub fn new(items: impl IntoIterator<Item = T, IntoIter: Send + 'env>) -> Self {
        let items = items.into_iter();
        // `TypeId` needs a `'static` type, and the iterator may borrow, so the names are compared.
        let ranges = [type_name::<RangeFrom<T>>(), type_name::<Range<T>>()];
        let is_bare_range = ranges.contains(&type_name_of_val(&items));
        let mut pipeline = Self::try_new(items.map(Ok::<T, BoxError>));
        pipeline.last_stage().properties = StageProperties::SOURCE;
        pipeline.last_stage().options.pacing.is_bare_range = is_bare_range;
        pipeline
    }

    /// Creates a pipeline from an iterator of `Result`s. The first error fails the pipeline.
    #[track_caller]
    pub fn try_new<E: Into<BoxError>>(
        items: impl IntoIterator<Item = Result<T, E>, IntoIter: Send + 'env>,
    ) -> Self {
        let items = items.into_iter().map(|item| item.map_err(Into::into));
        let stage = StageDefinition::with_operators_from("source", FALLIBLE_SOURCE, |settings| {
            Operators::one(source(items, std::mem::take(&mut settings.early_stop)))
        });
        Self::with_source(stage)
    }

    /// Creates a pipeline from the messages of `source`. The pipeline is an output of the source,
    /// like a link.
    ///
    /// If others can read the source too, and a later stage may stop early, the pipeline leaves the
    /// messages that it does not need in the source. See [`take`](Self::take).
    #[track_caller]
    pub fn from_source(source: &dyn Source<Out = T>) -> Self {
        let outlet = source.outlet().any.clone();
        Self::with_source(StageDefinition::reading::<T>(outlet, source.keep_open()))
    }

    /// Creates a pipeline from a stream of `Result`s. The first error fails the pipeline. Needs the
    /// feature `futures`.
    ///
    /// The stream is polled on a worker as there is room, and holds no thread while it is pending.
    ///
    /// ```
    /// use concrt_blocks::Pipeline;
    ///
    /// let numbers = futures::stream::iter(["1", "2"].map(str::parse::<u8>));
    /// assert_eq!(Pipeline::from_stream(numbers).collect::<Vec<_>>()?, [1, 2]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    #[cfg(feature = "futures")]
    #[track_caller]
    pub fn from_stream<E: Into<BoxError>>(
        stream: impl futures_core::Stream<Item = Result<T, E>> + Send + 'static,
    ) -> Self {
        let properties = StageProperties { may_go_quiet: true, ..FALLIBLE_SOURCE };
        let mut stream = Box::pin(stream);
        Self::with_source(StageDefinition::polling("from_stream", properties, move |cx| {
            stream.as_mut().poll_next(cx)
        }))
    }

    /// Stops the pipeline cleanly when `stop` is set. The sources before this call are pulled no
    /// more, and all messages in flight are processed. An iterator that is blocked is not
    /// interrupted, and the item that it returns is processed too.
    ///
    /// `until` is not a stage, so an option that follows it applies to the stage before it.
    ///
    /// ```
    /// use concrt_blocks::{Pipeline, scheduler::Event};
    ///
    /// let (stop, mut seen) = (Event::new(), 0);
    /// Pipeline::new(0u64..).until(&stop).par_map(2, |n| n + 1).for_each(|n| {
    ///     assert_eq!(n, seen + 1);
    ///     seen = n;
    ///     stop.set();
    /// })?;
    /// assert!(seen > 0);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # After a zip
    ///
    /// After a [`zip`](Self::zip), the side that is behind is read on until it has a partner for
    /// every message that the other side has pulled. A [`capacity`](Self::capacity) on the other
    /// side bounds how many those are.
    ///
    /// - The numbers of a bare range, such as `0..`, need no partners.
    /// - A queue or a stream that has no message at that point counts as ended. To leave few
    ///   messages without partners, an iterator or a stream that is zipped with one is read only
    ///   one message ahead of its partners, as by `Iterator::zip`.
    /// - A side that requests its own partners with [`tee`](Self::tee) is read ahead, and the stop
    ///   waits for all of its partners.
    pub fn until(mut self, stop: &Event) -> Self {
        // The stop goes to each source, or else to the last zip after that source, which then ends
        // the source. The stack has one entry for each chain that is still to be visited: whether
        // such a zip comes after the chain.
        let mut unvisited = vec![false];
        for StageDefinition { properties, options, .. } in self.stages.iter_mut().rev() {
            let is_ended_by_zip = unvisited.pop().expect("each stage leads into one other");
            let is_zip = properties.consumption == Consumption::Zip;
            let takes_stop =
                properties.inputs == 0 || (is_zip && properties.sending_side.is_none());
            if properties.is_entrance || (!is_ended_by_zip && takes_stop) {
                options.early_stop.stops.push(stop.clone());
            }
            let is_side_ended_by_zip =
                |side| is_ended_by_zip || (is_zip && properties.sending_side != Some(side));
            unvisited.extend((0..properties.inputs).map(is_side_ended_by_zip));
        }
        self
    }
}
