//! [`BlockBuilder`], with the options that both of its modes have. `serial.rs` and `parallel.rs`
//! have the methods that finish a block in each mode.

mod options;
mod parallel;
mod serial;

use std::convert::Infallible;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use concrt_scheduler::internal::jobs::Spawner;
use concrt_scheduler::internal::tokio::TokioContext;
use concrt_scheduler::{Error, ScheduleGroup};

use self::options::{BlockOptions, OptionKind};
pub(crate) use self::options::{StageDefaults, min_default_capacity};
use super::endpoint::Sender;
use super::handles::{Choice, Join, Timer};
use super::sources::Sources;
use super::target::Target;
use crate::block::{
    DEFAULT_CAPACITY, Endpoint, InputFilter, Name, Setup, Side, WhenUnread, positive,
};
use crate::chunk::Type;
use crate::hold::select::{choice, join};
use crate::hold::{JoinType, timer};
use crate::observe::setup;
use crate::stage::{Hints, OnError, Order};

/// The mode of a [`BlockBuilder`] whose function handles one message at a time.
#[derive(Debug)]
pub enum Serial {}

/// The mode of a [`BlockBuilder`] whose function handles several messages at a time.
#[derive(Debug)]
pub enum Parallel {}

/// Builds a block whose messages have the type `I`. Set the options first, and then call the method
/// for the kind of block that you want.
///
/// The method for the kind panics if an option does not apply to the kind, and names both. The docs
/// of each option list the kinds that it does not apply to.
///
/// ```
/// use concrt_blocks::{Block, BlockBuilder, Source, Target};
///
/// let parse = BlockBuilder::new()
///     .name("parse")
///     .capacity(16)
///     .skip_errors()
///     .parallel(4)
///     .try_transform(|text: &str| Ok(text.parse::<u8>()?));
/// parse.send("many")?;
/// parse.send("42")?;
/// assert_eq!(parse.receive()?, 42);
/// assert_eq!(parse.stats().errors, 1);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
#[must_use = "a builder makes no block until it is told which kind"]
pub struct BlockBuilder<I, M = Serial> {
    options: BlockOptions<I>,
    mode: PhantomData<M>,
}

impl<I> BlockBuilder<I> {
    /// Creates a builder with the default options: the block is serial, has a capacity of 1024, and
    /// runs on the scheduler and group that are current when it is built.
    pub fn new() -> Self {
        let options = BlockOptions {
            name: None,
            group: None,
            capacity: None,
            filter: None,
            weight: None,
            key: None,
            on_error: OnError::Fail,
            width: 1,
            order: Order::Input,
            hints: Hints::default(),
            ties: Vec::new(),
        };
        Self { options, mode: PhantomData }
    }

    /// Lets the function handle up to `width` messages at a time. Results keep their inputs' order.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    #[doc(alias = "MaxDegreeOfParallelism")]
    pub fn parallel(self, width: usize) -> BlockBuilder<I, Parallel> {
        BlockBuilder {
            options: BlockOptions { width: positive("width", width), ..self.options },
            mode: PhantomData,
        }
    }
}

