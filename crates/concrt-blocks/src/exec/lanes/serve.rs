//! A lane's loop over the messages of a run.

use std::cell::Cell;
use std::task::Waker;

use concrt_scheduler::Result;
use concrt_scheduler::internal::go_on;

use super::lane::Wakeup;
use super::messages::Ticket;
use super::run::{Run, Tally};
use crate::exec::emitter::Conditions;
use crate::exec::{Emitter, Event, Operator, Style, Until};

/// Any [`Operator`], with the loop compiled for it so that a message costs no dynamic call.
pub(crate) trait Serve<I, O> {
    fn style(&self) -> Style;

    /// Begins `message`, or resumes its own, and then takes others until one suspends it or fails.
    fn serve(&mut self, message: Option<I>, shift: Shift<'_, I, O>) -> Result<()>;
}

/// What a lane works with while it has a run to itself.
pub(crate) struct Shift<'a, I, O> {
    pub(super) run: &'a Run<I, O>,
    /// That of the message in hand.
    pub(super) ticket: &'a Cell<Ticket>,
    pub(super) waker: &'a Waker,
    pub(super) wakeup: Option<&'a Wakeup>,
    pub(super) conditions: &'a mut Conditions,
    pub(super) tally: &'a mut Tally,
    /// What the last call has suspended for, whether or not it then failed.
    pub(super) suspended: &'a mut Option<Until>,
}

impl<P: Operator> Serve<P::In, P::Out> for P {
    fn style(&self) -> Style {
        Operator::style(self)
    }

    fn serve(&mut self, mut message: Option<P::In>, shift: Shift<'_, P::In, P::Out>) -> Result<()> {
        let Shift { run, ticket, waker, wakeup, conditions, tally, suspended } = shift;
        let style = Operator::style(self);
        loop {
            // A result is held back if the call is about to return, which saves a lock.
            let (is_first, mut last) = (message.is_some(), None);
            let mut sink = |result, _| {
                if let due @ Some(_) =
                    if style == Style::Eager { Some(result) } else { last.replace(result) }
                {
                    drop(run.record(ticket.get(), due, false));
                }
            };
            let mut out = Emitter::new(
                &mut sink,
                &run.cut,
                Conditions { weight: ticket.get().tag.weight, ..*conditions },
            );
            out.waker = waker;
            let called = match message {
                Some(message) => self.on_message(message, &mut out),
                None => self.on_event(Event::Resume, &mut out),
            };
            if called.is_ok() {
                go_on();
            }
            let until = out.requests.suspend;
            conditions.room = out.conditions.room;
            tally.dropped = tally.dropped.saturating_add(out.requests.dropped);
            tally.calls += 1;
            if called.is_err() || until.is_some() {
                if last.is_some() {
                    drop(run.record(ticket.get(), last, false));
                }
                *suspended = until;
                return called;
            }

            let next = run.record(ticket.get(), last, true).next_message();
            tally.finished_at_once += usize::from(is_first && style == Style::Async);
            let Some((next_ticket, next)) = next else { return Ok(()) };
            ticket.set(next_ticket);
            message = Some(next);
            if let Some(wakeup) = wakeup.filter(|_| style == Style::Async) {
                wakeup.begin_poll(true);
            }
        }
    }
}
