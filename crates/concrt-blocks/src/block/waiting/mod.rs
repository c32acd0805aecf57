//! Everyone who waits for something in a block other than room.
//!
//! Receivers have one queue, and one of them is woken for each message. Each other waiter is in the
//! queue of its [`Condition`], which is woken as a whole.

pub(super) mod condition;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

use concrt_scheduler::internal::activity::{Activity, Awaited, OpenWaits, with_activity};
use concrt_scheduler::internal::waits::{Waiter, Waiters, Wakeups};

use self::condition::Condition;
use super::Block;
use crate::backports::extract_if;

#[derive(Default)]
pub(crate) struct Waiting {
    /// The receivers that wait for [`Condition::Message`].
    receivers: Waiters,
    /// Made on first use, so that a block with only receivers stays small.
    others: Option<Box<ConditionQueues>>,
    /// The agent or block that last received from it, for the stall report.
    receiver: Option<Weak<dyn Activity>>,
}

/// The queues for the rarer conditions, and other state that few blocks need.
#[derive(Default)]
struct ConditionQueues {
    done: Waiters,
    aborted: Waiters,
    watchers: Waiters,
    end: Waiters,
    ready: Waiters,
    failed: Waiters,
    calls_canceled: Waiters,
    /// More calls were canceled since the latest commit.
    has_canceled_more: bool,
    /// Woken when an input, an output or the last outlet has ended, and by every commit of a closed
    /// block.
    endings: Waiters,
    /// An input, an output or the last outlet has ended since the latest commit.
    has_lost_an_end: bool,
    /// Woken by every commit.
    observers: Waiters,
    /// The waiters for each message with a receipt, by its number. The entry stays until the
    /// message is processed.
    receipts: BTreeMap<u64, Waiters>,
    /// The queues of messages that are now processed, for the next commit to wake.
    due_receipts: Vec<Waiters>,
    /// The messages that have failed the block, and those with a receipt that it dropped.
    failed_messages: BTreeSet<u64>,
    /// For each [`Condition::ProcessedBefore`] that does not hold yet: its number, and how many
    /// earlier messages are pending.
    barriers: BTreeMap<u64, u64>,
    /// The waits that the block's own calls are in.
    waits: OpenWaits,
    /// How many waits for an `Event` those calls are in, beside the other waits.
    event_waits: usize,
    /// The name of the reader that has ended and left messages in the block.
    abandoned_by: Option<Arc<str>>,
}

/// The parts of a block's state that decide who is woken.
pub(crate) struct WakeState {
    /// How many messages receivers may take now.
    pub(crate) takeable: usize,
    pub(crate) has_arrival: bool,
    pub(crate) has_ended: bool,
    pub(crate) is_ready: bool,
    pub(crate) is_closed: bool,
    pub(crate) has_failed: bool,
    pub(crate) is_aborted: bool,
    pub(crate) is_done: bool,
}

