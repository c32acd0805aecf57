//! The calls that one turn makes, under no lock of the block's.
//!
//! The block shares a run with its worker, so that it can collect what is finished, and take back
//! what is stuck behind a slow call. The run's lock is taken under the block's, never the other way.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use concrt_scheduler::Error;
use concrt_scheduler::internal::sync::atomic::AtomicBool;
use concrt_scheduler::internal::sync::{Guard, Lock};
use concrt_scheduler::internal::{Activity, busy_clock};

use super::backlog::{Messages, Ticket};
use super::lane::{Lane, Suspended};
use crate::core::Node;
use crate::exec::call::Failure;
use crate::exec::emitter::Conditions;
use crate::exec::{Emitter, Event, OnError, Style, Until};

pub(super) struct Run<I, O> {
    work: Lock<Work<I, O>>,
    /// An operator that is giving results is to suspend.
    pub(super) cut: AtomicBool,
    block: Arc<dyn Activity>,
    on_error: OnError,
    style: Style,
}

pub(super) struct Work<I, O> {
    /// These go first, since each may free a lane.
    pub(super) resumed: VecDeque<Suspended<I, O>>,
    pub(super) messages: Messages<I>,
    pub(super) idle: Vec<Box<Lane<I, O>>>,
    /// What has come of the calls since the block last looked.
    pub(super) log: Vec<(Ticket, Entry<I, O>)>,
    /// The number of the message whose call is running.
    pub(super) current: u64,
    /// That call's result is no longer wanted.
    pub(super) is_doomed: bool,
}

pub(super) enum Entry<I, O> {
    /// A result that more may follow.
    Result(O),
    Finished(Option<O>),
    /// It is finished, with the error if that is fatal.
    Failed(Option<Box<Error>>),
    Suspended(Box<Lane<I, O>>, Until, Duration),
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
}

impl<I, O> Call<I, O> {
    pub(super) fn ticket(&self) -> Ticket {
        self.of.ticket
    }
}

impl<I, O> Work<I, O> {
    /// Takes the next call, for which `free` is the best lane if it needs one.
    #[inline]
    pub(super) fn next(&mut self, free: Option<Box<Lane<I, O>>>) -> Option<Call<I, O>> {
        let call = if self.resumed.is_empty() && !self.messages.is_empty() {
            let lane = free.or_else(|| self.idle.pop())?;
            let (ticket, message) = self.messages.pop_front()?;
            Call { of: Suspended { lane, ticket, since: busy_clock() }, message: Some(message) }
        } else {
            self.idle.extend(free);
            Call { of: self.resumed.pop_front()?, message: None }
        };
        self.current = call.of.ticket.number;
        Some(call)
    }
}

impl<I: Send + 'static, O: Send + 'static> Run<I, O> {
    pub(super) fn new(block: Arc<dyn Activity>, on_error: OnError, style: Style) -> Arc<Self> {
        let (resumed, messages, idle, log) = Default::default();
        let work = Lock::new(Work { resumed, messages, idle, log, current: 0, is_doomed: false });
        Arc::new(Self { work, cut: AtomicBool::new(false), block, on_error, style })
    }

    #[inline]
    pub(super) fn lock(&self) -> Guard<'_, Work<I, O>> {
        self.work.lock()
    }

    /// Makes calls until there are no more, or one fails the block.
    pub(super) fn perform(
        &self,
        block: &dyn Node,
        first: Call<I, O>,
        mut conditions: Conditions,
    ) -> Tally {
        let (mut next, mut tally, room) = (Some(first), Tally::default(), conditions.room);
        while let Some(Call { of: Suspended { mut lane, ticket, since }, message }) = next {
            let (is_first, mut last) = (message.is_some(), None);
            // The latest result is held back if the call is about to return, which saves a lock.
            let mut sink = |result, _| {
                let due =
                    if self.style == Style::Eager { Some(result) } else { last.replace(result) };
                if let Some(result) = due {
                    self.lock().log.push((ticket, Entry::Result(result)));
                }
            };
            conditions.weight = ticket.tag.weight;
            let outcome =
                self.call(block, &mut lane, message, &mut sink, &mut conditions, &mut tally);
            tally.calls += 1;

            let mut work = self.lock();
            let (entry, free) = match outcome {
                Ok(None) => {
                    tally.finished_at_once += usize::from(is_first);
                    (Entry::Finished(last.take()), Some(lane))
                }
                Ok(Some(until)) => (Entry::Suspended(lane, until, since), None),
                Err(fatal) => (Entry::Failed(fatal.map(Box::new)), Some(lane)),
            };
            if let Some(result) = last {
                work.log.push((ticket, Entry::Result(result)));
            }
            next = if matches!(entry, Entry::Failed(Some(_))) {
                work.idle.extend(free);
                None
            } else {
                work.next(free)
            };
            work.log.push((ticket, entry));
        }
        Tally { room_used: room - conditions.room, ..tally }
    }

    /// Tells what the lane now waits for, if anything. An error is `None` if the block goes on.
    #[inline]
    fn call(
        &self,
        block: &dyn Node,
        lane: &mut Lane<I, O>,
        message: Option<I>,
        sink: &mut dyn FnMut(O, usize),
        conditions: &mut Conditions,
        tally: &mut Tally,
    ) -> Result<Option<Until>, Option<Error>> {
        lane.begin_poll(message.is_some());
        if lane.report.is_none() {
            let mut out = Emitter::new(sink, &self.cut, *conditions);
            out.waker = &lane.waker;
            let called = self.on_error.call(block, || match message {
                Some(message) => lane.operator.on_message(message, &mut out),
                None => lane.operator.on_event(Event::Resume, &mut out),
            });
            conditions.room = out.conditions.room;
            tally.dropped = tally.dropped.saturating_add(out.requests.dropped);
            match called {
                Ok(()) => return Ok(out.requests.suspend),
                Err(Failure::Reported(report)) if self.style == Style::Async => {
                    lane.report = Some(report)
                }
                Err(failure) => return Err(failure.settle(block)),
            }
        }
        let sent = lane.report.take_if(|report| report.poll(&lane.waker).is_ready());
        if sent.is_some() { Err(None) } else { Ok(Some(Until::Woken)) }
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

    fn outer(&self) -> Option<&Arc<dyn Activity>> {
        Some(&self.block)
    }
}
