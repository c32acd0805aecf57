//! The results of a pipeline that is on workers, on the thread that runs it.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use concrt_scheduler::Result;
use concrt_scheduler::internal::{Interrupt, Wakeups, tick};

use super::assembly::{Assembly, Origin};
use crate::api::{Receiver, Source, unless_closed};
use crate::budget::Intake;
use crate::core::{Condition, Consumer, Watch, waker};
use crate::profile::OnCaller;

pub(super) struct Results<T> {
    consumer: Rc<Consumer>,
    longest_run: usize,
    /// The limit and the length of the latest run, and the tick in which it began.
    latest: Option<(usize, usize, u64)>,
    /// What has been taken is out of reach of a cancellation or a stop, so they raise this flag. The
    /// next receive then gives the error.
    is_over: Arc<AtomicBool>,
    _watches: (Watch, Interrupt),
    receiver: Receiver<T>,
    /// If the results are charged.
    intake: Option<Intake>,
}

impl<T: Send + 'static> Results<T> {
    /// Sets the blocks going. The `consumer` is made here, unless it has had results on the caller.
    pub(super) fn wire(
        mut assembly: Assembly<'_, '_>,
        name: &Arc<str>,
        consumer: Option<Rc<Consumer>>,
        account: OnCaller,
        is_over: &Arc<AtomicBool>,
    ) -> Self {
        let intake = assembly.take_share().map(Intake::new);
        let (outlet, origin, _) = assembly.take_end::<T>(false);
        let (block, receiver) = (outlet.port.node(), outlet.into_receiver());
        let make = || Rc::new(Consumer::new(name.clone(), block.place().clone(), assembly.run));
        let consumer = consumer.unwrap_or_else(make);
        consumer.attach(&block);
        consumer.note(account);
        assembly.report_stalls();
        assembly.wire();

        let (flag, is_over) = (is_over.clone(), is_over.clone());
        let waker = waker(move || flag.store(true, Relaxed));
        let (mut aborted, mut interrupt) =
            (Watch::new(block, Condition::Aborted), Interrupt::default());
        _ = interrupt.guard(&waker, || aborted.poll(&waker));
        // Others may read a block that is not the pipeline's own.
        let longest_run = if origin == Origin::Foreign { 1 } else { usize::MAX };
        let _watches = (aborted, interrupt);
        Self { consumer, longest_run, latest: None, is_over, _watches, receiver, intake }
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
        let received = self.receiver.receive_many(run, limit.clamp(1, self.longest_run));
        let count = self.pass_on(unless_closed(received))?;
        self.consumer.set_receiving(count.is_none());
        self.latest = count.map(|count| (limit.max(1), count, tick()));
        Ok(count.is_some())
    }

    /// Has a failure reach the stages.
    fn pass_on<R>(&self, outcome: Result<R>) -> Result<R> {
        outcome.inspect_err(|error| self.receiver.fail_with(error.clone()))
    }

    pub(super) fn try_for_each(mut self, mut each: impl FnMut(T) -> Result<()>) -> Result<()> {
        let (mut run, is_over) = (Vec::new(), &*self.is_over.clone());
        while self.refill(&mut run)? {
            let (mut count, charges) = (0, self.intake.as_ref().map(|it| it.take(run.len())));
            let results = run.drain(..).take_while(|_| !is_over.load(Relaxed));
            let mut results = results.inspect(|_| count += 1);
            let outcome = match charges {
                None => results.try_for_each(&mut each),
                Some(mut charges) => results.by_ref().zip(0..).try_for_each(|(result, index)| {
                    each(result)
                        .map(|()| charges.release(index..index + 1, &mut Wakeups::default()))
                }),
            };
            drop(results);
            self.consumer.count(count);
            self.pass_on(outcome)?;
        }
        Ok(())
    }

    /// For a consumer that gathers them. It gives `None` at the end.
    pub(super) fn take_run(&mut self) -> Result<Option<Vec<T>>> {
        let mut run = Vec::new();
        let has_any = self.refill(&mut run)?;
        self.consumer.count(run.len());
        drop(self.intake.as_ref().map(|intake| intake.take(run.len())));
        Ok(has_any.then_some(run))
    }
}
