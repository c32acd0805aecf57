//! A pipeline's results, on the thread that runs it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use concrt_scheduler::Result;
use concrt_scheduler::internal::{Interrupt, tick};

use crate::api::{Receiver, Source, unless_closed};
use crate::core::{Condition, Consumer, Watch, waker};

pub(super) struct Results<'a, T> {
    receiver: &'a Receiver<T>,
    consumer: Consumer,
    longest_run: usize,
    /// The limit and the length of the latest run, and the tick in which it began.
    latest: Option<(usize, usize, u64)>,
    /// What has been taken is out of reach of a cancellation or a stop, so they raise this flag. The
    /// next receive then gives the error.
    is_over: Arc<AtomicBool>,
    _watches: (Watch, Interrupt),
}

impl<'a, T: Send + 'static> Results<'a, T> {
    /// It takes them `in_runs` only from a block that nobody else reads.
    pub(super) fn new(receiver: &'a Receiver<T>, consumer: Consumer, in_runs: bool) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        let flag = is_over.clone();
        let waker = waker(move || flag.store(true, Relaxed));
        let (mut aborted, mut interrupt) =
            (Watch::new(receiver.outlet().port.node(), Condition::Aborted), Interrupt::default());
        _ = interrupt.guard(&waker, || aborted.poll(&waker));
        let longest_run = if in_runs { usize::MAX } else { 1 };
        Self {
            receiver,
            consumer,
            longest_run,
            latest: None,
            is_over,
            _watches: (aborted, interrupt),
        }
    }

    /// Fills the empty `run`, and tells whether it could. A run is to last about a tick, so that the
    /// profile keeps up with a slow consumer.
    fn refill(&mut self, run: &mut Vec<T>) -> Result<bool> {
        self.consumer.set_receiving(true);
        let limit = match self.latest {
            Some((limit, _, began)) if began == tick() => limit.saturating_mul(16),
            Some((_, length, _)) => length / 2,
            None => 1,
        };
        let count =
            unless_closed(self.receiver.receive_many(run, limit.clamp(1, self.longest_run)))?;
        self.consumer.set_receiving(count.is_none());
        self.latest = count.map(|count| (limit.max(1), count, tick()));
        Ok(count.is_some())
    }

    pub(super) fn try_for_each(mut self, mut each: impl FnMut(T) -> Result<()>) -> Result<()> {
        let (mut run, is_over) = (Vec::new(), &*self.is_over.clone());
        while self.refill(&mut run)? {
            let mut count = 0;
            let results = run.drain(..).take_while(|_| !is_over.load(Relaxed));
            let outcome = results.inspect(|_| count += 1).try_for_each(&mut each);
            self.consumer.count(count);
            outcome?;
        }
        Ok(())
    }

    pub(super) fn collect<C: FromIterator<T>>(mut self) -> Result<C> {
        let (mut outcome, is_over) = (Ok(true), &*self.is_over.clone());
        let runs = std::iter::from_fn(|| {
            let mut run = Vec::new();
            outcome = self.refill(&mut run);
            self.consumer.count(run.len());
            (!run.is_empty()).then(|| run.into_iter().take_while(|_| !is_over.load(Relaxed)))
        });
        let collection = runs.flatten().collect();
        outcome.map(|_| collection)
    }
}
