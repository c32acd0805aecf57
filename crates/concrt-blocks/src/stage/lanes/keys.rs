//! How a keyed stage runs the messages of one key in order, and those of different keys side by
//! side.
//!
//! A message's key is a number. A block that is built by hand gets it from its filter, and a
//! pipeline's stage from its *keyer*: the operator of the lead, which goes through the messages
//! before the lanes do.
//!
//! What a lane takes depends on how long the calls are. Slow ones are sorted by key, so that keys
//! take turns. Short ones are swept, as the [`backlog`](crate::stage::flow::backlog) explains.
//! Cheap ones are all swept by one lane, while the keyer works beside it.

use std::time::Instant;

use concrt_scheduler::Error;

use super::plan::Plan;
use super::seat::Seat;
use super::{LEAD, Stage};
use crate::block::{Phase, Store};
use crate::stage::emitter::Step;
use crate::stage::flow::numbered::Numbered;
use crate::stage::operator::Event;
use crate::stage::pace::Pace;

/// A sweep that finds nothing among many messages is a sign of few keys, which only a sort shares
/// out among the lanes.
const SORTING_STEPS: u8 = 64;

/// The state of a stage that works out its messages' keys.
pub(super) struct Keying {
    pub(super) unkeyed: Numbered,
    pub(super) pace: Pace,
    pub(super) prune: Prune,
}

/// When the keyer is to get an [`Event::Prune`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Prune {
    Never,
    /// The latest has spared the keys of the messages in flight, which may have gone since.
    WhenIdle,
    /// A lane has asked for one.
    Due,
}

impl Keying {
    /// For messages of which the `longest` chunk has so many.
    pub(super) fn new(longest: usize) -> Box<Self> {
        Box::new(Self {
            unkeyed: Numbered::default(),
            pace: Pace::new(longest),
            prune: Prune::Never,
        })
    }
}

/// The keys of the messages in the lanes of these `seats`, of which the first may be a keyer's.
fn keys_in(seats: &[Seat], has_keyer: bool) -> impl Iterator<Item = u64> {
    seats[usize::from(has_keyer)..].iter().flat_map(|seat| seat.taken.keys())
}

impl Stage {
    /// Whether the calls are keyed, and too cheap to be worth a second lane.
    #[inline]
    pub(super) fn prefers_one_lane(&self) -> bool {
        self.keying.is_some() && self.pace.are_calls_cheap()
    }

    /// Whether the next lane is to take the fresh messages without their being sorted.
    #[inline]
    pub(super) fn sweeps(&self) -> bool {
        self.pace.are_calls_short() && (self.sorting_steps == 0 || self.prefers_one_lane())
    }

    /// Sorts the fresh messages behind those that are in lanes.
    pub(super) fn sort_by_key(&mut self) {
        if self.flow.backlog.fresh.is_empty() {
            return;
        }
        for index in 0..self.sweepers.len() {
            let taken = &mut self.seats[self.sweepers[index]].taken;
            taken.holds_keys = true;
            taken.keys().for_each(|key| self.flow.backlog.hold(key));
        }
        self.sweepers.clear();
        self.flow.backlog.sort();
    }

    /// Moves about `count` messages to the scratch space, for the lane of this seat.
    pub(super) fn take_by_key(&mut self, seat: usize, count: usize) {
        self.sweepers.retain(|&other| other != seat);
        if self.sweeps() && self.flow.backlog.may_be_swept() {
            self.flow.backlog.sweep(
                count,
                keys_in(&self.seats, self.keying.is_some()),
                &mut self.messages,
            );
            if !self.messages.is_empty() {
                self.seats[seat].taken.holds_keys = false;
                return self.sweepers.push(seat);
            }
            if self.flow.backlog.fresh.len() > self.pace.limit() {
                self.sorting_steps = SORTING_STEPS;
            }
            self.sort_by_key();
        }
        self.sorting_steps = self.sorting_steps.saturating_sub(1);
        self.seats[seat].taken.holds_keys = true;
        self.flow.backlog.take(count, self.pace.limit(), &mut self.messages);
    }

    /// Gives the step of a seat the keys of its messages, or for a prune those of all in the stage.
    pub(super) fn list_keys(&mut self, seat: usize, step: &mut Step) {
        self.seats[seat].taken.columns.copy_keys(&mut step.keys);
        if step.event == Some(Event::Prune) {
            self.flow.backlog.list_keys(&mut step.keys);
            step.keys.extend(keys_in(&self.seats, true));
            self.keying().prune = if step.keys.is_empty() { Prune::Never } else { Prune::WhenIdle };
        }
    }

    fn keying(&mut self) -> &mut Keying {
        self.keying.as_deref_mut().expect("it has a keyer")
    }

    /// The keyer's next step.
    #[inline]
    pub(super) fn next_keying(&self, store: &Store) -> Option<Plan> {
        let keying = self.keying.as_ref()?;
        let keyer = &self.seats[LEAD];
        // A timer waits for the keyed messages to be finished, so no more may follow those.
        if keyer.is_running() || keyer.suspension.is_some() || self.lead.is_timer_urgent(store) {
            None
        } else if keying.prune == Prune::Due
            || (keying.prune == Prune::WhenIdle
                && store.accounts.pending() == 0
                && store.life.is_open())
        {
            Some(Plan::Tell(Event::Prune))
        } else {
            (!keying.unkeyed.is_empty()).then_some(Plan::Key)
        }
    }

    /// Moves the messages of the keyer's next step to the scratch space.
    pub(super) fn take_unkeyed(
        &mut self,
        store: &Store,
    ) -> (usize, Option<Event>, Option<Instant>) {
        let Keying { unkeyed, pace, .. } = self.keying.as_deref_mut().expect("it has a keyer");
        let began = pace.start(unkeyed.len(), store.size() / 2);
        let count = unkeyed.len().min(pace.limit());
        self.messages.append(unkeyed, count);
        (LEAD, None, began)
    }

    /// Passes the messages that the keyer has given keys on to the lanes.
    pub(super) fn end_keying(
        &mut self,
        step: &mut Step,
        failure: Option<Option<Error>>,
        store: &mut Store,
    ) {
        let keying = self.keying.as_deref_mut().expect("it has a keyer");
        let mut messages = self.seats[LEAD].taken.split_last(&mut self.messages.chunk.messages);
        if self.flow.is_doomed(0) {
            store.drop_input(&mut messages.chunk);
        } else if !step.keys.is_empty() {
            let count = step.keys.len();
            messages.chunk.columns.swap_keys(&mut step.keys);
            self.flow.backlog.fresh.append(&mut messages, count);
        }
        if failure.is_some() && !messages.is_empty() {
            let (number, mut failed) = (messages.first(), Numbered::default());
            failed.append(&mut messages, 1);
            store.count_processed(number..number + 1, failed.chunk.weight());
            store.retire_messages(&mut failed.chunk);
        }
        let count = messages.len();
        if count > 0 {
            keying.unkeyed.prepend(&mut messages, count);
        }
        // The emptied buffer goes round again.
        self.messages = messages;

        let Some(fatal) = failure else { return };
        store.accounts.count_errors(1);
        if let Some(error) = fatal {
            // The messages before it have their keys, and are still processed.
            store.drop_input(&mut keying.unkeyed.chunk);
            store.fail_at_message(Phase::Draining, error);
        }
    }
}
