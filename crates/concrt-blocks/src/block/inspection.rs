//! A copy of a block's state, for reports and for those who wait for several blocks.

use std::sync::{Arc, Weak};
use std::time::Duration;

use concrt_scheduler::Error;
use concrt_scheduler::internal::activity::Activity;
use concrt_scheduler::internal::clock::busy_clock;

use super::accounts::Accounts;
use super::admission::filter::InputFilter;
use super::kind::{Delivery, Gathers};
use super::life::Phase;
use super::links::Port;
use super::observer::occupancy::Occupancy;
use super::{Block, BlockState};
use crate::budget::BudgetTotals;
use crate::chunk::Weight;

/// The first entries of a list, and how many more it has.
pub(crate) struct Truncated<T> {
    first: Vec<T>,
    pub(crate) omitted: usize,
}

impl<T> Truncated<T> {
    pub(crate) fn new(first: impl Iterator<Item = T>, total: usize) -> Self {
        let first: Vec<T> = first.collect();
        Self { omitted: total - first.len(), first }
    }

    /// How long the whole list is.
    pub(crate) fn total(&self) -> usize {
        self.first.len() + self.omitted
    }
}

impl<T> Default for Truncated<T> {
    fn default() -> Self {
        Self { first: Vec::new(), omitted: 0 }
    }
}

impl<T> std::ops::Deref for Truncated<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.first
    }
}

/// A copy of a block's state.
pub(crate) struct Inspection {
    pub(crate) accounts: Accounts,
    pub(crate) phase: Phase,
    pub(crate) cause: Option<Error>,
    /// A `wait` for the block would return.
    pub(crate) done: bool,
    /// A receiver that finds nothing never will.
    pub(crate) has_ended: bool,
    /// [`Condition::Quiet`](super::Condition::Quiet) holds.
    pub(crate) is_quiet: bool,
    /// [`Condition::Flushed`](super::Condition::Flushed) holds.
    pub(crate) is_flushed: bool,
    /// The block will change without help from another block or a reader.
    pub(crate) is_active: bool,
    /// One of the block's calls is running, and not waiting in a send, a receive or an ask.
    pub(crate) is_calling: bool,
    /// The block has running calls, and each of them waits for an `Event`.
    pub(crate) awaits_only_events: bool,
    /// A sender has been granted room, and has not come for it yet.
    pub(crate) has_grants: bool,
    /// The block has a result for the next link or receiver, in its output or on demand.
    pub(crate) has_results: bool,
    /// The block fetches messages from its sources itself, and they had one when it last checked.
    pub(crate) has_offer: bool,
    /// The source from which the block's next message must come, if no other will do.
    pub(crate) awaited_input: Option<Weak<Block>>,
    /// The block has a result that no link will take.
    pub(crate) awaits_a_receiver: bool,
    /// How many messages an operator that gives on demand holds.
    pub(crate) withheld: usize,
    /// How many messages count as processed, but have results to come.
    pub(crate) unfinished: u64,
    /// The block is the entrance of a chain that may stop taking input after any message.
    pub(crate) may_stop: bool,
    /// What a [`Notice::Release`](super::Notice::Release) may get from the block.
    pub(crate) gathered: Option<Gathers>,
    /// How many readers the block has had.
    pub(crate) readers: usize,
    /// How many of the readers have not ended.
    pub(crate) live_readers: usize,
    pub(crate) capacity: usize,
    pub(crate) is_weighted: bool,
    pub(crate) load: Weight,
    /// How long the oldest running call has taken so far.
    pub(crate) running_for: Option<Duration>,
    pub(crate) inputs: Truncated<Port>,
    pub(crate) outputs: Truncated<Port>,
    /// Who waits for room. `None` is a thread or task that we know nothing about.
    pub(crate) senders: Truncated<Option<Weak<dyn Activity>>>,
    pub(crate) has_receivers_waiting: bool,
    pub(crate) receiver: Option<Weak<dyn Activity>>,
    /// The name of the reader that has ended, and left its messages.
    pub(crate) abandoned_by: Option<Arc<str>>,
    /// The block's messages stay after they are read.
    pub(crate) keeps: bool,
    /// The block is a timer that has not ended.
    pub(crate) ticks: bool,
    /// The block's operator has asked to be called later.
    pub(crate) has_timer: bool,
    /// The block closes once nobody can read it.
    pub(crate) needs_reader: bool,
    /// The budget that the block waits for.
    pub(crate) awaited_budget: Option<BudgetTotals>,
}

