//! What can be waited for in a block, and when each condition holds.

use std::sync::Arc;
use std::task::{Poll, Waker};

use concrt_scheduler::Result;
use concrt_scheduler::internal::waits::{Waiter, Wakeups};

use super::WakeState;
use crate::block::kind::{Delivery, Gathers, Progress, Status};
use crate::block::life::Phase;
use crate::block::observer::description::Role;
use crate::block::store::Store;
use crate::block::{Block, BlockState};

/// A state of a block that somebody may wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The block is closed and has processed its input.
    Done,
    /// The block drops everything, because of a cancellation or an end downstream.
    Aborted,
    /// The message with this number, which was admitted with a receipt, is processed or dropped.
    Processed(u64),
    /// The message with this number, which is processed, has no more results to come.
    Finished(u64),
    /// The messages before this number are processed or dropped. Only `Block::barrier` makes it.
    ProcessedBefore(u64),
    /// A join, merge or zip has checked its sources since it was told to.
    Probed,
    /// This many of the block's results have left, or it has no more to give for now.
    Delivered(u64),
    /// The block could start on a message at once.
    Ready,
    /// The block has failed or was canceled.
    Failed,
    /// The input with this id has ended.
    InputEnded(u64),
    /// Nobody can ever read the block, or it has nothing more to give.
    Unread,
    /// The block has finished its work, and would end now if its end were not deferred.
    ReadyToEnd,
    /// The links have been offered the results so far.
    Offered,
    /// No message is in flight in the block.
    Idle,
    /// No message is in flight in the block or in its readers. Unlike for `Idle`, a timer for what
    /// the block has gathered does not count.
    Quiet,
    /// The block will do nothing more until a message comes or a timer rings, and it holds no
    /// message other than in a batch that can be released.
    Flushed,
    /// The block's readers have finished with this many results, or never will.
    Handled(u64),
    /// The block's readers have ended.
    ReadersEnded,
    /// The block has produced more than this many results, or is closed.
    Beyond(u64),
    /// Never holds. The waiter is woken by every commit.
    Change,
    /// Never holds. The waiter is woken when more of the block's running calls may be canceled.
    CallsCanceled,
    /// Never holds. One waiter is woken for each message that can be received, so a waiter that
    /// takes none must leave the queue, which wakes the next.
    Message,
    /// Never holds. All waiters are woken when there may be something new to receive.
    Arrival,
    /// Never holds. The waiter wants a message later, and is woken only when there will be none.
    End,
}

/// A wait for a condition of one block.
#[derive(Debug)]
pub struct Watch {
    pub(crate) block: Arc<Block>,
    pub(crate) condition: Condition,
    waiter: Waiter,
}

impl Watch {
    /// Makes a wait, which begins with its first poll.
    pub fn new(block: Arc<Block>, condition: Condition) -> Self {
        Self { block, condition, waiter: Waiter::default() }
    }

    /// Ready if `condition` holds. Otherwise the armed `waiter` is queued under the same lock, and
    /// is woken when the condition may hold.
    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        self.waiter.arm(waker);
        self.block.poll(self.condition, &mut self.waiter)
    }

    /// Registers `waker` for a condition that never holds. Look for messages after this call and
    /// not before, or one that arrives in between is missed.
    pub fn renew(&mut self, waker: &Waker) {
        _ = self.poll(waker);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.block.leave(self.condition, &mut self.waiter);
    }
}

impl Block {
    /// The condition to queue under. A copy, or a result made on demand, may serve any waiting
    /// receiver, so such a block wakes them all.
    fn effective(&self, condition: Condition) -> Condition {
        match condition {
            Condition::Message if !self.delivery.is_queued() => Condition::Arrival,
            condition => condition,
        }
    }

    /// Returns a condition that holds once every message admitted so far is processed.
    pub(crate) fn barrier(&self) -> Condition {
        let Store { accounts, waiting, .. } = &mut self.lock().store;
        waiting.add_barrier(accounts.accepted(), accounts.pending());
        Condition::ProcessedBefore(accounts.accepted())
    }

