//! One lane of a parallel block: take a run, call the function under no lock, hand the run in.

use std::any::Any;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use concrt_scheduler::internal::{Dispatch, busy_clock, catch, on_behalf_of, watch};
use concrt_scheduler::{BoxError, Context, Error, Result};

use super::{Batch, Function, Order, Parallel, Run};
use crate::engine::on_error::failure;
use crate::engine::{Core, Kind, Locked, Phase, State};

/// What a lane keeps from one call to the next.
pub(crate) type Scratch = Option<Box<dyn Any + Send>>;

type Call<O> = Pin<Box<dyn Future<Output = Result<Option<O>, BoxError>> + Send>>;
type Start<I, O> = dyn Fn(&mut Scratch, I) -> Call<O> + Send + Sync;

pub(crate) enum Callee<I, O> {
    Plain(Box<dyn Plain<I, O>>),
    Async(Box<Start<I, O>>),
}

impl<I, O: 'static> Callee<I, O> {
    /// Runs the futures that `start` makes, and gives what `result` makes of their output.
    pub(crate) fn futures<R: 'static, U>(
        start: impl Fn(&mut Scratch, I) -> U + Send + Sync + 'static,
        result: fn(R) -> Option<O>,
    ) -> Self
    where
        U: Future<Output = Result<R, BoxError>> + Send + 'static,
    {
        Self::Async(Box::new(move |scratch, message| {
            let future = start(scratch, message);
            Box::pin(async move { future.await.map(result) })
        }))
    }
}

/// A function behind one dynamic call per run.
pub(crate) trait Plain<I, O>: Send + Sync {
    /// Works through `batch` until it is empty or a call fails.
    fn run(&self, scratch: &mut Scratch, batch: &Batch<I, O>) -> Result<(), BoxError>;
}

impl<I, O, F: Fn(&mut Scratch, I) -> Result<Option<O>, BoxError> + Send + Sync> Plain<I, O> for F {
    fn run(&self, scratch: &mut Scratch, batch: &Batch<I, O>) -> Result<(), BoxError> {
        let mut next = batch.first();
        while let Some(message) = next {
            next = batch.exchange(self(scratch, message)?);
        }
        Ok(())
    }
}

struct Lane<I, O> {
    first: u64,
    key: u64,
    batch: Arc<Batch<I, O>>,
    scratch: Scratch,
    errors: u64,
    /// The error that fails the block. Its message is the last that the lane took.
    failure: Option<Error>,
}

impl<I: Send + 'static, O: Send + 'static> Core<Parallel<I, O>> {
    pub(super) fn run_lane<'a>(
        self: &'a Arc<Self>,
        mut state: Locked<'a, Parallel<I, O>>,
    ) -> Locked<'a, Parallel<I, O>> {
        let kind = &mut state.kind;
        let function = kind.function.clone().expect("a block with input has not retired");
        let batch = kind.batches.pop().unwrap_or_default();
        let available = kind.inbox.len();
        let Some((first, tag)) = kind.fill(&batch, matches!(function.callee, Callee::Async(_)))
        else {
            kind.batches.push(batch);
            return state;
        };
        let count = batch.lock().inputs.len();
        let open = first..first + count as u64;
        kind.runs.insert(first, Run { open, tag, batch: batch.clone(), since: Some(busy_clock()) });
        kind.busy += 1;
        let scratch = kind.scratches.pop().flatten();
        let mut lane = Lane { first, key: tag.key, batch, scratch, errors: 0, failure: None };

        let Callee::Plain(plain) = &function.callee else {
            drop(state);
            self.place.detach(self.clone().run_async(function, lane));
            return self.lock();
        };
        let began = kind.pace.start(available);
        self.commit_as(state, Dispatch::Share);
        if count > 1 {
            watch(Some(self.clone()));
        }
        on_behalf_of(self, || {
            while lane.failure.is_none()
                && let Err(error) = failure(catch(|| plain.run(&mut lane.scratch, &lane.batch)))
            {
                lane.failure = function.on_error.absorb(self.blame(error), &**self).err();
                lane.count_error();
            }
        });
        if count > 1 {
            watch(None);
        }
        drop(function);
        let took = began.map(|began| (count, Context::now() - began));
        self.hand_in(lane, took)
    }

    async fn run_async(self: Arc<Self>, function: Arc<Function<I, O>>, mut lane: Lane<I, O>) {
        let (batch, mut call) = (lane.batch.clone(), None);
        let outcome = poll_fn(|cx| {
            let Callee::Async(start) = &function.callee else {
                unreachable!("checked by the caller")
            };
            let step = || {
                if call.is_none() {
                    call = batch.first().map(|message| start(&mut lane.scratch, message));
                }
                match &mut call {
                    Some(call) if !batch.is_abandoned(Some(cx.waker())) => call.as_mut().poll(cx),
                    _ => Poll::Ready(Ok(None)),
                }
            };
            on_behalf_of(&self, || catch(step)).map_or_else(
                |panic| Poll::Ready(Err(panic)),
                |poll| poll.map(|outcome| failure(Ok(outcome))),
            )
        });
        let outcome = outcome.await;
        match catch(|| drop(call)).and(outcome).map_err(|error| self.blame(error)) {
            Ok(result) => batch.lock().finish(result),
            Err(error) => {
                lane.failure = function.on_error.absorb_async(error, &*self).await.err();
                lane.count_error();
            }
        }
        batch.is_abandoned(None);
        drop(function);
        self.commit(self.route_if_due(self.hand_in(lane, None)));
    }

    fn hand_in(
        &self,
        lane: Lane<I, O>,
        took: Option<(usize, Duration)>,
    ) -> Locked<'_, Parallel<I, O>> {
        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        kind.busy -= 1;
        kind.scratches.push(lane.scratch);
        store.ledger.errors += lane.errors;
        if let Some((count, took)) = took {
            kind.pace.learn(count, took);
        }
        kind.take_back(lane.first);
        let Some(run) = kind.runs.get_mut(&lane.first) else {
            lane.batch.abandon(&mut store.trash);
            store.trash.add(lane.failure);
            return state;
        };
        run.since = None;
        let last = run.open.end - 1;
        if kind.order != Order::Input {
            kind.collect(lane.first, store);
        }
        if kind.order == Order::Key {
            kind.free_key(lane.key);
        }
        if let Some(error) = lane.failure {
            // Runs after a failure are abandoned, so this one comes before any that has failed.
            match kind.failed_at {
                Some(_) => store.correct_cause(error),
                None => store.fail(Phase::Halted, error),
            }
            kind.failed_at = (kind.order == Order::Input).then_some(last);
            kind.halt(store);
        }
        if kind.order == Order::Input {
            kind.collect_in_order(store);
        }
        state
    }
}

impl<I, O> Lane<I, O> {
    /// The message that failed counts as processed.
    fn count_error(&mut self) {
        self.errors += 1;
        self.batch.lock().finish(None);
    }
}
