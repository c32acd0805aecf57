//! Hands a pipeline's results to its *consumer*, the function or collection on the calling thread,
//! whether the stages run on that thread or on workers.
//!
//! Only the loop of `try_for_each` and the iterator [`Results`] are generic. Everything else is
//! compiled once.

use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::sync::Arc;

use concrt_scheduler::internal::activity::deferred_endings;
use concrt_scheduler::internal::jobs::Spawner;
use concrt_scheduler::internal::sync::atomic::AtomicBool;
use concrt_scheduler::internal::sync::atomic::Ordering::Relaxed;
use concrt_scheduler::{BoxError, Error, ErrorKind, Result};

use super::adaptive::{AdvanceOutcome, CallerChain, MovePolicy, find_obstacle};
use super::assembly::Assembly;
use super::build::build_blocks;
use super::options::StageOptions;
use super::results::WorkerResults;
use super::stage::{StageDefinition, reads_shared_queue};
use crate::block::{Owner, SenderObserver};
use crate::chunk::{Chunk, Type};
use crate::observe::ConsumerStage;
use crate::observe::profile::AdaptiveStats;

/// A run that is about to begin.
pub(super) struct PipelineStart<'a, 'env> {
    /// The consumer's name, as errors and the profile show it.
    pub(super) name: &'a Arc<str>,
    pub(super) stages: Vec<StageDefinition<'env>>,
    /// Set if the pipeline is adaptive.
    pub(super) move_policy: Option<MovePolicy>,
    /// Whether the pipeline was given a scheduler or a group with `on`.
    pub(super) has_group: bool,
    pub(super) assembly: Assembly<'a, 'env>,
}

/// A run that has begun.
pub(super) struct ActiveRun<'a, 'env> {
    /// The consumer's name, as errors and the profile show it.
    name: &'a Arc<str>,
    placement: Placement<'a, 'env>,
    /// How many results the consumer was given last, or 0 once the profile has counted them.
    filled_length: usize,
    /// Set by a cancellation or a stop, neither of which can reach the results that the consumer
    /// has. Its loop then drops those, and the next receive returns the error.
    is_interrupted: Arc<AtomicBool>,
    /// How the run has ended, once a [`Results`] has reached that end.
    outcome: Option<Result<()>>,
    sender_observer: Arc<dyn SenderObserver>,
}

/// Where a run's stages are.
enum Placement<'a, 'env> {
    OnCaller(Box<CallerRun<'a, 'env>>),
    OnWorkers(WorkerResults),
    /// The stages are being moved from the caller to workers.
    Moving,
}

/// A run whose stages are on the caller, with what it needs to move to workers.
struct CallerRun<'a, 'env> {
    chain: CallerChain,
    /// The consumer's entry in the profile. Without blocks only a report could show it, so this is
    /// `None` unless reports are enabled.
    consumer: Option<ConsumerStage>,
    assembly: Assembly<'a, 'env>,
}

impl<'a, 'env> PipelineStart<'a, 'env> {
    /// Whether the run takes jobs from a queue that others can read before its consumer asks for
    /// them. A consumer that reads the queue directly takes one at a time.
    pub(super) fn reads_ahead_of_others(&self) -> bool {
        let is_bare =
            |options: &StageOptions| !options.needs_block() && options.early_stop.is_never();
        let is_direct = matches!(&self.stages[..], [source] if is_bare(&source.options));
        !is_direct && reads_shared_queue(&self.stages)
    }

