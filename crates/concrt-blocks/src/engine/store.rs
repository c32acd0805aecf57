//! The state that every block has, and the transitions of its life.
//!
//! Nothing here acts on the outside. A transition only changes the state, and the commit that
//! follows it wakes, schedules, signals and drops whatever the state calls for.

use std::num::NonZeroUsize;
use std::sync::Weak;

use concrt_scheduler::Error;
use concrt_scheduler::internal::{Activity, Hold, Waiters};

use super::gate::Gate;
use super::trash::Trash;
use super::wiring::Wiring;
use super::{Queue, Tag};

/// A block only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    /// It refuses input and processes what it has. It may have a failure to pass on after that.
    Draining,
    /// Its own code failed: it drops its input, but passes on the results from before.
    Halted,
    /// Something downstream failed: it drops everything.
    Aborted,
    /// As aborted, and what is downstream drops everything too.
    Canceled,
}

/// Counts that only grow. What is pending or held is the difference between them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Ledger {
    pub(crate) accepted: u64,
    pub(crate) processed: u64,
    pub(crate) dropped_input: u64,
    pub(crate) produced: u64,
    pub(crate) delivered: u64,
    pub(crate) dropped_output: u64,
    pub(crate) errors: u64,
}

impl Ledger {
    pub(crate) fn pending(&self) -> u64 {
        self.accepted - self.processed - self.dropped_input
    }

    pub(crate) fn held(&self) -> u64 {
        self.produced - self.delivered - self.dropped_output
    }
}

pub(crate) struct Store<T> {
    pub(crate) gate: Gate,
    pub(crate) ledger: Ledger,
    pub(crate) outbox: Queue<T>,
    /// Made on first use, so that a mailbox stays small.
    pub(super) wiring: Option<Box<Wiring<T>>>,
    pub(crate) trash: Trash,

    pub(crate) phase: Phase,
    pub(super) cause: Option<Box<Error>>,
    /// `wait` returns.
    pub(super) done: bool,
    /// Nothing more will be produced.
    pub(super) exhausted: bool,
    /// Given up when the block is finished and drained.
    pub(super) hold: Option<Hold>,
    /// How many commits are dropping trash right now.
    pub(super) disposing: u32,

    /// A turn is queued, or is at a point from which it looks for work again.
    pub(crate) scheduled: bool,
    /// The thread that has the claim, and with it the older messages and the routes.
    pub(super) claimant: Option<NonZeroUsize>,
    /// Somebody found the claim taken, and must hear of its release.
    pub(super) contended: bool,
    /// The links have not seen everything that has happened.
    pub(crate) offer_due: bool,
    /// There may be something new to receive.
    pub(crate) arrived: bool,

    pub(super) has_inlets: bool,
    pub(super) has_outlets: bool,
    pub(super) needs_reader: bool,
    /// It closed because nobody could read it, so its sources go on.
    pub(super) abandoned: bool,
    copies: bool,

    /// Receivers, of whom one is woken for each message.
    pub(super) takers: Waiters,
    /// Takers that have been woken and have neither come nor left.
    pub(super) woken_takers: u32,
    /// Those who wait on several sources, or for a copy. All are woken by any arrival.
    pub(super) watchers: Waiters,
    /// Woken by every commit.
    pub(super) observers: Waiters,
    /// Woken when the block is done.
    pub(super) finishers: Waiters,
    /// The agent or block that last received from it, for the stall report.
    pub(super) reader: Option<Weak<dyn Activity>>,
}

