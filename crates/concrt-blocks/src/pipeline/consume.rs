//! A pipeline's results, on the thread that runs it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use concrt_scheduler::Result;
use concrt_scheduler::internal::Interrupt;

use crate::api::{Receiver, Source, unless_closed};
use crate::core::{Condition, Watch, waker};

pub(super) struct Results<'a, T> {
    receiver: &'a Receiver<T>,
    longest_run: usize,
    /// What has been taken is out of reach of a cancellation or a stop, so they raise this flag. The
    /// next receive then gives the error.
    is_over: Arc<AtomicBool>,
    _watches: (Watch, Interrupt),
}

impl<'a, T: Send + 'static> Results<'a, T> {
    /// It takes them `in_runs` only from a block that nobody else reads.
    pub(super) fn new(receiver: &'a Receiver<T>, in_runs: bool) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        let flag = is_over.clone();
        let waker = waker(move || flag.store(true, Relaxed));
        let (mut aborted, mut interrupt) =
            (Watch::new(receiver.outlet().port.node(), Condition::Aborted), Interrupt::default());
        _ = interrupt.guard(&waker, || aborted.poll(&waker));
        let longest_run = if in_runs { usize::MAX } else { 1 };
        Self { receiver, longest_run, is_over, _watches: (aborted, interrupt) }
    }

    /// Fills the empty `run`, and tells whether it could.
    fn refill(&self, run: &mut Vec<T>) -> Result<bool> {
        Ok(unless_closed(self.receiver.receive_many(run, self.longest_run))?.is_some())
    }

    pub(super) fn try_for_each(self, mut each: impl FnMut(T) -> Result<()>) -> Result<()> {
        let (mut run, is_over) = (Vec::new(), &*self.is_over);
        while self.refill(&mut run)? {
            run.drain(..).take_while(|_| !is_over.load(Relaxed)).try_for_each(&mut each)?;
        }
        Ok(())
    }

    pub(super) fn collect<C: FromIterator<T>>(self) -> Result<C> {
        let (mut outcome, is_over) = (Ok(true), &*self.is_over);
        let runs = std::iter::from_fn(|| {
            let mut run = Vec::new();
            outcome = self.refill(&mut run);
            (!run.is_empty()).then(|| run.into_iter().take_while(|_| !is_over.load(Relaxed)))
        });
        let collection = runs.flatten().collect();
        outcome.map(|_| collection)
    }
}