    /// Starts the stages: on the caller if the pipeline is adaptive and can run there, and
    /// otherwise on workers.
    pub(super) fn begin(self) -> Result<ActiveRun<'a, 'env>> {
        let Self { name, stages, move_policy, has_group, assembly } = self;
        let obstacle = match move_policy {
            Some(_) => find_obstacle(&stages).or(has_group.then_some("on")),
            None => None,
        };
        let is_interrupted = Arc::default();
        let sender_observer = assembly.targets.sender_observer();
        let placement = match move_policy {
            Some(policy) if obstacle.is_none() => {
                let consumer = assembly
                    .run
                    .map(|run| ConsumerStage::new(name.clone(), Spawner::current(), Some(run)));
                if let Some(consumer) = &consumer {
                    consumer.set_receiving(false);
                }
                let chain = CallerChain::begin(stages, policy, &assembly);
                Placement::OnCaller(Box::new(CallerRun { chain, consumer, assembly }))
            }
            _ => {
                let stats = AdaptiveStats { obstacle, ..AdaptiveStats::default() };
                let assembly = build_blocks(assembly, stages, name)?;
                let results = WorkerResults::start(assembly, name, None, stats, &is_interrupted);
                Placement::OnWorkers(results)
            }
        };
        Ok(ActiveRun {
            name,
            placement,
            filled_length: 0,
            is_interrupted,
            outcome: None,
            sender_observer,
        })
    }
}

impl ActiveRun<'_, '_> {
    /// Records in the profile how many results the consumer has taken, given that `results` are
    /// left.
    fn count_consumed(&mut self, results: &Chunk) {
        let count = std::mem::take(&mut self.filled_length) - results.len();
        match &self.placement {
            Placement::OnWorkers(workers) => workers.consumer.count_received(count),
            Placement::OnCaller(run) => {
                if let Some(consumer) = &run.consumer {
                    consumer.count_received(count);
                    consumer.set_adaptive_stats(run.chain.stats());
                }
            }
            Placement::Moving => {}
        }
    }

    /// Replaces `results` with the next ones. Returns `false` at the normal end of the run.
    fn refill(&mut self, results: &mut Chunk) -> Result<bool> {
        self.count_consumed(results);
        // Results are left over only after an interruption.
        if !results.is_empty() {
            *results = Chunk::default();
        }
        drop(results.columns.remove(usize::MAX));
        loop {
            match &mut self.placement {
                Placement::OnWorkers(workers) => {
                    self.filled_length = workers.refill(results)?;
                    return Ok(self.filled_length > 0);
                }
                Placement::OnCaller(run) => match run.chain.advance() {
                    AdvanceOutcome::Result(ready) => {
                        results.append_first(ready);
                        self.filled_length = 1;
                        return Ok(true);
                    }
                    AdvanceOutcome::Ended(outcome) => {
                        self.count_consumed(results);
                        return outcome.map(|()| false);
                    }
                    AdvanceOutcome::ShouldMove => self.move_to_workers(),
                },
                Placement::Moving => unreachable!("a move that panics ends the run"),
            }
        }
    }

    fn move_to_workers(&mut self) {
        if let Placement::OnCaller(run) = std::mem::replace(&mut self.placement, Placement::Moving)
        {
            let CallerRun { chain, consumer, mut assembly } = *run;
            let stats = chain.stats();
            chain.move_to(&mut assembly);
            let results =
                WorkerResults::start(assembly, self.name, consumer, stats, &self.is_interrupted);
            self.placement = Placement::OnWorkers(results);
        }
    }

    /// Fails the stages because the consumer has failed with `cause`. Returns the run's error.
    #[cold]
    fn fail(&mut self, cause: BoxError, results: &Chunk) -> Error {
        let failure = Error::new(ErrorKind::Failed, cause).with_origin(self.name.clone());
        deferred_endings::apply(Some(&failure));
        self.count_consumed(results);
        match &mut self.placement {
            Placement::OnWorkers(workers) => workers.fail_with(failure.clone()),
            Placement::OnCaller(run) => run.chain.end(Err(failure.clone())),
            Placement::Moving => {}
        }
        failure
    }

