//! Which calls may be made now, and which of them the next run gets.

use std::sync::Weak;

use super::Lanes;
use super::lane::Lane;
use super::messages::Ticket;
use super::run::Work;
use crate::budget::Access;
use crate::core::{Node, Room, Store};
use crate::exec::Style;

impl<I: Send + 'static, O: Send + 'static> Lanes<I, O> {
    /// How many lanes have a message or a run.
    #[inline]
    pub(super) fn in_hand(&self) -> usize {
        self.width - self.idle.len() - self.unmade
    }

    #[inline]
    pub(super) fn free_lanes(&self) -> usize {
        let in_hand = self.in_hand();
        match self.tuning.width().saturating_sub(in_hand) {
            // Stalled or doomed lanes may fill a width that has shrunk, before a message that was put back.
            0 if in_hand < self.width
                && (!self.stalled.is_empty() || self.failed_before.is_some()) =>
            {
                self.is_earliest_ready().into()
            }
            free => free,
        }
    }

    fn is_earliest(&self, ticket: Ticket) -> bool {
        self.reorder.as_ref().is_some_and(|reorder| reorder.is_earliest(ticket))
    }

    fn is_earliest_ready(&self) -> bool {
        self.backlog.first().is_some_and(|first| self.is_earliest(first))
    }

    pub(super) fn room_for(&self, ticket: Ticket, store: &Store<O>) -> Room {
        let mut room = store.room_for_results(ticket.tag.weight);
        room.left = room.left.saturating_sub(
            self.reorder.as_ref().map_or(0, |reorder| reorder.in_the_way_of(ticket)),
        );
        room
    }

    /// The index of a stalled lane that has room. In input order, only the earliest can be exempt.
    fn resumable(&self, access: Access, store: &Store<O>) -> Option<usize> {
        let is_allowed = |ticket| match access {
            Access::Open => true,
            Access::Exempt => self.reorder.is_none() || self.is_earliest(ticket),
            Access::Refused => false,
        };
        let mut tickets = self.stalled.iter().map(|stalled| stalled.ticket);
        tickets.position(|ticket| is_allowed(ticket) && self.room_for(ticket, store).is_ample())
    }

    /// How many messages a run may take.
    #[inline]
    pub(super) fn available(&self) -> usize {
        if self.run_ahead.is_some() { 0 } else { self.backlog.ready() }
    }

    #[inline]
    fn can_begin(&self) -> bool {
        self.available() > 0 && self.free_lanes() > 0
    }

    /// Whether there is a call to begin or an item to pull, for which a budget must be asked.
    #[inline]
    fn has_new_calls(&self, store: &Store<O>) -> bool {
        self.can_begin() || self.resumable(Access::Open, store).is_some()
    }

    #[inline]
    pub(super) fn awaits_budget(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.is_shut())
    }

    #[inline]
    pub(super) fn has_calls(&self, store: &Store<O>) -> bool {
        !self.woken.is_empty() || (self.has_new_calls(store) && !self.awaits_budget())
    }

    /// Asks the budget, if there is one. It tells what a run may do, if there is anything.
    #[inline]
    pub(super) fn enter(&mut self, store: &mut Store<O>) -> Option<Access> {
        let access = if self.gate.is_some() { self.ask_budget(store) } else { Access::Open };
        self.has_calls(store).then_some(access)
    }

    /// A spent budget lets one call make one result: the earliest, or without an order any.
    fn ask_budget(&mut self, store: &mut Store<O>) -> Access {
        let has_new_calls = self.has_new_calls(store);
        let may_be_exempt = match self.reorder {
            Some(_) if self.can_begin() && self.is_earliest_ready() => true,
            Some(_) => self.resumable(Access::Exempt, store).is_some(),
            None => self.in_hand() == self.stalled.len(),
        };
        match &mut self.gate {
            Some(gate) if gate.is_shut() => Access::Refused,
            Some(gate) if has_new_calls => gate.enter(may_be_exempt, store),
            gate => {
                gate.iter_mut().filter(|gate| gate.is_woken()).for_each(|it| it.end_turn(store));
                Access::Refused
            }
        }
    }

    fn prefers_one_run(&self) -> bool {
        self.backlog.carried_key.is_some() && self.pace.are_calls_cheap()
    }

    /// Whether the next run can do without the keys of the messages that have come.
    fn may_sweep(&self) -> bool {
        self.prefers_one_run() && self.running.is_empty()
    }

    /// Sorts the messages by key, unless the next run sweeps them or one that is ahead may be doing so.
    #[inline]
    pub(super) fn sort_unless_swept(&mut self) {
        if self.run_ahead.is_none() && !self.may_sweep() {
            self.backlog.sort();
        }
    }

    /// Whether a turn is to make calls, or to summon a task that does.
    #[inline]
    pub(super) fn needs_caller(&self, store: &Store<O>) -> bool {
        let runs = || self.available().min(self.free_lanes());
        self.has_calls(store)
            && self.tasks.as_ref().is_none_or(|tasks| tasks.are_too_few(runs(), self.width))
    }

    /// Gives a run its lanes and messages.
    pub(super) fn fill(
        &mut self,
        work: &mut Work<I, O>,
        access: Access,
        block: &Weak<dyn Node>,
        store: &Store<O>,
    ) {
        let (limit, free) = (self.pace.limit(), self.free_lanes());
        let ready = match access {
            // A lane that finishes must not take another message while the width has shrunk below it.
            _ if free == 0 && self.in_hand() > self.tuning.width() => 0,
            Access::Open => self.available(),
            Access::Exempt if self.reorder.is_none() && self.style != Style::Async => {
                self.available()
            }
            Access::Exempt => self.available().min(1),
            Access::Refused => 0,
        };
        let resumable = self.resumable(access, store);
        work.resumed.extend(resumable.map(|index| self.stalled.swap_remove(index)));
        work.resumed.extend(self.woken.drain(..limit.min(self.woken.len())));
        let (lanes, count, longest) = match self.style {
            // Any of them may stay in its lane, and each that is resumed may leave one.
            Style::Async if free + work.resumed.len() > 0 => {
                let likely = free.saturating_add(work.resumed.len() + 2 * self.finished_at_once);
                let count = likely.min(limit).min(ready);
                if count > free || (count > 0 && self.begins_in_order) {
                    self.run_ahead = Some(self.next_run);
                }
                (count.min(free), count, count)
            }
            _ if !work.resumed.is_empty() => (0, 0, 0),
            _ => (1, self.pace.share(ready, free.saturating_add(self.running.len())), limit),
        };
        if self.may_sweep() {
            self.backlog.take_alone(limit, &mut work.messages);
        } else {
            self.backlog.take(count, longest, &mut work.messages);
        }
        if self.prefers_one_run() {
            self.run_ahead = Some(self.next_run);
        }
        work.idle.extend(self.idle.drain(self.idle.len().saturating_sub(lanes)..));
        while work.idle.len() < lanes {
            let source = self.source.as_mut().expect("a block with calls has not retired");
            work.idle.push(Lane::new((source.factory)(), block));
            self.unmade -= 1;
        }
    }
}
