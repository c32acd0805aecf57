//! The calls that one turn makes, under no lock of the block's.
//!
//! The block shares a run with its worker, so that it can collect what is finished, and take back
//! what is stuck behind a slow call. The run's lock is taken under the block's, never the other way.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::Error;
use concrt_scheduler::internal::Retry;
use concrt_scheduler::internal::sync::atomic::{AtomicBool, Ordering::Relaxed};
use concrt_scheduler::internal::sync::{Guard, Lock};
use concrt_scheduler::internal::{Activity, busy_clock};

use super::backlog::CarriedKey;
use super::build::Source;
use super::lane::{Lane, Suspended};
use super::messages::{Messages, Ticket};
use super::serve::{Serve, Shift};
use crate::budget::Charge;
use crate::core::{Node, Queue};
use crate::exec::call::Failure;
use crate::exec::emitter::Conditions;
use crate::exec::{OnError, Style, Until};

/// Its lock is taken for each call, so it shares no cache line with another run.
#[repr(align(128))]
pub(super) struct Run<I, O> {
    work: Lock<Work<I, O>>,
    /// An operator that is giving results is to suspend.
    pub(super) cut: AtomicBool,
    block: Arc<dyn Activity>,
    on_error: OnError,
    charge: Option<Charge<O>>,
    style: Style,
}

pub(super) struct Work<I, O> {
    /// These go first, since each may free a lane.
    pub(super) resumed: VecDeque<Suspended<I, O>>,
    pub(super) messages: Messages<I>,
    pub(super) idle: Vec<Box<Lane<I, O>>>,
    /// What has come of the calls since the block last looked.
    pub(super) log: Vec<Entry<I, O>>,
    /// Those of the log's spans, in order. If they are charged, that is their weight here.
    pub(super) results: Queue<O>,
    /// The number of the message whose call is running.
    pub(super) current: u64,
    /// The key that this message carries, if it carries one.
    pub(super) current_key: u64,
    carried_key: Option<CarriedKey<I>>,
    /// That call's result is no longer wanted.
    pub(super) is_doomed: bool,
    /// It is to begin no more calls.
    pub(super) is_over_budget: bool,
    /// The failures that its calls have hidden by retrying, since the block last looked.
    pub(super) retries: Vec<Retry>,
}

pub(super) enum Entry<I, O> {
    Progress(Span),
    /// The message is finished, with the error if that is fatal.
    Failed(Ticket, Option<Box<Error>>),
    Suspended(Suspended<I, O>, Until),
}

/// Consecutive messages of one key that are finished, and how many results they gave. If there are
/// none, the results are those of the message at its start, which is not finished.
pub(super) struct Span {
    pub(super) numbers: Range<u64>,
    pub(super) key: u64,
    pub(super) weight: u128,
    pub(super) results: usize,
}

impl Span {
    pub(super) fn of(Ticket { number, tag }: Ticket, is_finished: bool) -> Self {
        let (count, weight) = if is_finished { (1, tag.weight as u128) } else { (0, 0) };
        Self { numbers: number..number + count, key: tag.key, weight, results: 0 }
    }

    pub(super) fn len(&self) -> usize {
        (self.numbers.end - self.numbers.start) as usize
    }
}

/// A call that is about to be made.
pub(super) struct Call<I, O> {
    of: Suspended<I, O>,
    /// `None` if the lane has it already.
    message: Option<I>,
}

/// What the block learns from a run that has ended.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) calls: usize,
    /// Messages that were finished by their first call.
    pub(super) finished_at_once: usize,
    pub(super) room_used: usize,
    pub(super) dropped: usize,
    /// Those after which a message went on.
    pub(super) errors: usize,
    pub(super) has_failed: bool,
}

impl<I, O> Call<I, O> {
    pub(super) fn ticket(&self) -> Ticket {
        self.of.ticket
    }
}

impl<I, O> Work<I, O> {
    /// Logs a result of a message, or that it is finished, or both.
    #[inline(always)]
    fn record(&mut self, ticket: Ticket, result: Option<(O, usize)>, is_finished: bool) {
        let next = Span { results: usize::from(result.is_some()), ..Span::of(ticket, is_finished) };
        if let Some((result, weight)) = result {
            self.results.push(result, weight);
        }
        match self.log.last_mut() {
            // Finished messages are kept apart from one that may yet fail, and doom those after it.
            Some(Entry::Progress(span))
                if span.numbers.end == ticket.number
                    && span.key == next.key
                    && (is_finished || span.len() == 0) =>
            {
                span.numbers.end = next.numbers.end;
                span.weight += next.weight;
                span.results += next.results;
            }
            _ => self.log.push(Entry::Progress(next)),
        }
    }

    #[inline(always)]
    pub(super) fn next_message(&mut self) -> Option<(Ticket, I)> {
        if self.is_over_budget {
            return None;
        }
        self.messages.pop().inspect(|(ticket, message)| {
            self.current = ticket.number;
            self.current_key = self.carried_key.map_or(0, |key| key(message));
        })
    }