impl Waiting {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.receivers.is_empty() && self.others.is_none()
    }

    /// Whether somebody waits for [`Condition::Message`].
    #[inline]
    pub(crate) fn has_queued_receivers(&self) -> bool {
        !self.receivers.is_empty()
    }

    /// Whether somebody waits to receive in any way: for a message, an arrival or the end.
    #[inline]
    pub(crate) fn has_receivers(&self) -> bool {
        self.has_queued_receivers()
            || self
                .others
                .as_ref()
                .is_some_and(|others| !others.watchers.is_empty() || !others.end.is_empty())
    }

    /// Whether taking a message from the open block could end somebody's wait.
    #[inline]
    pub(crate) fn observes_receives(&self) -> bool {
        self.has_receivers()
            || self
                .others
                .as_ref()
                .is_some_and(|others| !others.observers.is_empty() || !others.ready.is_empty())
    }

    /// Whether somebody waits for [`Condition::Ready`].
    #[inline]
    pub(crate) fn awaits_readiness(&self) -> bool {
        self.others.as_ref().is_some_and(|others| !others.ready.is_empty())
    }

    pub(crate) fn note_lost_end(&mut self) {
        if let Some(others) = &mut self.others {
            others.has_lost_an_end = true;
        }
    }

    pub(crate) fn note_canceled_calls(&mut self) {
        if let Some(others) = &mut self.others {
            others.has_canceled_more = true;
        }
    }

    fn others(&mut self) -> &mut ConditionQueues {
        self.others.get_or_insert_default()
    }

    /// The queue for `condition`, or `None` if it names a message that is already processed.
    fn queue(&mut self, condition: Condition) -> Option<&mut Waiters> {
        Some(match condition {
            Condition::Message => &mut self.receivers,
            Condition::Done => &mut self.others().done,
            Condition::Aborted => &mut self.others().aborted,
            Condition::Arrival => &mut self.others().watchers,
            Condition::End => &mut self.others().end,
            Condition::Processed(number) => self.others().receipts.get_mut(&number)?,
            Condition::Ready => &mut self.others().ready,
            Condition::Failed => &mut self.others().failed,
            Condition::CallsCanceled => &mut self.others().calls_canceled,
            Condition::InputEnded(_) | Condition::Unread | Condition::ReadyToEnd => {
                &mut self.others().endings
            }
            Condition::ProcessedBefore(_)
            | Condition::Finished(_)
            | Condition::Probed
            | Condition::Delivered(_)
            | Condition::Offered
            | Condition::Idle
            | Condition::Beyond(_)
            | Condition::Quiet
            | Condition::Flushed
            | Condition::Handled(_)
            | Condition::ReadersEnded
            | Condition::Change => &mut self.others().observers,
        })
    }

    /// Queues an armed waiter, which is woken when `condition` may hold.
    #[inline]
    pub(crate) fn enqueue(&mut self, condition: Condition, waiter: &mut Waiter) {
        self.queue(condition).expect("its message is pending").enqueue(waiter, ());
    }

    #[inline]
    pub(crate) fn leave(&mut self, condition: Condition, waiter: &mut Waiter) {
        if waiter.has_ticket()
            && let Some(queue) = self.queue(condition)
        {
            queue.leave(waiter);
        }
    }

    pub(crate) fn expect_receipt(&mut self, number: u64) {
        self.others().receipts.insert(number, Waiters::default());
    }

    pub(crate) fn is_pending(&self, number: u64) -> bool {
        self.others.as_ref().is_some_and(|others| others.receipts.contains_key(&number))
    }

    pub(crate) fn note_failed(&mut self, number: u64) {
        if let Some(others) = &mut self.others {
            others.failed_messages.insert(number);
        }
    }

    /// Whether the message with this `number`, which was admitted with a receipt, failed or was
    /// dropped.
    pub(crate) fn has_failed(&self, number: u64) -> bool {
        self.others.as_ref().is_some_and(|others| others.failed_messages.contains(&number))
    }

    /// Begins to count down the `pending` messages, which all come before the number `next`.
    pub(crate) fn add_barrier(&mut self, next: u64, pending: u64) {
        let barriers = &mut self.others().barriers;
        if pending > 0 {
            barriers.insert(next, pending);
        }
    }

    pub(crate) fn has_barrier(&self, number: u64) -> bool {
        self.others.as_ref().is_some_and(|others| others.barriers.contains_key(&number))
    }

    /// Records that these messages are processed.
    #[inline]
    pub(crate) fn settle(&mut self, numbers: Range<u64>) {
        let Some(others) = self.others.as_deref_mut() else { return };
        if !others.barriers.is_empty() {
            others.barriers.retain(|&barrier, pending| {
                let settled = numbers.end.min(barrier).saturating_sub(numbers.start);
                *pending = pending.saturating_sub(settled);
                *pending > 0
            });
        }
        if !others.receipts.is_empty() {
            let settled = extract_if(&mut others.receipts, numbers, |_| true);
            others.due_receipts.extend(settled.filter(|waiters| !waiters.is_empty()));
        }
    }

    /// Collects the wakers of everyone whose condition may hold, given the `state`.
    #[inline]
    pub(crate) fn wake(&mut self, state: WakeState, wakeups: &mut Wakeups) {
        let WakeState { takeable, has_arrival, has_ended, is_aborted, is_done, .. } = state;
        // A receiver that was woken and has not come yet is counted on to take one message.
        while (self.receivers.woken() < takeable || has_ended) && !self.receivers.is_empty() {
            self.receivers.wake_first(wakeups);
        }
        if is_done && let Some(others) = &mut self.others {
            // The messages that are still pending will never be processed.
            others.failed_messages.extend(others.receipts.keys());
            self.settle(0..u64::MAX);
        }
        let Some(others) = self.others.as_deref_mut() else { return };
        let has_lost_an_end = std::mem::take(&mut others.has_lost_an_end);
        let has_canceled_more = std::mem::take(&mut others.has_canceled_more);
        for (is_due, queue) in [
            (has_arrival || has_ended, &mut others.watchers),
            (has_ended, &mut others.end),
            (state.is_ready, &mut others.ready),
            (state.has_failed, &mut others.failed),
            (has_canceled_more || is_aborted, &mut others.calls_canceled),
            (state.is_closed || has_lost_an_end, &mut others.endings),
            (is_aborted, &mut others.aborted),
            (is_done, &mut others.done),
            (true, &mut others.observers),
        ] {
            if is_due {
                queue.wake_all(wakeups);
            }
        }
        while let Some(mut receipt) = others.due_receipts.pop() {
            receipt.wake_all(wakeups);
        }
    }

    pub(crate) fn receiver(&self) -> Option<Weak<dyn Activity>> {
        self.receiver.clone()
    }

    pub(crate) fn set_receiver(&mut self, reader: Weak<dyn Activity>) {
        self.receiver = Some(reader);
    }

    pub(crate) fn abandoned_by(&self) -> Option<Arc<str>> {
        self.others.as_ref()?.abandoned_by.clone()
    }

    pub(crate) fn abandon(&mut self, reader: Arc<str>) {
        self.others().abandoned_by = Some(reader);
    }

    /// Records that the running agent or block receives from this one.
    #[inline]
    pub(crate) fn note_receiver(&mut self) {
        with_activity(|activity| {
            let is_running =
                |known: &Weak<_>| std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(activity));
            if !self.receiver.as_ref().is_some_and(is_running) {
                self.set_receiver(Arc::downgrade(activity));
            }
        });
    }

    pub(crate) fn awaited(&self) -> Option<Awaited> {
        self.others.as_ref()?.waits.latest().cloned()
    }

    /// Records that one of the block's own calls `begins` a wait, or ends it.
    pub(crate) fn note_wait(&mut self, begins: bool, awaited: Option<Awaited>) {
        let waits = &mut self.others().waits;
        if begins { waits.begin(awaited) } else { waits.end() }
    }

    pub(crate) fn note_event_wait(&mut self, begins: bool) {
        let count = &mut self.others().event_waits;
        if begins { *count += 1 } else { *count -= 1 }
    }

    pub(crate) fn event_waits(&self) -> usize {
        self.others.as_ref().map_or(0, |others| others.event_waits)
    }

    /// How many waits the block's own calls are in, other than those for an `Event`.
    pub(crate) fn waits(&self) -> usize {
        self.others.as_ref().map_or(0, |others| others.waits.count())
    }
}

