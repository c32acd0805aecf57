//! A job while it runs, and the steps of a checkpoint.
//!
//! 1. All gates shut, and each source parks with its position.
//! 2. The pipeline is flushed. Every item before those positions has now had all its effects, and
//!    no stage has a call. This is the *cut*.
//! 3. Each part writes its data, and the outputs write their buffers.
//! 4. The outputs are synced, and then the store commits. The gates open before this step if the
//!    store has no results of its own, and otherwise after it.
//!
//! The last checkpoint needs no cut, since the stages have ended.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use concrt_blocks::scheduler::{Context, CurrentScheduler, Error, Event, Result, Task};
use concrt_blocks::{Gauge, Network};

use super::error::{JobError, JobErrorKind, refuse};
use super::format::{self, Part};
use super::gate::{Gate, Gates};
use super::output::OutputFile;
use super::store::Store;
use crate::feeds::Feed;
use crate::shelf::Shelf;

/// After a checkpoint, the job runs freely for at least this many times as long as the saving has
/// taken.
const STRETCH: u32 = 9;

/// What a job keeps after its run.
pub(super) struct Status {
    /// What errors call the job.
    pub(super) name: String,
    pub(super) is_finished: AtomicBool,
    count: Gauge,
    size: Gauge,
    time: Gauge,
    age: Gauge,
}

impl Status {
    pub(super) fn new(name: String, is_finished: bool) -> Self {
        let [count, size, time] =
            ["checkpoints", "checkpoint size", "checkpoint time"].map(Gauge::new);
        let age = Gauge::age("checkpoint age");
        Self { name, is_finished: is_finished.into(), count, size, time, age }
    }

    pub(super) fn gauges(&self) -> Vec<Gauge> {
        [&self.count, &self.size, &self.time, &self.age].map(Gauge::clone).into()
    }

    fn note_commit(&self, bytes: usize, began: Instant) {
        let time = Context::now() - began;
        self.count.add(1);
        self.size.set_with_text(bytes as i64, format_args!("{bytes} bytes"));
        self.time.set_with_text(time.as_millis() as i64, format_args!("{time:.1?}"));
        self.age.set(0);
    }
}

pub(super) struct Run {
    pub(super) status: Arc<Status>,
    pub(super) store: Shelf<Box<dyn Store>>,
    pub(super) every: Duration,
    pub(super) parts: Vec<Arc<dyn Part>>,
    pub(super) outputs: Vec<Arc<OutputFile>>,
    pub(super) sources: Vec<Arc<Gate>>,
    pub(super) gates: Arc<Gates>,
    /// Set when the stages have ended.
    pub(super) has_ended: Event,
}

/// Keeps the gates shut until it is dropped.
struct Pause(Vec<Arc<Gate>>);

impl Pause {
    fn new(gates: &[Arc<Gate>]) -> Self {
        gates.iter().for_each(|gate| gate.hold(true));
        Self(gates.into())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.iter().for_each(|gate| gate.hold(false));
    }
}

impl Run {
    /// Takes checkpoints until the stages end. A failure of one fails the stages too.
    pub(super) async fn take_checkpoints(self: Arc<Self>, network: Network) -> Result<()> {
        let mut wait = self.every;
        while !self.status.is_finished.load(Relaxed) {
            let Some((pause, began)) = self.unless_ended(self.cut_after(wait, &network)).await
            else {
                break;
            };
            let cut = Context::now();
            let saved = self.save_in_task(Some(pause), began).await;
            saved.inspect_err(|error| network.fail(error.clone()))?;
            // Most of a long flush is a slow stage's ordinary work, so it counts only once.
            let (flush, saving) = (cut - began, Context::now() - cut);
            wait = self.every.saturating_sub(flush + saving).max(saving * STRETCH).max(flush);
        }
        Ok(())
    }

    /// Waits for so long and for something to save, and then brings the pipeline to a cut. Also
    /// returns when that began. Returns `None` if the stages are ending, for whatever reason.
    async fn cut_after(&self, wait: Duration, network: &Network) -> Option<(Pause, Instant)> {
        Context::sleep_async(wait).await.ok()?;
        self.gates.progress.wait_async().await.ok()?;
        let (began, pause) = (Context::now(), Pause::new(&self.sources));
        for gate in &self.sources {
            poll_fn(|cx| gate.poll_still(cx.waker())).await;
        }
        // The end of the input is saved only by the last checkpoint. So a job that is killed while
        // it gives its last results can go on with an input that has grown.
        if self.sources.iter().all(|gate| gate.has_ended()) {
            return None;
        }
        network.flush_async().await.ok()?;
        self.gates.progress.reset();
        Some((pause, began))
    }

    async fn unless_ended<T>(&self, future: impl Future<Output = Option<T>>) -> Option<T> {
        let (mut future, mut ended) = (pin!(future), pin!(self.has_ended.wait_async()));
        poll_fn(|cx| match ended.as_mut().poll(cx) {
            Poll::Ready(_) => Poll::Ready(None),
            Poll::Pending => future.as_mut().poll(cx),
        })
        .await
    }

    /// Waits for the task that takes the `checkpoints`, and takes the last one if the run
    /// `has_succeeded`. Then lets go of the outputs and the store.
    pub(super) async fn end(
        self: Arc<Self>,
        checkpoints: Option<Task<Result<()>>>,
        has_succeeded: bool,
    ) -> Result<()> {
        self.has_ended.set();
        let mut outcome = match checkpoints {
            Some(mut task) => task.join_async().await.and_then(|outcome| outcome),
            None => Ok(()),
        };
        if has_succeeded && outcome.is_ok() {
            outcome = self.save_last().await;
        }
        self.outputs.iter().for_each(|output| output.close());
        drop(self.store.take_if_there());
        outcome
    }

    async fn save_last(self: &Arc<Self>) -> Result<()> {
        if !self.sources.iter().all(|gate| gate.has_ended() || gate.is_stopped()) {
            refuse(JobErrorKind::Failed, "a source has failed, and its position is unknown")?;
        }
        if self.status.is_finished.load(Relaxed) {
            return Ok(());
        }
        self.save_in_task(None, Context::now()).await
    }

    /// Calls [`save`](Self::save) where it may block.
    async fn save_in_task(self: &Arc<Self>, pause: Option<Pause>, began: Instant) -> Result<()> {
        let this = self.clone();
        let mut task = CurrentScheduler::get().spawn(move || this.save(pause, began));
        let saved = task.join_async().await.and_then(|saved| saved.map_err(Error::from));
        saved.map_err(|error| error.with_origin(&*self.status.name))
    }

    /// Takes a checkpoint at the cut that `pause` keeps, or else the last one.
    fn save(&self, mut pause: Option<Pause>, began: Instant) -> Result<(), JobError> {
        let is_finished = self.sources.iter().all(|gate| gate.has_ended());
        if is_finished {
            self.sources.iter().for_each(|gate| gate.seal());
        }
        let bytes = format::write(&self.parts, is_finished, self.status.size.get() as usize)?;
        self.store.with(|store| {
            drop(pause.take_if(|_| !store.has_results()));
            Context::oversubscribe(|| {
                self.outputs.iter().try_for_each(|output| output.sync())?;
                let failure = JobError::around(JobErrorKind::Failed, "cannot commit a checkpoint");
                store.commit(&bytes).map_err(failure)
            })
        })?;
        self.status.is_finished.store(is_finished, Relaxed);
        self.status.note_commit(bytes.len(), began);
        Ok(())
    }
}