impl Inspection {
    /// The accounts as users see them, where what an operator withholds counts as held.
    pub(crate) fn shown(&self) -> Accounts {
        self.accounts.with_withheld(self.withheld)
    }

    /// How many of the block's messages may still give results.
    pub(crate) fn in_hand(&self) -> u64 {
        self.accounts.pending() + self.unfinished
    }

    /// Whether the block could take its next message from `source`, which is one of its inputs.
    pub(crate) fn would_take_from(&self, source: &Arc<Block>) -> bool {
        self.awaited_input.as_ref().is_none_or(|awaited| awaited.as_ptr() == Arc::as_ptr(source))
    }

    /// How many results the block has made, or will give on demand.
    pub(crate) fn results(&self) -> u64 {
        self.shown().produced()
    }
}

/// Where a block stands in a pipeline.
#[derive(PartialEq, Eq)]
pub(crate) enum StagePosition {
    /// The block is no stage of a pipeline.
    Outside,
    /// Blocks other than the pipeline's own may be linked to this one.
    Boundary,
    Inner,
}

impl Block {
    pub(crate) fn stage_position(&self) -> StagePosition {
        let BlockState { kind, store } = &*self.lock();
        if !store.life.is_stage() {
            StagePosition::Outside
        } else if store.life.is_exit() || !kind.parts().is_empty() {
            StagePosition::Boundary
        } else {
            StagePosition::Inner
        }
    }

    /// Copies the block's state, with up to `most` of its inputs, outputs and waiting senders.
    pub(crate) fn inspect(&self, most: usize) -> Inspection {
        self.check_world();
        let state = self.lock_for_reading();
        let BlockState { kind, store } = &*state;
        let status = kind.status(store);
        let [inputs, outputs] = store.links.sample(most);
        let accounts = store.accounts.with_processed(status.suspended);
        let reader = store.readers.occupancy(&store.output);
        let busy_since = status.busy_since.or(store.readers.busy_since());
        let calls = status.calls.saturating_sub(store.waiting.waits());
        Inspection {
            accounts,
            phase: store.life.phase(),
            cause: store.life.cause().cloned(),
            done: store.life.is_done(),
            has_ended: store.has_ended(),
            is_quiet: state.is_quiet(&status),
            is_flushed: state.is_flushed(kind.status(store)),
            is_active: state.is_working(&status)
                || status.is_sending
                || store.turns > 0
                || matches!(reader, Some(Occupancy::Calling | Occupancy::Runnable))
                || store.output.is_claimed()
                || store.output.is_offer_due()
                || store.is_disposing(),
            is_calling: calls > 0 || store.is_offering(),
            awaits_only_events: (1..=store.waiting.event_waits()).contains(&calls)
                && !store.is_offering(),
            has_grants: store.life.is_open() && store.admission.has_grants(),
            has_results: status.has_results(store),
            has_offer: status.has_offer,
            awaited_input: status.awaited_input,
            awaits_a_receiver: store.output.awaits_a_receiver()
                || (status.withholds && !store.output.has_links()),
            withheld: status.withheld,
            unfinished: status.unfinished.map_or(0, |first| store.accounts.processed() - first)
                + status.suspended as u64,
            may_stop: status.may_stop,
            gathered: status.gathers.filter(|_| status.may_release),
            readers: store.readers.all().count(),
            live_readers: store.readers.all().filter(|reader| !reader.has_ended).count(),
            capacity: store.admission.capacity(),
            is_weighted: self.filter().is_some_and(InputFilter::has_weight),
            load: store.admission.load(),
            running_for: busy_since.map(|since| busy_clock().saturating_sub(since)),
            inputs,
            outputs,
            senders: store.admission.senders(most),
            has_receivers_waiting: store.waiting.has_receivers(),
            receiver: store.waiting.receiver(),
            abandoned_by: store.waiting.abandoned_by(),
            keeps: status.kept > 0,
            ticks: self.delivery == Delivery::Ticks && store.life.is_open(),
            has_timer: status.has_timer,
            needs_reader: store.life.needs_reader(),
            awaited_budget: status.awaited_budget.map(|share| share.totals()),
        }
    }
}