    #[inline(always)]
    pub(super) fn next_call(&mut self) -> Option<Call<I, O>> {
        if let Some(resumed) = self.resumed.pop_front() {
            self.current = resumed.ticket.number;
            return Some(Call { of: resumed, message: None });
        }
        let mut lane = self.idle.pop_if(|_| self.messages.len() > 0 && !self.is_over_budget)?;
        let (ticket, message) = self.next_message()?;
        (lane.ticket, lane.since) = (ticket, busy_clock());
        Some(Call { of: lane, message: Some(message) })
    }
}

impl<I, O> Run<I, O> {
    #[inline]
    pub(super) fn lock(&self) -> Guard<'_, Work<I, O>> {
        self.work.lock()
    }

    /// Charges a result, logs it or that its message is finished or both, and leaves the run locked.
    #[inline(always)]
    pub(super) fn record(
        &self,
        ticket: Ticket,
        result: Option<O>,
        is_finished: bool,
    ) -> Guard<'_, Work<I, O>> {
        let (weight, may_go_on) = match self.charge.as_ref().zip(result.as_ref()) {
            Some((charge, result)) => charge.add(result),
            None => (ticket.tag.weight, true),
        };
        let mut work = self.lock();
        work.record(ticket, result.map(|result| (result, weight)), is_finished);
        if !may_go_on {
            work.is_over_budget = true;
            self.cut.store(true, Relaxed);
        }
        work
    }
}

impl<I: Send + 'static, O: Send + 'static> Run<I, O> {
    pub(super) fn new(
        block: Arc<dyn Activity>,
        source: &Source<I, O>,
        style: Style,
        carried_key: Option<CarriedKey<I>>,
    ) -> Arc<Self> {
        let (resumed, messages, idle, log, results) = Default::default();
        let work = Lock::new(Work {
            resumed,
            messages,
            idle,
            log,
            results,
            current: 0,
            current_key: 0,
            carried_key,
            is_doomed: false,
            is_over_budget: false,
            retries: Vec::new(),
        });
        let (on_error, charge) = (source.on_error.clone(), source.charge.clone());
        Arc::new(Self { work, cut: AtomicBool::new(false), block, on_error, charge, style })
    }

    /// Makes calls until there are no more, or one fails the block. A `local` operator takes the
    /// place of the lanes' own.
    pub(super) fn perform(
        &self,
        block: &dyn Node,
        first: Call<I, O>,
        mut conditions: Conditions,
        mut local: Option<&mut dyn Serve<I, O>>,
    ) -> Tally {
        let (mut next, mut tally, room) = (Some(first), Tally::default(), conditions.room);
        while let Some(Call { of: mut current, message }) = next {
            current.wakeup.iter().for_each(|wakeup| wakeup.begin_poll(message.is_some()));
            let mut suspended = None;
            let served = match current.report.take() {
                None => {
                    let Lane { operator, waker, wakeup, ticket, since, .. } = &mut *current;
                    let (first, wakeup) = (ticket.number, wakeup.as_deref());
                    let shift = Shift {
                        run: self,
                        ticket: Cell::from_mut(ticket),
                        waker,
                        wakeup,
                        conditions: &mut conditions,
                        tally: &mut tally,
                        suspended: &mut suspended,
                    };
                    let operator = local.as_deref_mut().unwrap_or(&mut **operator);
                    let served = self.on_error.call(block, || operator.serve(message, shift));
                    if ticket.number != first {
                        *since = busy_clock();
                    }
                    served
                }
                Some(report) => Err(Failure::Reported(report)),
            };
            let outcome = served.map(|()| suspended).or_else(|failure| match failure {
                // A future's lane waits for its report as for the future, and blocks no worker.
                Failure::Reported(mut report) if self.style == Style::Async => {
                    match report.poll(&current.waker) {
                        Poll::Ready(sent) => Err(sent.err()),
                        Poll::Pending => {
                            current.report = Some(report);
                            Ok(Some(Until::Woken))
                        }
                    }
                }
                failure => match failure.settle(block) {
                    None if suspended.is_some() => {
                        tally.errors += 1;
                        Ok(suspended)
                    }
                    fatal => Err(fatal),
                },
            });

            tally.has_failed = matches!(outcome, Err(Some(_)));
            let mut work = self.lock();
            match outcome {
                Ok(Some(until)) => work.log.push(Entry::Suspended(current, until)),
                Ok(None) => work.idle.push(current),
                Err(fatal) => {
                    work.log.push(Entry::Failed(current.ticket, fatal.map(Box::new)));
                    work.idle.push(current);
                }
            }
            next = if tally.has_failed { None } else { work.next_call() };
        }
        Tally { room_used: room - conditions.room, ..tally }
    }
}

/// It is the block, but for telling a doomed call from those that must finish.
impl<I: Send, O: Send> Activity for Run<I, O> {
    fn name(&self) -> &Arc<str> {
        self.block.name()
    }

    fn is_canceling(&self) -> bool {
        self.work.lock().is_doomed
    }

    fn watch_canceling(&self, waker: &Waker) -> Option<Box<dyn Send>> {
        self.block.watch_canceling(waker)
    }

    fn note_retry(&self, retry: Retry) {
        self.work.lock().retries.push(retry);
    }

    fn outer(&self) -> Option<&Arc<dyn Activity>> {
        Some(&self.block)
    }
}