impl<I, M> BlockBuilder<I, M> {
    /// Sets the name used in errors and reports. The default is the block's kind and call site.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into().into());
        self
    }

    /// Sets the scheduler or group on which the block runs.
    pub fn on(mut self, group: impl AsRef<ScheduleGroup>) -> Self {
        self.options.group = Some(group.as_ref().clone());
        self
    }

    /// Sets how many messages the block may hold. That counts messages which are queued or being
    /// processed, and results which wait for earlier results or have not been taken. The default is
    /// 1024, or twice the width if that is more. With `auto_width` the default is at most 65,536.
    ///
    /// Does not apply to overwrite buffers, single assignments, timers, choices and non-greedy
    /// joins.
    ///
    /// # Panics
    /// If `capacity` is 0.
    #[track_caller]
    #[doc(alias = "BoundedCapacity")]
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.options.capacity = Some(positive("capacity", capacity));
        self.options.weight = None;
        self
    }

    /// Sets the capacity as a total weight. A result weighs as much as its input, and a message
    /// that is heavier than the whole capacity passes alone.
    ///
    /// Applies to the same kinds as [`capacity`](Self::capacity), except joins.
    ///
    /// # Panics
    /// If `capacity` is 0.
    #[track_caller]
    pub fn capacity_by(
        self,
        capacity: usize,
        weight: impl Fn(&I) -> usize + Send + Sync + 'static,
    ) -> Self {
        let mut builder = self.capacity(capacity);
        builder.options.weight = Some(Box::new(weight));
        builder
    }

    /// Makes the block decline the messages for which `filter` returns `false`. The filter runs on
    /// the thread that offers a message.
    ///
    /// Does not apply to timers, choices and joins, since nothing is sent to them.
    pub fn filter(mut self, filter: impl Fn(&I) -> bool + Send + Sync + 'static) -> Self {
        self.options.filter = Some(Box::new(filter));
        self
    }

    /// Makes the block count the errors and panics of its function and continue, rather than fail.
    ///
    /// Does not apply to blocks without a function: buffers, broadcasts, batches, timers, choices
    /// and joins.
    pub fn skip_errors(mut self) -> Self {
        self.options.on_error = OnError::Skip;
        self
    }

    /// Like [`skip_errors`](Self::skip_errors), but also sends each error to `target`, waiting for
    /// room. If the target has closed or failed, the next error fails the block.
    ///
    /// The target belongs to the block's [`Network`](crate::Network). The block is an input of the
    /// target, and that input ends or fails when the block does. Keep a [`Sender`] of a target that
    /// should outlive the block.
    pub fn errors_to(mut self, target: &dyn Target<In = Error>) -> Self {
        self.options.on_error = OnError::Report(target.inlet().clone());
        self
    }

    /// Ties `sender` to the block's outcome. The sender's input stays open at least until the block
    /// ends. If the block fails or is canceled, the input fails with the block's error, even while
    /// other clones of the sender exist.
    ///
    /// ```
    /// use concrt_blocks::{Block, BlockBuilder, Source, Target, channel};
    ///
    /// let (numbers, parsed) = channel(16);
    /// let output = numbers.clone();
    /// let parser = BlockBuilder::new()
    ///     .tie(&numbers)
    ///     .try_call(move |text: &str| Ok(output.send(text.parse::<u8>()?)?));
    /// parser.send("7")?;
    /// parser.send("many")?;
    /// assert_eq!(parsed.receive()?, 7);
    /// assert_eq!(parsed.receive().unwrap_err().origin(), Some(parser.name()));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    pub fn tie<T>(mut self, sender: &Sender<T>) -> Self {
        self.options.ties.push(sender.endpoint.clone());
        self
    }

    /// Splits the options for a pipeline that is built as a block. Returns the setup of the
    /// entrance buffer, and the defaults for the stages.
    #[track_caller]
    pub(crate) fn into_pipeline_parts(mut self) -> (Setup, StageDefaults)
    where
        I: Send + 'static,
    {
        let is_weighted = self.options.is_weighted();
        let setup = self.setup(&"pipeline", &[]);
        let BlockOptions { group, capacity, on_error, .. } = self.options;
        // A weight is defined only for the entrance's messages.
        let capacity = if is_weighted { None } else { capacity };
        (setup, StageDefaults { group, capacity, on_error })
    }

    fn spawner(&self) -> Spawner {
        self.options.group.as_ref().map_or_else(Spawner::current, Spawner::for_group)
    }

    /// Returns the tokio runtime in which an async block polls its futures.
    fn tokio(&self) -> TokioContext {
        self.spawner().tokio_or(TokioContext::current)
    }

    /// Moves the options that all kinds share into a `Setup`. The group stays in the builder, where
    /// it keeps the scheduler alive until the block is built.
    ///
    /// # Panics
    /// If one of the `unsupported` options was set.
    #[track_caller]
    fn setup(&mut self, kind: &'static &'static str, unsupported: &[OptionKind]) -> Setup
    where
        I: Send + 'static,
    {
        self.options.assert_unset(unsupported, kind);
        let filter = InputFilter {
            predicate: self.options.filter.take().map(|filter| filter.erase(Type::new())),
            weight: self.options.weight.take().map(|weight| weight.erase(Type::new())),
            key: self.options.key.take().map(|key| key.erase(Type::new())),
        };
        let spawner = self.spawner();
        let BlockOptions { name, capacity, ties, on_error, width, hints, .. } = &mut self.options;
        let min_capacity = min_default_capacity(width.saturating_mul(2), *hints);
        let base = setup(
            Name::new(name.take(), kind),
            &spawner,
            capacity.unwrap_or(min_capacity.max(DEFAULT_CAPACITY)),
        );
        finish_setup(base, filter, std::mem::take(ties), on_error)
    }
}