impl Block {
    /// Names the activity that receives from the block, for the stall report.
    pub fn set_receiver(&self, receiver: Weak<dyn Activity>) {
        self.check_world();
        self.lock().store.waiting.set_receiver(receiver);
    }

    /// The activity that has last received from the block, or is about to.
    pub fn receiver(&self) -> Option<Weak<dyn Activity>> {
        self.lock().store.waiting.receiver()
    }

    /// Names the reader that has ended and left its messages in the block.
    pub(crate) fn abandon(&self, reader: Arc<str>) {
        self.lock().store.waiting.abandon(reader);
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use std::task::Waker;

    use super::*;

    const QUIET: WakeState = WakeState {
        takeable: 0,
        has_arrival: false,
        has_ended: false,
        is_ready: false,
        is_closed: false,
        has_failed: false,
        is_aborted: false,
        is_done: false,
    };

    fn waiters<const N: usize>(
        waiting: &mut Waiting,
        conditions: [Condition; N],
    ) -> [(Condition, Waiter); N] {
        conditions.map(|condition| {
            let mut waiter = Waiter::default();
            waiter.arm(Waker::noop());
            waiting.enqueue(condition, &mut waiter);
            (condition, waiter)
        })
    }

    /// The indices of those that have been woken by now.
    fn wake(
        waiting: &mut Waiting,
        state: WakeState,
        waiters: &[(Condition, Waiter)],
    ) -> Vec<usize> {
        waiting.wake(state, &mut Wakeups::default());
        let mut is_woken = |(condition, waiter): &(_, _)| {
            waiting.queue(*condition).is_none_or(|queue| queue.has_woken(waiter))
        };
        (0..waiters.len()).filter(|&index| is_woken(&waiters[index])).collect()
    }

    #[test]
    fn one_receiver_is_woken_for_each_message_and_another_if_that_one_leaves() {
        let mut waiting = Waiting::default();
        let mut receivers = waiters(&mut waiting, [Condition::Message; 4]);
        assert_eq!(wake(&mut waiting, WakeState { takeable: 2, ..QUIET }, &receivers), [0, 1]);
        assert_eq!(wake(&mut waiting, WakeState { takeable: 2, ..QUIET }, &receivers), [0, 1]);
        waiting.leave(Condition::Message, &mut receivers[0].1);
        assert_eq!(wake(&mut waiting, WakeState { takeable: 2, ..QUIET }, &receivers), [1, 2]);
        assert_eq!(
            wake(&mut waiting, WakeState { has_ended: true, ..QUIET }, &receivers),
            [1, 2, 3]
        );
    }

    #[test]
    fn the_others_are_woken_only_for_their_own_condition() {
        use Condition::*;
        let mut waiting = Waiting::default();
        for number in [5, 6] {
            waiting.expect_receipt(number);
        }
        let all =
            waiters(&mut waiting, [Idle, Arrival, Processed(5), Aborted, End, Processed(6), Done]);
        assert_eq!(wake(&mut waiting, QUIET, &all), [0]);
        assert_eq!(wake(&mut waiting, WakeState { has_arrival: true, ..QUIET }, &all), [0, 1]);
        waiting.settle(0..6);
        assert_eq!(wake(&mut waiting, WakeState { is_aborted: true, ..QUIET }, &all), [0, 1, 2, 3]);
        assert_eq!(wake(&mut waiting, WakeState { has_ended: true, ..QUIET }, &all).len(), 5);
        assert_eq!(wake(&mut waiting, WakeState { is_done: true, ..QUIET }, &all).len(), 7);
    }
}
