//! An operator with its tray. It knows nothing of blocks, so it can also run on a pipeline's
//! caller.

use concrt_scheduler::Result;

use super::emitter::{Step, Until};
use super::operator::{BoxRun, Event, Run};
use crate::block::{drop_each, user_code};
use crate::chunk::{Buffer, Chunk, Reader, Writer, tray};

/// Whoever has a lane may call its operator. So to hold it proves that no other step of it runs.
pub(crate) struct Lane {
    /// `None` if a task brings its own operator to each step.
    pub(crate) operator: Option<BoxRun<'static>>,
    pub(crate) tray: Writer,
    pub(crate) step: Step,
}

impl Lane {
    /// Gives the lane, and the way to its tray for others. If that `is_shared`, they can take back
    /// messages while a step runs.
    pub(crate) fn new(operator: Option<BoxRun<'static>>, is_shared: bool) -> (Self, Reader) {
        let (tray, reader) = tray::tray(is_shared);
        (Self { operator, tray, step: Step::default() }, reader)
    }

    /// Makes the calls of the step that has been prepared, with the `local` operator if there is
    /// one. A panic becomes an error.
    #[inline]
    pub(crate) fn call(&mut self, local: Option<&mut (dyn Run + '_)>) -> Result<()> {
        let Self { operator, tray, step } = self;
        // A suspension for withheld results is not the operator's, which must not be resumed.
        let is_for_withheld = step.event == Some(Event::Resume) && !step.withheld.is_empty();
        let called = user_code(|| match (local, operator) {
            _ if is_for_withheld => Ok(()),
            (Some(local), _) => local.run(tray, step),
            (None, own) => own.as_mut().expect("a lane has an operator").run(tray, step),
        });
        let called = called.and_then(|called| called);
        if step.charging.is_some() { self.settle_charges(called) } else { called }
    }

    /// Moves withheld results to the step's `spill` as far as the budget allows. The block collects
    /// them from there, after those in the tray.
    #[cold]
    fn settle_charges(&mut self, called: Result<()>) -> Result<()> {
        let Step { charging: Some(charging), spill, withheld, requests, .. } = &mut self.step
        else {
            return called;
        };
        // A result is left there only if its weight could not be taken.
        let mut outcome = called.and(drop_each(&mut || spill.drop_first()));
        // What came before a failure has no later chance to leave.
        while !withheld.is_empty() && (outcome.is_err() || charging.share.may_give()) {
            let mut next = withheld.split_to(1);
            let charge = || {
                charging.charge_last(&mut next);
                spill.append_all(&mut next);
            };
            outcome = outcome.and(user_code(charge)).and(user_code(|| drop(next)));
        }
        if !withheld.is_empty() {
            requests.suspend = Some(Until::Room);
        }
        outcome
    }

    /// How much the lane has yet to give, and whether a demand could get any of it. It may run user
    /// code.
    pub(crate) fn holdings(&self) -> (usize, bool) {
        let (held, has_ready) = self.operator.as_ref().map_or((0, true), |it| it.holdings());
        (held.saturating_add(self.step.withheld.weight() as usize), has_ready)
    }

    /// Ends a step. Its results go to `results` and the messages that it has not begun to
    /// `untaken`. It gives how many messages were finished, beside those that the tray's reader has
    /// been told of.
    #[inline]
    pub(crate) fn unload(&mut self, results: &mut Chunk, untaken: &mut Buffer) -> usize {
        let finished = self.tray.unload(results, untaken);
        if !self.step.spill.is_empty() {
            results.append_all(&mut self.step.spill);
        }
        finished
    }
}
