//! Chooses what a serial block does next.

use super::{Demand, Release, Serial, Step, Suspension, Timer};
use crate::budget::Access;
use crate::core::{Gathers, Kind, Phase, Store};
use crate::exec::Event;

impl<I: Send + 'static, O: Send + 'static> Serial<I, O> {
    #[inline]
    pub(super) fn next_step(&self, store: &Store<O>) -> Option<Step> {
        self.runner.as_ref()?;
        let has_rung = self.timer == Timer::Woken && self.ahead_of_timer(store).is_none();
        let timer = has_rung.then_some(Step::Tell(Event::Timer));
        match () {
            () if store.life.phase() >= Phase::Halted => Some(Step::Retire),
            // Never twice in a row while other work waits, or a short period would starve that.
            () if timer.is_some_and(|timer| timer != self.latest_step) => timer,
            () => self.next_untimed_step(store).or(timer),
        }
    }

    /// How many messages came before the timer rang and would supersede what it gives, if any did.
    #[inline]
    pub(super) fn ahead_of_timer(&self, store: &Store<O>) -> Option<usize> {
        let is_superseded = self.timer == Timer::Woken && self.gathers == Some(Gathers::Latest);
        let count = self.before_timer.saturating_sub(store.accounts.processed()) as usize;
        (is_superseded && count > 0).then_some(count)
    }

    #[inline]
    fn next_untimed_step(&self, store: &Store<O>) -> Option<Step> {
        let (is_closed, has_demand) =
            (!store.life.is_open(), || store.has_demand() && !self.awaits_budget());
        let step = match self.demand {
            _ if self.suspension.is_some() => {
                self.may_resume(store).then_some(Step::Tell(Event::Resume))?
            }
            Demand::After(count) if count <= store.accounts.processed() && has_demand() => {
                Step::Tell(Event::Demand)
            }
            _ if !self.inbox.is_empty() => Step::Run,
            _ if is_closed && !self.knows_of_close => Step::Tell(Event::Close),
            _ if self.release == Release::Due => Step::Tell(self.release_event()),
            _ if is_closed && !self.has_more_to_give(store) => Step::Retire,
            Demand::Relayed => return None,
            _ => (self.awaits_demand() && has_demand()).then_some(Step::Tell(Event::Demand))?,
        };
        (!self.awaits_budget() || !self.needs_budget(step)).then_some(step)
    }

    /// A user's behavior gives what it has gathered only when it is told of the end.
    fn release_event(&self) -> Event {
        if self.gathers == Some(Gathers::Unknown) { Event::Close } else { Event::Release }
    }

    /// One that gives on demand takes its input whatever the budget, as its capacity allows.
    fn needs_budget(&self, step: Step) -> bool {
        matches!(step, Step::Tell(Event::Resume | Event::Demand))
            || (step == Step::Run && !self.style.is_on_demand())
    }

    /// Gives the next step if the budget allows it.
    #[inline]
    pub(super) fn enter(&mut self, store: &mut Store<O>) -> Option<Step> {
        let step = self.next_step(store);
        let needs_budget = self.gate.is_some() && step.is_some_and(|step| self.needs_budget(step));
        match (&mut self.gate, step) {
            (Some(gate), _) if needs_budget => {
                step.filter(|_| gate.enter(true, store) != Access::Refused)
            }
            (Some(gate), None) => {
                gate.end_turn(store);
                None
            }
            _ => step,
        }
    }

    pub(super) fn has_more_to_give(&self, store: &Store<O>) -> bool {
        self.held > 0 && !store.is_unread() && (self.awaits_demand() || self.timer != Timer::Off)
    }

    fn may_resume(&self, store: &Store<O>) -> bool {
        let room = self.room(self.latest_weight, store);
        match self.suspension {
            Some(Suspension::Full) => room.is_ample(),
            Some(Suspension::Pending) => self.is_woken,
            _ => room.left > 0,
        }
    }
}