    /// The outcome of a wait for `condition`, if that holds now.
    pub(crate) fn check(&self, condition: Condition) -> Option<Result<()>> {
        let state = self.lock();
        self.holds(&state, condition).then(|| self.outcome(&state, condition))
    }

    /// Ready if `condition` holds. Otherwise the armed `waiter` is woken when it may.
    pub(crate) fn poll(&self, condition: Condition, waiter: &mut Waiter) -> Poll<Result<()>> {
        self.check_world();
        let condition = self.effective(condition);
        let mut state = self.lock();
        // No message will come, and every commit would wake the waiter again.
        let is_in_vain = condition == Condition::Message && state.store.has_ended();
        if self.holds(&state, condition) || is_in_vain {
            state.store.waiting.leave(condition, waiter);
            let outcome = self.outcome(&state, condition);
            if condition == Condition::Offered {
                self.commit(self.offer_if_due(state));
            }
            return Poll::Ready(outcome);
        }
        state.store.waiting.enqueue(condition, waiter);
        let is_demand =
            matches!(condition, Condition::Message | Condition::Arrival | Condition::End);
        if is_demand && state.kind.demand().is_some() {
            self.commit(state);
        }
        Poll::Pending
    }

    /// Ends a wait, and passes on a wake-up that it has not used.
    #[inline]
    pub(crate) fn leave(&self, condition: Condition, waiter: &mut Waiter) {
        if waiter.has_ticket() {
            self.leave_waiting(self.effective(condition), waiter);
        }
    }

    fn leave_waiting(&self, condition: Condition, waiter: &mut Waiter) {
        let mut state = self.lock();
        state.store.waiting.leave(condition, waiter);
        // The waiter may have used up a wake-up without taking a message, so the next must get one.
        // That holds even if it is not woken now: it may have been, and have waited again.
        if condition == Condition::Message && state.store.waiting.has_queued_receivers() {
            self.commit(state);
        }
    }

    /// The outcome of a wait whose `condition` holds.
    fn outcome(&self, state: &BlockState, condition: Condition) -> Result<()> {
        let store = &state.store;
        match condition {
            Condition::Processed(number) | Condition::Finished(number) => {
                if store.waiting.has_failed(number) { Err(self.end_error(store)) } else { Ok(()) }
            }
            Condition::Handled(count) => self.outcome_of_handling(state, count),
            Condition::ReadersEnded => match store.readers.failure() {
                Some(failure) => Err(failure.clone()),
                None => self.outcome_of_handling(state, u64::MAX),
            },
            _ => store.life.outcome(),
        }
    }

    fn holds(&self, state: &BlockState, condition: Condition) -> bool {
        let BlockState { kind, store } = state;
        let Store { life, output, accounts, waiting, links, .. } = store;
        let status = || kind.status(store);
        let has_unfinished_before =
            |number| status().unfinished.is_some_and(|first| first < number);
        match condition {
            Condition::Done => life.is_done(),
            Condition::Aborted => life.phase() >= Phase::Aborted,
            Condition::Processed(number) => !waiting.is_pending(number),
            Condition::ProcessedBefore(number) => {
                !waiting.has_barrier(number) && !has_unfinished_before(number)
            }
            Condition::Finished(number) => !has_unfinished_before(number + 1),
            Condition::Delivered(count) => {
                let has_nothing = || {
                    let status = status();
                    accounts.held() == 0 && !status.withholds && status.calls == 0
                };
                accounts.gone() >= count || has_nothing()
            }
            Condition::Probed => !status().is_probing,
            Condition::Ready => state.is_ready(),
            Condition::Failed => life.cause().is_some(),
            Condition::InputEnded(id) => !links.has_input(id),
            Condition::Unread => store.is_unread() || life.is_exhausted(),
            Condition::ReadyToEnd => {
                let has_dropped_all = store.garbage.is_empty() && !store.is_disposing();
                !life.is_open() && status().progress == Progress::TornDown && has_dropped_all
            }
            // An offer that is in progress may have begun before the latest result was there.
            Condition::Offered => !(output.is_claimed() && output.has_links()),
            Condition::Idle => {
                let status = status();
                (state.has_passed_all_on(&status) && !status.has_timer) || life.cause().is_some()
            }
            Condition::Quiet => state.is_quiet(&status()) || life.cause().is_some(),
            Condition::Flushed => state.is_flushed(status()) || life.cause().is_some(),
            Condition::Handled(count) => state.has_handled(count),
            Condition::ReadersEnded => store.readers.all().all(|reader| reader.has_ended),
            Condition::Beyond(count) => accounts.produced() > count || !life.is_open(),
            Condition::Change
            | Condition::CallsCanceled
            | Condition::Message
            | Condition::Arrival
            | Condition::End => false,
        }
    }
}

