//! Chooses what a stage does next.

use super::Stage;
use super::seat::Suspension;
use crate::block::{DEFAULT_CAPACITY, Phase, Role, Room, Store};
use crate::budget::Access;
use crate::stage::operator::Event;

/// What one turn of a stage does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Plan {
    /// A lane takes messages.
    Run,
    /// The keyer takes messages.
    Key,
    /// The operator of this seat goes on after a suspension.
    Resume(usize),
    /// The lead gets an event.
    Tell(Event),
    Retire,
}

impl Stage {
    /// The step that a turn would take now.
    #[inline(always)]
    pub(super) fn next_step(&self, store: &Store) -> Option<Plan> {
        let has_only_messages = store.life.is_open()
            && self.stalled.is_empty()
            && self.keying.is_none()
            && self.lead.expects_nothing();
        match has_only_messages {
            true => self.can_run(store).then_some(Plan::Run),
            false => self.most_urgent_step(store),
        }
    }

    #[inline(never)]
    fn most_urgent_step(&self, store: &Store) -> Option<Plan> {
        self.source.as_ref()?;
        let is_live = store.life.phase() < Phase::Halted;
        let takes_events = is_live && self.is_lead_free();
        let has_budget = !self.flow.awaits_budget();

        if takes_events && self.lead.is_timer_urgent(store) {
            return Some(Plan::Tell(Event::Timer));
        }
        if !self.stalled.is_empty()
            && let Some(seat) = self.resumable(Access::Open, store).filter(|_| has_budget)
        {
            return Some(Plan::Resume(seat));
        }
        if takes_events && has_budget && self.lead.is_demand_urgent(store) {
            return Some(Plan::Tell(Event::Demand));
        }
        if self.can_run(store) {
            return Some(Plan::Run);
        }
        if let Some(plan) = self.next_keying(store).filter(|_| is_live) {
            return Some(plan);
        }
        if self.is_through(store) {
            return Some(Plan::Retire);
        } else if !takes_events {
            return None;
        }
        let event = (self.queued() == 0).then(|| self.lead.idle_event(store)).flatten();
        let event = event.filter(|&event| has_budget || event != Event::Demand);
        event.or(self.lead.has_rung(store).then_some(Event::Timer)).map(Plan::Tell)
    }

    /// Whether the lead could get an event. A keyer gets one only while no message has its key, so
    /// that it may look at the states of all keys.
    #[inline]
    pub(super) fn is_lead_free(&self) -> bool {
        let has_keyed = self.keying.is_some() && self.flow.backlog.len() > 0;
        self.running == 0 && self.stalled.is_empty() && !has_keyed && self.source.is_some()
    }

    /// Whether a lane could take messages. One that gives on demand does so whatever the budget.
    #[inline(always)]
    fn can_run(&self, store: &Store) -> bool {
        if self.flow.backlog.ready() == 0 || store.holds_plenty() {
            return false;
        }
        let lanes = self.lanes();
        let (free, available) = (self.flow.free_lanes(lanes), self.flow.available(lanes));
        let runs = free.min(available);
        runs > 0
            && (!self.flow.awaits_budget() || self.shape.style.is_on_demand())
            && self.tasks.as_ref().is_none_or(|it| it.are_too_few(runs, self.flow.tuning.most()))
    }

    /// How many turns the messages that may begin are worth.
    #[inline]
    pub(super) fn turns_for_calls(&self, store: &Store) -> u32 {
        let calls = if !self.is_wide() || self.tasks.is_some() || self.prefers_one_lane() {
            1
        } else {
            let steps = self.pace.steps_for(self.flow.backlog.ready());
            self.flow.free_lanes(self.lanes()).min(steps).min(1 << 30) as u32
        };
        calls + u32::from(self.next_keying(store).is_some())
    }

