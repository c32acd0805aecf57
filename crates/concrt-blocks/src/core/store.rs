//! The state that every block has, and the transitions that involve more than one of its parts.
//!
//! Nothing here acts on the outside. A transition only changes the state, and the commit that
//! follows it wakes, schedules, signals and drops whatever the state calls for.

use std::ops::Range;

use concrt_scheduler::Error;
use concrt_scheduler::internal::{Hold, world};

use super::admission::Admission;
use super::garbage::{Garbage, Values};
use super::life::Life;
use super::links::{Ending, Links};
use super::metering::Metering;
use super::output::Output;
use super::waiting::Waiting;
use super::window::WindowState;
use super::{Accounts, DEFAULT_CAPACITY, End, Phase, Queue, WhenUnread};

pub(crate) struct Store<T> {
    pub(crate) life: Life,
    pub(crate) admission: Admission,
    pub(crate) accounts: Accounts,
    pub(crate) output: Output<T>,
    pub(crate) links: Links,
    pub(crate) garbage: Garbage,
    pub(crate) metering: Metering,
    pub(super) waiting: Waiting,
    pub(super) windows: WindowState,
    /// How many commits are dropping garbage right now.
    pub(super) disposing: u32,
    /// A turn is queued, or is at a point from which it looks for work again.
    pub(super) is_scheduled: bool,
    /// An agent has been tied to it. Each send asks, so it lies beside what that reads anyway.
    pub(super) has_agents: bool,
    /// Whether any `Inlet` is left, and any `Outlet`. Here they take no room.
    pub(super) has_inlets: bool,
    pub(super) has_outlets: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Room {
    most: usize,
    pub(crate) left: usize,
}

impl Room {
    /// A block that was full waits for this much, so that it goes on in runs.
    pub(crate) fn is_ample(self) -> bool {
        self.left > self.most / 2
    }

    pub(crate) fn at_most(self, results: u64) -> Self {
        let results = usize::try_from(results).unwrap_or(usize::MAX);
        Self { most: self.most.min(results), left: self.left.min(results) }
    }
}

impl<T: Send + 'static> Store<T> {
    pub(super) fn new(capacity: usize, hold: Hold, when_unread: WhenUnread) -> Self {
        Self {
            life: Life::new(hold, when_unread),
            admission: Admission::new(capacity),
            accounts: Accounts::default(),
            output: Output::new(),
            links: Links::new(),
            garbage: Garbage::default(),
            metering: Metering::default(),
            waiting: Waiting::default(),
            windows: WindowState::default(),
            disposing: 0,
            is_scheduled: false,
            has_agents: false,
            has_inlets: true,
            has_outlets: true,
        }
    }

    /// Moves on to `phase` because of `cause`. The first cause wins.
    pub(crate) fn fail(&mut self, phase: Phase, cause: Error) {
        self.garbage.add_all(self.life.fail(phase, cause));
    }

    /// Halts because a call has failed. In a pipeline, as in a chain of iterators, that comes before a
    /// failure which is queued behind the call's message.
    pub(crate) fn fail_at_message(&mut self, cause: Error) {
        if self.life.is_stopped_stage() {
            return self.garbage.add(cause);
        } else if self.life.is_draining_stage() {
            self.correct_cause(cause.clone());
        }
        self.fail(Phase::Halted, cause);
    }

    /// The same for a kind that processes its messages in order, and has counted the one that failed.
    pub(crate) fn fail_at_latest(&mut self, cause: Error) {
        self.note_failed(self.accounts.processed().wrapping_sub(1));
        self.fail_at_message(cause);
    }

    /// Notes for whoever waits for it that the message with this `number` has failed.
    pub(crate) fn note_failed(&mut self, number: u64) {
        self.waiting.note_failed(number);
    }

    /// Replaces the cause by that of an earlier message, which failed later.
    pub(crate) fn correct_cause(&mut self, cause: Error) {
        self.life.cause().inspect(|replaced| world::mark_seen(replaced));
        self.garbage.add_all(self.life.replace_cause(cause));
    }