impl BlockState {
    /// Whether the block has a call to make or to finish. A timer for what it has gathered does not
    /// count.
    pub(crate) fn is_working(&self, status: &Status) -> bool {
        let is_gathering = status.gathers.is_some_and(|gathers| gathers != Gathers::Unknown);
        status.busy_since.is_some()
            || (status.has_timer && !is_gathering)
            || status.awaited_budget.is_some()
            || self.kind.work_needed(&self.store).turns > 0
    }

    /// Whether the block has no input to process, and no result to give to a link.
    fn has_passed_all_on(&self, status: &Status) -> bool {
        let Store { output, accounts, .. } = &self.store;
        let is_offering = output.is_claimed()
            || output.is_offer_due()
            || (output.has_links() && (!output.is_empty() || status.withholds));
        let has_input = accounts.pending() > status.suspended as u64;
        self.kind.delivery() == Delivery::Ticks
            || !(self.is_working(status) || is_offering || has_input)
    }

    /// Whether [`Condition::Quiet`] holds, failures apart.
    pub(crate) fn is_quiet(&self, status: &Status) -> bool {
        self.has_passed_all_on(status) && self.has_handled(u64::MAX)
    }

    /// Whether [`Condition::Flushed`] holds, failures apart.
    pub(crate) fn is_flushed(&self, status: Status) -> bool {
        let life = &self.store.life;
        // A source is closed from its start, and suspends while it waits for its next item.
        let is_waiting = match status.suspended {
            0 => life.is_open() || life.is_exhausted(),
            _ => self.kind.describe().role == Role::Source,
        };
        let may_release = status.gathers == Some(Gathers::Batches) && status.may_release;
        let holds_messages = (status.withheld > 0 && !may_release)
            || status.unfinished.is_some()
            || (status.has_results(&self.store) && self.store.links.has_output_link());
        is_waiting && !holds_messages && self.is_quiet(&Status { has_timer: false, ..status })
    }

    /// Whether [`Condition::Ready`] holds.
    fn is_ready(&self) -> bool {
        let Self { kind, store } = self;
        store.life.is_open() && store.admission.is_free_for(1) && kind.status(store).could_start
    }

    /// Collects the wakers of those whose condition may hold now.
    #[inline]
    pub(crate) fn wake_waiters(&mut self, has_arrival: bool, wakeups: &mut Wakeups) {
        let is_ready = self.store.waiting.awaits_readiness() && self.is_ready();
        let store = &mut self.store;
        let state = WakeState {
            takeable: store.output.takeable(),
            has_arrival,
            has_ended: store.has_ended(),
            is_ready,
            is_closed: !store.life.is_open(),
            has_failed: store.life.cause().is_some(),
            is_aborted: store.life.phase() >= Phase::Aborted,
            is_done: store.life.is_done(),
        };
        store.waiting.wake(state, wakeups);
    }
}