    /// Whether the stage has nothing left to do but to retire.
    #[inline]
    pub(super) fn is_through(&self, store: &Store) -> bool {
        !store.life.is_open()
            && store.accounts.pending() == 0
            && self.is_lead_free()
            && (store.life.phase() >= Phase::Halted || self.lead.is_through(store))
    }

    /// The room for the results of the message with this `number` and `weight`.
    pub(super) fn room(&self, number: u64, weight: usize, store: &Store) -> Room {
        // A source has no other use for its capacity.
        let most = if self.role == Role::Source { usize::MAX } else { DEFAULT_CAPACITY };
        let allowed = self.limit.saturating_sub(store.accounts.produced());
        let mut room = store.room_for_results(weight, most).at_most(allowed);
        room.left = room.left.saturating_sub(self.flow.in_the_way_of(number));
        room
    }

    /// The room for the results of the call that the operator of this seat has begun.
    pub(super) fn room_of(&self, seat: usize, store: &Store) -> Room {
        let taken = &self.seats[seat].taken;
        let weight = if taken.len() > 0 { taken.columns.weight(1) as usize } else { 1 };
        self.room(taken.number(0), weight, store)
    }

    /// A seat whose operator can go on. In input order, only the earliest can be exempt from a
    /// budget.
    fn resumable(&self, access: Access, store: &Store) -> Option<usize> {
        self.stalled.iter().copied().find(|&index| {
            let seat = &self.seats[index];
            let is_allowed = access == Access::Open
                || !self.flow.is_ordered()
                || self.flow.is_earliest(seat.taken.number(0));
            is_allowed
                && match seat.suspension {
                    Some(Suspension::Pending) => self.lead.is_woken,
                    Some(Suspension::Full) => self.room_of(index, store).is_ample(),
                    _ => self.room_of(index, store).left > 0 && !store.holds_plenty(),
                }
        })
    }

    /// Whether an operator would have gone on if the capacity were larger.
    pub(super) fn lacks_room(&self, store: &Store) -> bool {
        let lacks_it = |&index: &usize| match self.seats[index].suspension {
            Some(Suspension::Full) => true,
            Some(Suspension::Yielded) => self.pace.is_capped(),
            _ => false,
        };
        self.stalled.iter().any(lacks_it) && self.limit > store.accounts.produced()
    }

    /// Whether the next step is to give up its processor.
    #[inline]
    pub(super) fn sleeps(&self) -> bool {
        self.flow.tuning.sleeps(self.running)
    }

    /// Gives the next step if the budget allows one, and what the budget allows it.
    #[inline]
    pub(super) fn enter(&mut self, store: &mut Store) -> Option<(Plan, Access)> {
        if self.flow.backlog.is_keyed() && self.exclusive.is_none() && !self.sweeps() {
            self.sort_by_key();
        }
        let Some(plan) = self.next_step(store) else {
            if self.flow.has_budget_turn() {
                self.flow.end_budget_turn(store);
            }
            return None;
        };
        let makes_results = match plan {
            Plan::Run => !self.shape.style.is_on_demand(),
            Plan::Resume(_) | Plan::Tell(Event::Demand) => true,
            _ => false,
        };
        if makes_results && self.flow.is_charged() {
            return self.enter_charged(plan, store);
        }
        Some((plan, Access::Open))
    }

    /// A spent budget lets one call make one result: the earliest, or without an order any.
    fn enter_charged(&mut self, plan: Plan, store: &mut Store) -> Option<(Plan, Access)> {
        let exempt = if !self.flow.is_ordered() {
            Some(plan).filter(|_| self.lanes().calling == 0)
        } else if self.can_run(store) && self.flow.is_earliest_ready() {
            Some(Plan::Run)
        } else {
            self.resumable(Access::Exempt, store).map(Plan::Resume)
        };
        match self.flow.ask_budget(exempt.is_some(), store) {
            Access::Open => Some((plan, Access::Open)),
            Access::Exempt => exempt.zip(Some(Access::Exempt)),
            Access::Refused => None,
        }
    }
}
