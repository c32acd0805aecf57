//! The methods that run a pipeline.

use std::panic::Location;

use concrt_scheduler::{BoxError, Result, block_on};

use crate::api::{Receiver, StageDefaults, Target, channel, closed_to_none};
use crate::hold::subscribe;
use crate::pipeline::background::{BackgroundMode, launch};
use crate::pipeline::chain::Pipeline;
use crate::pipeline::consume::Results;
use crate::pipeline::run::run_blocking;
use crate::pipeline::send::{TargetLink, send_in_background};
use crate::pipeline::stage::default_name;
use crate::pipeline::targets::TargetInput;

impl<'env, T: Send + 'static> Pipeline<'env, T> {
    /// Runs the pipeline, and calls `f` on each result on this thread. After a cancellation, or
    /// once the calling agent is asked to stop, `f` is not called again.
    ///
    /// This method returns or unwinds only after every stage's closure has been dropped. So it
    /// waits for calls that are running, and for an iterator that is blocked. An iterator that
    /// waits through concrt is interrupted.
    ///
    /// A [`Sender`](crate::Sender) that `f` owns ends or fails as the run does. If that closes the
    /// sender's block, the run waits for the block.
    ///
    /// # Errors
    /// - The first failure of a stage, after the results that came before it.
    /// - `InvalidState` inside an async task.
    /// - The other errors of [`Source::receive`](crate::Source::receive).
    #[track_caller]
    pub fn for_each(self, mut f: impl FnMut(T)) -> Result<()> {
        self.try_for_each(move |result| {
            f(result);
            Ok(())
        })
    }

    /// Like [`for_each`](Self::for_each), but an error from `f` fails the pipeline.
    ///
    /// # Errors
    /// The error from `f`, as `Failed`, and the errors of [`for_each`](Self::for_each).
    #[track_caller]
    pub fn try_for_each(self, f: impl FnMut(T) -> Result<(), BoxError>) -> Result<()> {
        self.run_consumer("for_each", f)
    }

    /// Runs the pipeline as [`for_each`](Self::for_each) does, and collects the results.
    ///
    /// A collection that stops early, as a `Result` does at an `Err`, ends the run. The messages in
    /// flight are then dropped, as in a run that fails.
    ///
    /// ```
    /// use std::collections::BTreeSet;
    /// use concrt_blocks::Pipeline;
    ///
    /// let digits: BTreeSet<_> = Pipeline::new(0..1000).map(|n| n * n % 10).collect()?;
    /// assert_eq!(digits, [0, 1, 4, 5, 6, 9].into());
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// The errors of [`for_each`](Self::for_each).
    #[track_caller]
    pub fn collect<C: FromIterator<T>>(self) -> Result<C> {
        run_blocking(self, &default_name("collect").into(), None, (), |start, ()| {
            start.begin()?.consume(false, |results: Results<'_, T>| results.collect())
        })
    }

    /// Runs the pipeline, and sends its results to `target`.
    ///
    /// The target becomes a part of the run, as with [`tee`](Self::tee). Its input is the last of
    /// all targets to end, so it finishes normally only after all others have succeeded.
    ///
    /// ```
    /// use concrt_blocks::{Batching, BlockBuilder, Pipeline};
    ///
    /// let (commit, table) = std::sync::mpsc::channel();
    /// let insert = |rows: &mut Vec<u8>, batch| Ok(rows.extend(batch));
    /// let finish = move |rows| Ok(commit.send(rows)?);
    /// let writer = BlockBuilder::new().call_with(Vec::new(), insert, finish);
    /// Pipeline::new(1..=5).batch(Batching::new(2)).send_to(&writer)?;
    /// assert_eq!(table.try_recv(), Ok(vec![1, 2, 3, 4, 5]));
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// - The errors of [`for_each`](Self::for_each).
    /// - The target's failure.
    /// - `Unrouted` if the target's filter declines a result.
    /// - `InvalidState` if the target is closed before it has received all results.
    #[track_caller]
    pub fn send_to(self, target: &dyn Target<In = T>) -> Result<()> {
        let name = default_name("send_to").into();
        let target = target.inlet();
        run_blocking(self, &name, Some(TargetInput::new(target)), (), |start, ()| {
            block_on(
                TargetLink::<T>::start(&name, start.stages, start.assembly, &target.any)?.wait(),
            )
        })
    }
}