impl<T: Send + 'static> Store<T> {
    pub(super) fn new(capacity: usize, hold: Hold, copies: bool, needs_reader: bool) -> Self {
        Self {
            gate: Gate::new(capacity),
            ledger: Ledger::default(),
            outbox: Queue::default(),
            wiring: None,
            trash: Trash::default(),
            phase: Phase::Open,
            cause: None,
            done: false,
            exhausted: false,
            hold: Some(hold),
            disposing: 0,
            scheduled: false,
            claimant: None,
            contended: false,
            offer_due: false,
            arrived: false,
            has_inlets: true,
            has_outlets: true,
            needs_reader,
            abandoned: false,
            copies,
            takers: Waiters::default(),
            woken_takers: 0,
            watchers: Waiters::default(),
            observers: Waiters::default(),
            finishers: Waiters::default(),
            reader: None,
        }
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    pub(crate) fn cause(&self) -> Option<&Error> {
        self.cause.as_deref()
    }

    pub(crate) fn close(&mut self) {
        self.phase = self.phase.max(Phase::Draining);
    }

    /// Moves on to `phase` because of `cause`. The first cause wins, and a finished block stays as it is.
    pub(crate) fn fail(&mut self, phase: Phase, cause: Error) {
        if self.hold.is_some() && (phase > self.phase || self.cause.is_none()) {
            self.phase = self.phase.max(phase);
            // It has more to drop before a wait may return.
            self.done &= phase < Phase::Halted;
            if self.cause.is_none() {
                return self.correct_cause(cause);
            }
        }
        // An error holds a user's value, which may be a message.
        self.trash.add(cause);
    }

    /// Replaces the cause by that of an earlier message, which failed later.
    pub(crate) fn correct_cause(&mut self, cause: Error) {
        if let Some(later) = self.cause.replace(Box::new(cause)) {
            self.trash.add(later);
        }
    }

    #[inline]
    pub(crate) fn count_input(&mut self, count: usize, weight: u128) {
        self.ledger.accepted += count as u64;
        self.gate.add(weight);
    }

    #[inline]
    pub(crate) fn count_processed(&mut self, count: usize, each: Tag) {
        self.ledger.processed += count as u64;
        self.gate.remove(count as u128 * each.weight as u128);
    }

    pub(crate) fn count_dropped_input(&mut self, count: usize, weight: u128) {
        self.ledger.dropped_input += count as u64;
        self.gate.remove(weight);
    }

    pub(crate) fn drop_input<I: Send + 'static>(&mut self, input: &mut Queue<I>) {
        self.count_dropped_input(input.len(), input.weight());
        self.trash.add_all(input.take_all());
    }

    /// Adds the results that `fill` appends to the outbox.
    #[inline]
    pub(crate) fn produce(&mut self, fill: impl FnOnce(&mut Queue<T>)) {
        let (count, weight) = (self.outbox.len(), self.outbox.weight());
        fill(&mut self.outbox);
        if self.outbox.len() > count {
            self.ledger.produced += (self.outbox.len() - count) as u64;
            self.gate.add(self.outbox.weight() - weight);
            // Behind a message that no link had room for, there is nothing new to offer.
            self.offer_due |= count == 0 || self.copies;
            self.arrived = true;
        }
    }

    /// Drops the output that is not claimed.
    pub(super) fn drop_output(&mut self) {
        let aside = self.wiring.as_mut().map(|wiring| &mut wiring.aside);
        for queue in
            [Some(&mut self.outbox), aside].into_iter().flatten().filter(|queue| !queue.is_empty())
        {
            self.ledger.dropped_output += queue.len() as u64;
            self.gate.remove(queue.weight());
            self.trash.add_all(queue.take_all());
        }
    }

    #[inline]
    pub(crate) fn is_claimed(&self) -> bool {
        self.claimant.is_some()
    }

    #[inline]
    pub(crate) fn has_links(&self) -> bool {
        self.wiring.as_ref().is_some_and(|wiring| wiring.links > 0)
    }

    /// Whether nobody can ever read its output.
    #[inline]
    pub(crate) fn is_unread(&self) -> bool {
        !self.has_outlets && self.wiring.as_ref().is_none_or(|wiring| wiring.outputs.is_empty())
    }

    #[inline]
    pub(crate) fn is_routing_due(&self) -> bool {
        self.offer_due && self.has_links() && !self.is_claimed()
    }

    /// Whether somebody would take a result now, and none is waiting.
    pub(crate) fn has_taker(&self) -> bool {
        self.outbox.is_empty()
            && !self.is_claimed()
            && (self.has_room_downstream() || self.has_receivers_waiting())
    }

    /// Whether a link had room when they were last asked, which only a kind that seeks a taker does.
    pub(crate) fn has_room_downstream(&self) -> bool {
        self.has_links() && self.wiring.as_ref().is_some_and(|wiring| wiring.has_room)
    }

    #[inline]
    pub(crate) fn has_receivers_waiting(&self) -> bool {
        !(self.takers.is_empty() && self.watchers.is_empty())
    }

    /// Has the links asked for room again.
    pub(crate) fn ask_links_again(&mut self) {
        self.offer_due = true;
        if let Some(wiring) = &mut self.wiring {
            wiring.has_room = false;
        }
    }

    pub(super) fn wiring(&mut self) -> &mut Wiring<T> {
        self.wiring.get_or_insert_default()
    }
}
