//! Receives the results of stages that run on workers, on the thread that runs the pipeline.

use std::sync::Arc;

use concrt_scheduler::internal::clock::coarse_nanos;
use concrt_scheduler::internal::sync::atomic::AtomicBool;
use concrt_scheduler::internal::sync::atomic::Ordering::Relaxed;
use concrt_scheduler::internal::waits::Interrupt;
use concrt_scheduler::{Error, Result};

use super::assembly::{Assembly, BlockOrigin};
use super::reading::is_shared_queue;
use crate::api::{closed_to_none, receive_many};
use crate::block::{AnyOutlet, Condition, Endpoint, Side, Watch, waker};
use crate::chunk::Chunk;
use crate::hold::subscribe;
use crate::observe::ConsumerStage;
use crate::observe::profile::AdaptiveStats;

/// The receiving end of a run whose stages are on workers.
pub(super) struct WorkerResults {
    /// The consumer's entry in the profile.
    pub(super) consumer: ConsumerStage,
    max_chunk_length: usize,
    last_chunk: Option<ReceivedChunk>,
    /// Raises the run's interruption flag if the last block is aborted.
    _aborted: Watch,
    /// Raises the run's interruption flag if the caller is asked to stop.
    _interrupt: Interrupt,
    /// The run as an output of its last block.
    endpoint: Arc<Endpoint>,
    outlet: AnyOutlet,
}

/// What is remembered of a chunk, to choose the length of the next.
#[derive(Clone, Copy)]
struct ReceivedChunk {
    /// How many results were asked for.
    limit: usize,
    /// How many results came.
    length: usize,
    /// When they came, on the coarse clock.
    tick: u64,
}

impl WorkerResults {
    /// Wires `assembly`, which starts the stages, and attaches to its last block.
    ///
    /// `consumer` is the consumer's entry in the profile, if it already has one from the run's time
    /// on the caller. A cancellation of the run, or a stop of its caller, sets `is_interrupted`.
    pub(super) fn start(
        mut assembly: Assembly<'_, '_>,
        name: &Arc<str>,
        consumer: Option<ConsumerStage>,
        caller_stats: AdaptiveStats,
        is_interrupted: &Arc<AtomicBool>,
    ) -> Self {
        let (last, origin, _) = assembly.take_output();
        let block = last.block().clone();
        // If others can read a user's block, the run takes no more from it than it uses.
        let is_shared =
            origin == BlockOrigin::User && (block.delivery().copies() || is_shared_queue(&block));
        let max_chunk_length = if is_shared { 1 } else { usize::MAX };
        let outlet = subscribe(&last);
        let endpoint = Endpoint::new(outlet.block().clone(), Side::Receiver);
        drop(last);
        let consumer = consumer.unwrap_or_else(|| {
            ConsumerStage::new(name.clone(), block.spawner().clone(), assembly.run)
        });
        consumer.attach(&block);
        consumer.set_adaptive_stats(caller_stats);
        assembly.report_stalls();
        assembly.wire();

        let is_interrupted = is_interrupted.clone();
        let waker = waker(move || is_interrupted.store(true, Relaxed));
        let mut aborted = Watch::new(block, Condition::Aborted);
        let mut interrupt = Interrupt::default();
        _ = interrupt.guard(&waker, || aborted.poll(&waker));
        Self {
            consumer,
            max_chunk_length,
            last_chunk: None,
            _aborted: aborted,
            _interrupt: interrupt,
            endpoint,
            outlet,
        }
    }

    /// Waits for results, and moves them into the empty `chunk`. Returns how many, or 0 at the end.
    ///
    /// A chunk should last the consumer about one tick of the coarse clock, so that the profile
    /// keeps up with a slow consumer. So the limit grows if the last chunk was consumed within its
    /// tick, and otherwise shrinks.
    pub(super) fn refill(&mut self, chunk: &mut Chunk) -> Result<usize> {
        self.consumer.set_receiving(true);
        let limit = match self.last_chunk {
            Some(last) if last.tick == coarse_nanos() => last.limit.saturating_mul(16),
            Some(last) => last.length / 2,
            None => 1,
        };
        let received = receive_many(&self.outlet, chunk, limit.clamp(1, self.max_chunk_length));
        let count = closed_to_none(received).inspect_err(|error| self.fail_with(error.clone()))?;
        self.consumer.set_receiving(count.is_none());
        self.last_chunk =
            count.map(|length| ReceivedChunk { limit: limit.max(1), length, tick: coarse_nanos() });
        Ok(count.unwrap_or(0))
    }

    /// Fails the stages with `cause`.
    pub(super) fn fail_with(&self, cause: Error) {
        self.endpoint.fail_with(cause);
    }
}

impl Drop for WorkerResults {
    fn drop(&mut self) {
        self.endpoint.fail_if_panicking();
    }
}