    /// Calls `consumer` on each result, until the run ends or the consumer fails.
    pub(super) fn try_for_each<T: Send + 'static>(
        mut self,
        consumer: &mut impl FnMut(T) -> Result<(), BoxError>,
    ) -> Result<()> {
        let is_interrupted = &*self.is_interrupted.clone();
        let mut results = Chunk::default();
        while self.refill(&mut results)? {
            let Chunk { messages, columns } = &mut results;
            let is_charged = columns.has_charges();
            // The loop breaks with the consumer's error, or with `None` for an interruption.
            let outcome = messages.take_each(Type::new(), |result| {
                if let Err(cause) = consumer(result) {
                    return ControlFlow::Break(Some(cause));
                }
                deferred_endings::apply(None);
                if is_charged {
                    // This releases the result's charge on its budget.
                    drop(columns.remove(1));
                }
                if is_interrupted.load(Relaxed) {
                    ControlFlow::Break(None)
                } else {
                    ControlFlow::Continue(())
                }
            });
            if let Some(Some(cause)) = outcome.break_value() {
                return Err(self.fail(cause, &results));
            }
        }
        Ok(())
    }

    /// Lends the results to `consumer`. If that returns early, a later failure is not reported,
    /// and with `must_take_all` the run fails.
    pub(super) fn consume<T: Send + 'static, R>(
        mut self,
        must_take_all: bool,
        consumer: impl FnOnce(Results<'_, T>) -> R,
    ) -> Result<R> {
        let mut chunk = Chunk::default();
        let is_interrupted = &*self.is_interrupted.clone();
        let value = consumer(Results {
            run: &mut self,
            chunk: &mut chunk,
            is_interrupted,
            result: PhantomData,
        });
        self.end_consuming(&chunk, must_take_all).map(|()| value)
    }

    /// Returns the run's outcome once its consumer has returned, leaving `results` untaken.
    fn end_consuming(&mut self, results: &Chunk, must_take_all: bool) -> Result<()> {
        self.count_consumed(results);
        let outcome = self.outcome.take().unwrap_or_else(|| {
            if !must_take_all {
                return Ok(());
            }
            let cause = "it stopped early while the stages before it had jobs of a shared queue; \
                         end the run with `take`, `take_while` or `until`";
            Err(Error::new(ErrorKind::InvalidState, cause).with_origin(self.name.clone()))
        });
        // The senders that the consumer owned end as the run does, and the run waits for them.
        if deferred_endings::any() {
            let failure = outcome.clone().err();
            let owner = Owner {
                failure: failure.clone(),
                sender_observer: Some(self.sender_observer.clone()),
            };
            owner.dropping(|| deferred_endings::apply(failure.as_ref()));
        }
        outcome
    }
}

/// An [`ActiveRun`] without its lifetimes.
trait Refill {
    /// Replaces `results` with the next ones, or with none once the run has ended.
    fn refill_or_end(&mut self, results: &mut Chunk);
}

impl Refill for ActiveRun<'_, '_> {
    fn refill_or_end(&mut self, results: &mut Chunk) {
        if self.outcome.is_none() {
            self.outcome = match self.refill(results) {
                Ok(true) => None,
                end => Some(end.map(drop)),
            };
        }
    }
}

/// The iterator over a run's results that [`Pipeline::consume`](crate::Pipeline::consume) lends. It
/// waits for each result, and ends when the run ends or fails.
pub struct Results<'a, T> {
    run: &'a mut dyn Refill,
    chunk: &'a mut Chunk,
    is_interrupted: &'a AtomicBool,
    result: PhantomData<fn(T) -> T>,
}

impl<T: Send + 'static> Iterator for Results<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        if self.chunk.is_empty() || self.is_interrupted.load(Relaxed) {
            self.run.refill_or_end(self.chunk);
        } else if self.chunk.columns.has_charges() {
            // This releases the previous result's charge on its budget.
            drop(self.chunk.columns.remove(1));
        }
        self.chunk.messages.pop(Type::new())
    }
}

impl<T: Send + 'static> FusedIterator for Results<'_, T> {}

impl<T> fmt::Debug for Results<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Results").finish_non_exhaustive()
    }
}