impl<T: Send + 'static> Pipeline<'static, T> {
    /// Runs the pipeline in the background, and returns a receiver for its results. Dropping the
    /// receiver stops the run, and drops the queued messages.
    ///
    /// The receiver ends only when the targets of [`tee`](Self::tee) and
    /// [`divert_errors`](Self::divert_errors) have finished. If the receiver is dropped before the
    /// end, those targets fail with `Canceled`.
    #[track_caller]
    pub fn start(self) -> Receiver<T> {
        let caller = Location::caller();
        let attach = |outlet| Receiver::made_at(caller, subscribe(&outlet).typed());
        match launch(self, StageDefaults::default(), BackgroundMode::Standalone, attach) {
            Ok((receiver, _)) => receiver,
            Err(cause) => {
                let (sender, receiver) = channel(1);
                sender.fail_with(cause);
                receiver
            }
        }
    }

    /// The future form of [`collect`](Self::collect). The pipeline starts when the future is first
    /// polled, and stops if the future is dropped. Unlike `collect`, this receives all results
    /// before it builds the collection.
    ///
    /// ```
    /// use concrt_blocks::{Pipeline, scheduler::block_on};
    ///
    /// let squares = Pipeline::new(1..=3).map(|n| n * n).collect_async::<Vec<_>>();
    /// assert_eq!(block_on(squares)?, [1, 4, 9]);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// The first failure of a stage, and the other errors of
    /// [`Source::receive`](crate::Source::receive).
    pub async fn collect_async<C: FromIterator<T>>(self) -> Result<C> {
        let receiver = self.start();
        let mut results = Vec::new();
        loop {
            match closed_to_none(receiver.receive_many_async(&mut results, usize::MAX).await) {
                Ok(Some(_)) => {}
                Ok(None) => return Ok(results.into_iter().collect()),
                Err(error) => {
                    receiver.fail_with(error.clone());
                    return Err(error);
                }
            }
        }
    }

    /// Returns a future that runs the pipeline, and awaits `f` for up to `width` results at a time,
    /// as [`map_async`](Self::map_async) does. The pipeline starts when the future is first polled,
    /// and stops if the future is dropped.
    ///
    /// ```
    /// use concrt_blocks::{Pipeline, scheduler::block_on};
    ///
    /// let upload = async |page: u32| if page < 9 { Ok(()) } else { Err("no such page".into()) };
    /// block_on(Pipeline::new(0..9).for_each_async(4, upload))?;
    /// assert!(block_on(Pipeline::new(0..10).for_each_async(4, upload)).is_err());
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// The first failure of a stage or of `f`, once the futures for the earlier results have
    /// finished.
    ///
    /// # Panics
    /// If `width` is 0.
    #[track_caller]
    #[doc(alias = "for_each_concurrent")]
    pub fn for_each_async<F, U>(
        self,
        width: usize,
        f: F,
    ) -> impl Future<Output = Result<()>> + Send + use<T, F, U>
    where
        F: Fn(T) -> U + Send + Sync + 'static,
        U: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.add_async("for_each_async", width, f, |()| None::<()>).collect_async()
    }

    /// The future form of [`send_to`](Self::send_to). The pipeline starts when the future is first
    /// polled. If the future is dropped after that, the pipeline stops, and its targets fail with
    /// `Canceled` unless they have had all messages.
    ///
    /// ```
    /// use concrt_blocks::{Block, Call, Pipeline, scheduler::block_on};
    ///
    /// let printer = Call::new(|line| println!("{line}"));
    /// block_on(Pipeline::new(["one", "two"]).send_to_async(&printer))?;
    /// assert_eq!(printer.stats().processed, 2);
    /// # Ok::<(), concrt_blocks::scheduler::Error>(())
    /// ```
    ///
    /// # Errors
    /// The errors of [`send_to`](Self::send_to).
    #[track_caller]
    pub fn send_to_async(
        mut self,
        target: &dyn Target<In = T>,
    ) -> impl Future<Output = Result<()>> + Send + use<T> {
        let target = target.inlet();
        self.last_stage().target_inputs.push(TargetInput::new(target));
        send_in_background(self, default_name("send_to").into(), target.any.clone())
    }
}