    /// Ends the input normally and drops the rest of it, whatever was to follow.
    pub(crate) fn cut_input<I: Send + 'static>(&mut self, rest: &mut Queue<I>) {
        self.garbage.add_all(self.life.satisfy());
        self.drop_input(rest);
    }

    /// Has those woken who wait to learn whether their calls are doomed.
    pub(crate) fn announce_doom(&mut self) {
        self.waiting.note_doom();
    }

    /// Whether nobody can ever send to it.
    #[inline]
    pub(super) fn is_unfed(&self) -> bool {
        !self.has_inlets && !self.links.has_inputs()
    }

    /// Whether nobody can ever read its output.
    #[inline]
    pub(crate) fn is_unread(&self) -> bool {
        !self.has_outlets && self.links.output_count() == 0
    }

    #[inline]
    pub(crate) fn has_turn_queued(&self) -> bool {
        self.is_scheduled
    }

    /// Whether it has no results, nothing to drop and no open window.
    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.output.is_empty() && self.garbage.is_empty() && !self.windows.is_sending
    }

    pub(crate) fn is_disposing(&self) -> bool {
        self.disposing > 0
    }

    /// Drops the user's functions, state or messages. If the block has failed, so do the senders among them.
    pub(crate) fn retire(&mut self, values: impl Values) {
        self.garbage.add_after(self.life.cause().cloned(), values);
    }

    #[inline]
    pub(crate) fn count_accepted(&mut self, count: usize, weight: u128) {
        self.accounts.accept(count);
        self.admission.add(weight);
    }

    /// For a kind that processes its messages in order.
    #[inline]
    pub(crate) fn count_next_processed(&mut self, count: usize, weight: u128) {
        let first = self.accounts.processed();
        self.count_processed(first..first + count as u64, weight);
    }

    #[inline]
    pub(crate) fn count_processed(&mut self, numbers: Range<u64>, weight: u128) {
        self.accounts.process((numbers.end - numbers.start) as usize);
        self.admission.remove(weight);
        self.waiting.settle(numbers);
    }

    pub(crate) fn count_dropped_input(&mut self, count: usize, weight: u128) {
        self.accounts.drop_input(count);
        self.admission.remove(weight);
    }

    pub(crate) fn drop_input<I: Send + 'static>(&mut self, input: &mut Queue<I>) {
        self.count_dropped_input(input.len(), input.weight());
        self.retire(input.take_all());
    }

    /// Adds the results that `fill` appends to the output, and returns their weight.
    #[inline]
    pub(crate) fn produce(&mut self, fill: impl FnOnce(&mut Queue<T>)) -> u128 {
        let (count, weight) = self.output.append(fill);
        self.accounts.produce(count);
        self.admission.add(weight);
        weight
    }

    #[inline]
    pub(super) fn count_delivered(&mut self, count: usize, weight: u128) {
        self.accounts.deliver(count);
        self.admission.remove(weight);
    }

    /// Takes the oldest message that a receiver may.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<T> {
        let (message, weight) = self.output.take()?;
        self.count_delivered(1, weight as u128);
        Some(message)
    }

    /// Drops the output that is not claimed.
    pub(crate) fn drop_output(&mut self) {
        for queue in self.output.queues().filter(|queue| !queue.is_empty()) {
            self.accounts.drop_output(queue.len());
            self.admission.remove(queue.weight());
            self.garbage.add_after(self.life.cause().cloned(), queue.take_all());
        }
    }

    /// How many results of this `weight` may wait in a block that makes them only as there is room.
    pub(crate) fn room_for_results(&self, weight: usize) -> Room {
        let most = (self.admission.capacity() / weight.max(1)).clamp(1, DEFAULT_CAPACITY);
        Room { most, left: most.saturating_sub(self.accounts.held() as usize) }
    }

    /// Whether somebody would take a result now, and none is waiting.
    pub(crate) fn has_demand(&self) -> bool {
        self.output.is_empty()
            && !self.output.is_claimed()
            && (self.output.has_room_downstream() || self.waiting.has_receivers())
    }

    /// Whether a source that gives only on demand waits until it could start on a message.
    pub(crate) fn keeps_a_source_waiting(&self) -> bool {
        self.waiting.awaits_readiness()
    }

    /// Whether a receiver that finds nothing never will.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.life.is_exhausted() && self.output.is_drained()
    }

    pub(super) fn input_ended(&mut self, id: u64, ending: Ending) {
        let Some((end, was_last)) = self.links.inputs().remove(id) else {
            return self.garbage.add(ending);
        };
        self.waiting.note_lost_input();
        if self.follow(end, ending, Phase::Draining) && was_last {
            self.life.close();
        }
    }

    pub(super) fn output_ended(&mut self, id: u64, ending: Ending, outlives_outputs: bool) {
        let Some((end, was_last)) = self.links.outputs().remove(id) else {
            return self.garbage.add(ending);
        };
        if end.is_routed() {
            self.output.remove_route(id);
        }
        if self.follow(end, ending, Phase::Aborted) && was_last && !outlives_outputs {
            self.life.lose_last_output();
        }
    }

    /// Takes on a failure that comes along `end`, or tells whether a normal ending does.
    fn follow(&mut self, end: End, ending: Ending, on_failure: Phase) -> bool {
        let is_normal = end.counts() && matches!(ending, Ending::Normal);
        match ending {
            _ if !end.counts() => self.garbage.add(ending),
            Ending::Normal | Ending::Unlinked => {}
            Ending::Failed(_) if on_failure == Phase::Draining && self.life.is_satisfied() => {
                self.garbage.add(ending)
            }
            Ending::Failed(cause) => self.fail(on_failure, cause),
            Ending::Canceled(cause) => self.fail(Phase::Canceled, cause),
        }
        if let End::Link(edge) = end {
            self.garbage.add(edge);
        }
        is_normal
    }
}
