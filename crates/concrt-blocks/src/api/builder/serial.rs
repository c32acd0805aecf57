//! The kinds of block that handle one message at a time.

use std::time::Duration;

use concrt_scheduler::BoxError;

use super::BlockBuilder;
use super::options::OptionKind;
use crate::api::handles::{
    BoundedBuffer, Broadcast, Call, OverwriteBuffer, SingleAssignment, Transformer, UnboundedBuffer,
};
use crate::block::DEFAULT_CAPACITY;
use crate::chunk::clone_into;
use crate::hold::{Keep, broadcast, buffer, latest};
use crate::ops::{Batch, Batching, Behavior, Custom, call_with, flat_map, map, map_async};
use crate::stage::{AsyncOperator, Operators, Spec, build_futures, build_stage};

impl<I: Send + 'static> BlockBuilder<I> {
    /// Builds a transformer whose results are what `function` returns.
    #[track_caller]
    pub fn transform<O: Send + 'static>(
        self,
        mut function: impl FnMut(I) -> O + Send + 'static,
    ) -> Transformer<I, O> {
        self.try_transform(move |message| Ok(function(message)))
    }

    /// Builds a transformer whose function can fail.
    #[track_caller]
    pub fn try_transform<O: Send + 'static>(
        self,
        mut function: impl FnMut(I) -> Result<O, BoxError> + Send + 'static,
    ) -> Transformer<I, O> {
        self.build_serial(
            &"transformer",
            Operators::one(map(move |message| function(message).map(Some))),
        )
    }

    /// Builds a transformer with an async function. Each future finishes before the next message is
    /// started.
    #[track_caller]
    pub fn transform_async<O: Send + 'static, U>(
        self,
        function: impl FnMut(I) -> U + Send + 'static,
    ) -> Transformer<I, O>
    where
        U: Future<Output = Result<O, BoxError>> + Send + 'static,
    {
        let task = map_async(function, Some, self.tokio());
        self.build_serial_async(&"transformer", task)
    }

    /// Builds a block that calls `function` on each message.
    #[track_caller]
    pub fn call(self, mut function: impl FnMut(I) + Send + 'static) -> Call<I> {
        self.try_call(move |message| {
            function(message);
            Ok(())
        })
    }

    /// Builds a [`Call`] whose function can fail.
    #[track_caller]
    pub fn try_call(
        self,
        mut function: impl FnMut(I) -> Result<(), BoxError> + Send + 'static,
    ) -> Call<I> {
        self.build_serial(
            &"call",
            Operators::one(map(move |message| function(message).map(|()| None::<()>))),
        )
        .into_call()
    }

    /// Builds a [`Call`] with an async function. Each future finishes before the next message is
    /// started.
    #[track_caller]
    pub fn call_async<U>(self, function: impl FnMut(I) -> U + Send + 'static) -> Call<I>
    where
        U: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let task = map_async(function, |()| None::<()>, self.tokio());
        self.build_serial_async(&"call", task).into_call()
    }

    /// Builds a [`Call`] with a state and a last step, such as a writer that must be flushed.
    /// `each` handles the messages, and `finish` runs after the last one, but only if the input
    /// ends normally.
    ///
    /// An error from `finish` always fails the block. The state has been dropped by then, so a
    /// `Sender` in it has already ended normally. [`tie`](Self::tie) a sender that should get that
    /// error.
    #[track_caller]
    pub fn call_with<S: Send + 'static>(
        self,
        state: S,
        each: impl FnMut(&mut S, I) -> Result<(), BoxError> + Send + 'static,
        finish: impl FnOnce(S) -> Result<(), BoxError> + Send + 'static,
    ) -> Call<I> {
        self.build_serial(&"call", Operators::one(call_with(state, each, finish))).into_call()
    }

    /// Builds a transformer whose results are the items of what `function` returns. Items are
    /// pulled only as there is room for them.
    #[track_caller]
    #[doc(alias = "TransformManyBlock")]
    pub fn flat_map<R>(
        self,
        mut function: impl FnMut(I) -> R + Send + 'static,
    ) -> Transformer<I, R::Item>
    where
        R: IntoIterator<Item: Send + 'static, IntoIter: Send + 'static>,
    {
        self.build_serial(
            &"flat_map",
            Operators::one(flat_map(move |message| Ok(function(message).into_iter().map(Ok)))),
        )
    }

    /// Builds a transformer that collects messages into batches of `size`, like
    /// [`Pipeline::batch`](crate::Pipeline::batch). A smaller batch is emitted when the block
    /// closes, or when its oldest message is `max_age` old and a receiver or target is ready for
    /// it.
    ///
    /// The capacity counts messages, and by default is at least twice `size`. A batch that fills
    /// the capacity is emitted. With [`capacity_by`](Self::capacity_by), a batch counts only once
    /// it is emitted, and then weighs as much as its messages.
    ///
    /// # Panics
    /// If `size` is 0.
    #[track_caller]
    #[doc(alias = "BatchBlock")]
    pub fn batch(mut self, size: usize, max_age: Option<Duration>) -> Transformer<I, Vec<I>> {
        self.options.assert_unset(&[OptionKind::Errors], "batch");
        let mut limits = Batching::<I>::new(size);
        if let Some(max_age) = max_age {
            limits = limits.max_age(max_age);
        }
        let capacity =
            *self.options.capacity.get_or_insert(limits.ample_capacity().max(DEFAULT_CAPACITY));
        let batch = if self.options.is_weighted() {
            Batch::weighted(limits)
        } else {
            Batch::new(limits.within(capacity))
        };
        self.build_serial(&"batch", Operators::one(batch))
    }

    /// Builds a block that runs a [`Behavior`] of your own.
    #[track_caller]
    pub fn custom<B: Behavior<In = I> + 'static>(self, behavior: B) -> Transformer<I, B::Out> {
        self.build_serial(&"custom", Operators::one(Custom(behavior)))
    }

    /// Builds a [`BoundedBuffer`].
    #[track_caller]
    pub fn bounded_buffer(mut self) -> BoundedBuffer<I> {
        let (inlet, outlet) = buffer::build(self.setup(&"buffer", &[OptionKind::Errors]));
        BoundedBuffer { inlet: inlet.typed(), outlet: outlet.typed() }
    }

    /// Builds an [`UnboundedBuffer`]. The buffer is bounded after all if a capacity was set.
    #[track_caller]
    pub fn unbounded_buffer(mut self) -> UnboundedBuffer<I> {
        self.options.capacity.get_or_insert(usize::MAX);
        let (inlet, outlet) = buffer::build(self.setup(&"buffer", &[OptionKind::Errors]));
        UnboundedBuffer { inlet: inlet.typed(), outlet: outlet.typed() }
    }

    /// Builds an [`OverwriteBuffer`], which is never full.
    #[track_caller]
    pub fn overwrite_buffer(mut self) -> OverwriteBuffer<I>
    where
        I: Clone + Sync,
    {
        let (inlet, outlet) = latest::build(
            self.setup(&"overwrite_buffer", &[OptionKind::Capacity, OptionKind::Errors]),
            Keep::Latest,
        );
        OverwriteBuffer { inlet, outlet }
    }

    /// Builds a [`SingleAssignment`].
    #[track_caller]
    pub fn single_assignment(mut self) -> SingleAssignment<I>
    where
        I: Clone + Sync,
    {
        let (inlet, outlet) = latest::build(
            self.setup(&"single_assignment", &[OptionKind::Capacity, OptionKind::Errors]),
            Keep::First,
        );
        SingleAssignment { inlet, outlet }
    }

    /// Builds a [`Broadcast`]. The capacity is how far its slowest link may fall behind.
    #[track_caller]
    pub fn broadcast(mut self) -> Broadcast<I>
    where
        I: Clone,
    {
        let (inlet, outlet) =
            broadcast::build(self.setup(&"broadcast", &[OptionKind::Errors]), clone_into::<I>);
        Broadcast { inlet: inlet.typed(), outlet: outlet.typed() }
    }

    #[track_caller]
    fn build_serial<O: Send + 'static>(
        mut self,
        kind: &'static &'static str,
        operators: Operators<'static>,
    ) -> Transformer<I, O> {
        let setup = self.setup(kind, &[]);
        Transformer::from_ports(build_stage(
            setup,
            operators,
            Spec::serial(self.options.on_error),
            None,
        ))
    }

    /// Builds an async block of width 1. With one future at a time, results cannot get out of
    /// order.
    #[track_caller]
    fn build_serial_async<O: Send + 'static>(
        self,
        kind: &'static &'static str,
        task: Box<dyn AsyncOperator>,
    ) -> Transformer<I, O> {
        let mut task = Some(task);
        let (setup, spec) = self.parallel(1).setup_and_spec(kind);
        let factory = Box::new(move || task.take().expect("there is one slot"));
        Transformer::from_ports(build_futures(setup, factory, spec))
    }
}