/// The part of [`BlockBuilder::setup`] that does not depend on the type of the messages.
#[track_caller]
fn finish_setup(
    mut setup: Setup,
    filter: InputFilter,
    mut ties: Vec<Arc<Endpoint>>,
    on_error: &OnError,
) -> Setup {
    if let OnError::Report(target) = on_error {
        setup.errors_to = Some(target.block().clone());
        ties.push(Endpoint::new(target.block().clone(), Side::Sender));
    }
    let is_used = filter.has_predicate() || filter.has_weight() || filter.key.is_some();
    setup.extras.filter = is_used.then_some(filter);
    Setup { ties, ..setup }
}

/// The blocks that nothing can be sent to.
impl BlockBuilder<Infallible> {
    /// Builds a [`Timer`] that produces `value` once `after` it is started, and then every `period`
    /// if one is given.
    #[track_caller]
    pub fn timer<T: Clone + Send + 'static>(
        mut self,
        after: Duration,
        period: Option<Duration>,
        value: T,
    ) -> Timer<T> {
        let base =
            self.setup(&"timer", &[OptionKind::Capacity, OptionKind::Filter, OptionKind::Errors]);
        let setup = Setup { capacity: 1, when_unread: WhenUnread::Unlink, ..base };
        let (outlet, ticker) = timer::build(setup, after, period, value);
        Timer { outlet, ticker }
    }

    /// Builds a [`Choice`] among `sources`.
    #[track_caller]
    pub fn choice<S: Sources>(mut self, sources: S) -> Choice<S::Any> {
        let setup =
            self.setup(&"choice", &[OptionKind::Capacity, OptionKind::Filter, OptionKind::Errors]);
        Choice { outlet: choice::build(setup, sources.set().0).typed() }
    }

    /// Builds a [`Join`] of `sources`. The capacity is how many results a greedy join makes ahead.
    #[track_caller]
    pub fn join<S: Sources>(mut self, sources: S, join_type: JoinType) -> Join<S::All> {
        if join_type != JoinType::Greedy {
            self.options.assert_unset(&[OptionKind::Capacity], "join(.., JoinType::NonGreedy)");
        }
        let setup =
            self.setup(&"join", &[OptionKind::Weight, OptionKind::Filter, OptionKind::Errors]);
        Join { outlet: join::build(setup, sources.set().0, join_type).typed() }
    }
}

impl<I> Default for BlockBuilder<I> {
    fn default() -> Self {
        Self::new()
    }
}

impl<I, M> fmt::Debug for BlockBuilder<I, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let BlockOptions { name, capacity, width, .. } = &self.options;
        f.debug_struct("BlockBuilder")
            .field("name", name)
            .field("capacity", capacity)
            .field("width", width)
            .finish_non_exhaustive()
    }
}
