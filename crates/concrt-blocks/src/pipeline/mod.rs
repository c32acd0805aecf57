//! The short way to write a chain of blocks.

mod consume;
mod scope;
mod stage;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use concrt_scheduler::internal::{error, may_block};
use concrt_scheduler::{BoxError, ErrorKind, Result};

use self::consume::consume;
use self::scope::{Scope, scope};
use self::stage::{Stage, assemble, default_name, kick, link};
use crate::api::{Receiver, Source, Target, channel, positive};
use crate::exec::Operator;
use crate::ops::{flat_map, map};

/// A chain of blocks, written like an iterator. Each stage runs on a worker, beside the others.
///
/// Nothing runs until [`for_each`](Self::for_each), [`try_for_each`](Self::try_for_each) or
/// [`start`](Self::start), and then on the scheduler that is current there.
///
/// ```
/// use concrt_blocks::Pipeline;
///
/// let unit = String::from("px"); // Stages may borrow.
/// let mut sizes = Vec::new();
/// Pipeline::new(1..=3)
///     .par_map(2, |n: u32| n * n)
///     .map(|area| format!("{area}{unit}"))
///     .for_each(|size| sizes.push(size))?;
/// assert_eq!(sizes, ["1px", "4px", "9px"]);
/// # Ok::<(), concrt_blocks::scheduler::Error>(())
/// ```
///
/// A pipeline that borrows cannot be left running,
///
/// ```compile_fail,E0373
/// fn started() -> concrt_blocks::Receiver<u32> {
///     let step = 1;
///     concrt_blocks::Pipeline::new(0..9).map(|n| n + step).start()
/// }
/// ```
///
/// its messages cannot borrow,
///
/// ```compile_fail,E0597
/// let text = String::from("a b");
/// concrt_blocks::Pipeline::new(text.split(' ')).for_each(|_| {}).unwrap();
/// ```
///
/// and stages cannot race.
///
/// ```compile_fail,E0499
/// let mut count = 0;
/// concrt_blocks::Pipeline::new(0..9).map(|_| count += 1).for_each(|()| count += 1).unwrap();
/// ```
#[must_use = "a pipeline does nothing until it is run"]
pub struct Pipeline<'env, T> {
    stages: Vec<Stage<'env>>,
    output: PhantomData<fn() -> T>,
}

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Starts with the items of an iterator, which is asked only as there is room, and may block.
    #[track_caller]
    pub fn new(items: impl IntoIterator<Item = T, IntoIter: Send + 'env>) -> Self {
        Self::try_new(items.into_iter().map(Ok::<T, BoxError>))
    }

    /// Starts with the items of an iterator whose first error fails the pipeline.
    #[track_caller]
    pub fn try_new<E: Into<BoxError>>(
        items: impl IntoIterator<Item = Result<T, E>, IntoIter: Send + 'env>,
    ) -> Self {
        let mut items = Some(items.into_iter());
        let operator = flat_map(move |()| {
            items.take().expect("it gets one message").map(|item| item.map_err(Into::into))
        });
        let stage = Stage::own("source", kick, |builder, scope| {
            builder.serially(&"source", scope.lend(operator))
        });
        Self { stages: vec![stage], output: PhantomData }
    }

    /// Starts with the messages of `source`, to which the pipeline is linked like any target.
    pub fn from_source(source: &dyn Source<Out = T>) -> Self {
        Self { stages: vec![Stage::foreign(source, |_| Ok(None))], output: PhantomData }
    }

    /// Adds a stage that calls `f` on one message at a time.
    #[track_caller]
    pub fn map<U: Send + 'static>(
        self,
        mut f: impl FnMut(T) -> U + Send + 'env,
    ) -> Pipeline<'env, U> {
        self.try_map(move |message| Ok(f(message)))
    }

    /// As [`map`](Self::map), and an error fails the pipeline.
    #[track_caller]
    pub fn try_map<U: Send + 'static>(
        self,
        mut f: impl FnMut(T) -> Result<U, BoxError> + Send + 'env,
    ) -> Pipeline<'env, U> {
        self.serial(&"map", map(move |message| f(message).map(Some)))
    }

    /// Adds a stage that calls `f` on up to `width` messages at a time, and keeps their order.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn par_map<U: Send + 'static>(
        self,
        width: usize,
        f: impl Fn(T) -> U + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        self.try_par_map(width, move |message| Ok(f(message)))
    }

    /// As [`par_map`](Self::par_map), and an error fails the pipeline.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    pub fn try_par_map<U: Send + 'static>(
        self,
        width: usize,
        f: impl Fn(T) -> Result<U, BoxError> + Send + Sync + 'env,
    ) -> Pipeline<'env, U> {
        let (width, f) = (positive("width", width), Arc::new(f));
        let lane = move || {
            let f = f.clone();
            map(move |message| f(message).map(Some))
        };
        self.then(Stage::own("par_map", link, move |builder, scope| {
            builder.parallel(width).in_lanes(&"par_map", scope.lend_each(lane))
        }))
    }

    /// Adds a stage that passes on only the messages that `keep` wants.
    #[track_caller]
    pub fn filter(self, mut keep: impl FnMut(&T) -> bool + Send + 'env) -> Self {
        self.serial(&"filter", map(move |message| Ok(Some(message).filter(&mut keep))))
    }

    /// Adds a stage that passes on the items of what `f` returns, each only when there is room.
    #[track_caller]
    pub fn flat_map<R>(self, mut f: impl FnMut(T) -> R + Send + 'env) -> Pipeline<'env, R::Item>
    where
        R: IntoIterator<Item: Send + 'static, IntoIter: Send + 'env>,
    {
        self.serial(&"flat_map", flat_map(move |message| f(message).into_iter().map(Ok)))
    }

    /// Adds a block of your own as a stage: an async, keyed, batching or custom one.
    pub fn through<B: Target<In = T> + Source>(self, block: B) -> Pipeline<'env, B::Out> {
        let inlet = block.inlet().clone();
        self.then(Stage::foreign(&block, |upstream| link(upstream, inlet)))
    }

    /// Names the stage before. A block that you built yourself keeps its own name.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.last().settings.name = name.into();
        self
    }

    /// Sets the capacity of the stage before. A block that you built yourself keeps its own.
    ///
    /// # Panics
    /// If `capacity` is 0.
    #[track_caller]
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.last().settings.capacity = Some(positive("capacity", capacity));
        self
    }

    /// Runs the pipeline, and calls `f` on each result on this thread.
    ///
    /// It returns or unwinds only after every stage's closure is dropped, so it waits for calls
    /// that are running, and for an iterator that blocks. After a cancellation, or once its agent is
    /// asked to stop, it calls `f` no more.
    ///
    /// # Errors
    /// The first failure of a stage, after the results before it; `InvalidState` in an async task;
    /// and the other errors of [`Source::receive`].
    #[track_caller]
    pub fn for_each(self, mut f: impl FnMut(T)) -> Result<()> {
        self.try_for_each(|result| {
            f(result);
            Ok(())
        })
    }

    /// As [`for_each`](Self::for_each), and an error from `f` fails the pipeline.
    ///
    /// # Errors
    /// That error as `Failed`, and those of [`for_each`](Self::for_each).
    #[track_caller]
    pub fn try_for_each(mut self, mut f: impl FnMut(T) -> Result<(), BoxError>) -> Result<()> {
        let (name, in_runs) = (default_name("for_each").into(), self.last().is_own);
        may_block().map_err(|_| {
            let advice =
                "it would block inside an async task; `start` the pipeline, and await its receiver";
            error(ErrorKind::InvalidState, Some(&name), advice)
        })?;
        scope(|scope| {
            let results = assemble(self.stages, scope)?;
            let outcome = consume(&results, in_runs, |result| {
                f(result).map_err(|cause| error(ErrorKind::Failed, Some(&name), cause))
            });
            outcome.inspect_err(|error| results.fail_with(error.clone()))
        })
    }

    fn last(&mut self) -> &mut Stage<'env> {
        self.stages.last_mut().expect("a pipeline has a source")
    }

    fn then<U>(mut self, stage: Stage<'env>) -> Pipeline<'env, U> {
        self.stages.push(stage);
        Pipeline { stages: self.stages, output: PhantomData }
    }

    #[track_caller]
    fn serial<U: Send + 'static>(
        self,
        kind: &'static &'static str,
        operator: impl Operator<In = T, Out = U> + 'env,
    ) -> Pipeline<'env, U> {
        self.then(Stage::own(kind, link, move |builder, scope| {
            builder.serially(kind, scope.lend(operator))
        }))
    }
}

impl<T: Send + 'static> Pipeline<'static, T> {
    /// Runs the pipeline in the background. Dropping the receiver stops it, and discards what is queued.
    #[track_caller]
    pub fn start(self) -> Receiver<T> {
        let scope = Scope::unending();
        assemble(self.stages, &scope).unwrap_or_else(|cause| {
            scope.stop();
            let (sender, receiver) = channel(1);
            sender.fail_with(cause);
            receiver
        })
    }
}

impl<T> fmt::Debug for Pipeline<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("stages", &self.stages.len()).finish_non_exhaustive()
    }
}
