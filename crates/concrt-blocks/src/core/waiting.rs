//! Those who wait for something in a block other than room.
//!
//! A receiver that is sure to take a message or leave is a *taker*, and one taker is woken for each
//! message. Everyone else waits in a queue for one condition, which is woken as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use concrt_scheduler::Result;
use concrt_scheduler::internal::backports::extract_if;
use concrt_scheduler::internal::{
    Activity, Awaited, OpenWaits, Waiter, Waiters, Wakeups, with_activity,
};

use super::Node;
use super::charging::Charging;
use super::handled::Actors;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    /// It is closed and has processed its input.
    Done,
    /// It drops everything, because of a cancellation or an end downstream.
    Aborted,
    /// The message with this number, which was admitted with a receipt, is processed or dropped.
    Processed(u64),
    /// That message, which is processed, has no more results to come.
    Finished(u64),
    /// The messages before this number are processed or dropped. It needs a barrier there.
    ProcessedBefore(u64),
    /// It has looked at its sources since it was told to.
    Probed,
    /// This many of its results have left, or it has no more to give for now.
    Delivered(u64),
    /// It could start on a message at once.
    Ready,
    /// It has failed or was canceled.
    Failed,
    /// The input with this id has ended.
    InputEnded(u64),
    /// It would end now, if that were not deferred.
    Through,
    /// The links have been offered the results so far.
    Offered,
    /// No message is in flight in it.
    Idle,
    /// The same, where its actors' calls count, and a timer for what it has gathered does not.
    Quiet,
    /// Its actors are through with this many results, or never will be.
    Handled(u64),
    /// Its actors have ended.
    ActorsEnded,
    /// It has produced more than this many results, or is closed.
    Beyond(u64),
    /// The last five never hold. This waiter is woken when anything changes.
    Change,
    /// This one is woken when more of the block's calls may be doomed.
    Doom,
    /// This one is a taker, and must pass on a wake-up by leaving.
    Message,
    /// This one is a *watcher*: it is woken when there may be something new to receive.
    Arrival,
    /// This one wants a message later, and is woken only when there will be none.
    End,
}

impl Condition {
    /// Whether the waiter is there to receive.
    pub(super) fn is_demand(self) -> bool {
        matches!(self, Self::Message | Self::Arrival | Self::End)
    }
}

/// A wait for a condition of one block.
pub(crate) struct Watch {
    pub(crate) node: Arc<dyn Node>,
    pub(crate) condition: Condition,
    waiter: Waiter,
}

impl Watch {
    pub(crate) fn new(node: Arc<dyn Node>, condition: Condition) -> Self {
        Self { node, condition, waiter: Waiter::default() }
    }

    /// Ready with the block's outcome so far, once the condition holds.
    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        self.waiter.arm(waker);
        self.node.poll(self.condition, &mut self.waiter)
    }

    /// Waits for a condition that never holds. Look for messages after this, not before.
    pub(crate) fn renew(&mut self, waker: &Waker) {
        _ = self.poll(waker);
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.waiter.has_ticket() {
            self.node.leave(self.condition, &mut self.waiter);
        }
    }
}

#[derive(Default)]
pub(super) struct Waiting {
    takers: Waiters,
    /// Made on first use, so that a mailbox stays small.
    others: Option<Box<Others>>,
    /// The agent or block that last received from it, for the stall report.
    reader: Option<Weak<dyn Activity>>,
}

#[derive(Default)]
struct Others {
    done: Waiters,
    aborted: Waiters,
    watchers: Waiters,
    end: Waiters,
    ready: Waiters,
    failed: Waiters,
    doom: Waiters,
    has_doomed_more: bool,
    /// Woken when an input has ended, and by every commit of a closed block.
    endings: Waiters,
    has_lost_input: bool,
    /// Woken by every commit.
    observers: Waiters,
    /// Also woken by news of its actors, which their own hosts must not be.
    progress: Waiters,
    actors: Actors,
    /// By the number of the message, until it is processed.
    receipts: BTreeMap<u64, Waiters>,
    due_receipts: Vec<Waiters>,
    /// The messages that have failed the block, and those with a receipt that it dropped.
    failed_messages: BTreeSet<u64>,
    /// For the number of a message, how many before it are pending, while any are.
    barriers: BTreeMap<u64, u64>,
    /// Those of the block's own calls.
    waits: OpenWaits,
    abandoned_by: Option<Arc<str>>,
    /// Stages that wait for a budget wait for it through this.
    charging: Option<Box<Charging>>,
}

/// How a block stands, as far as its waiters care.
pub(super) struct Outlook {
    pub(super) takeable: usize,
    pub(super) has_arrival: bool,
    pub(super) has_ended: bool,
    pub(super) is_ready: bool,
    pub(super) is_closed: bool,
    pub(super) has_failed: bool,
    pub(super) is_aborted: bool,
    pub(super) is_done: bool,
}

impl Waiting {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.takers.is_empty() && self.others.is_none()
    }

    #[inline]
    pub(super) fn has_takers(&self) -> bool {
        !self.takers.is_empty()
    }

    #[inline]
    pub(super) fn has_receivers(&self) -> bool {
        self.has_takers()
            || self
                .others
                .as_ref()
                .is_some_and(|others| !others.watchers.is_empty() || !others.end.is_empty())
    }

    /// Whether anybody may have to hear that a message was taken from a block which is open.
    #[inline]
    pub(super) fn observes_receives(&self) -> bool {
        self.has_receivers()
            || self.others.as_ref().is_some_and(|others| {
                !others.observers.is_empty()
                    || !others.progress.is_empty()
                    || !others.ready.is_empty()
                    || others.charging.is_some()
            })
    }

    /// Whether somebody waits for [`Condition::Ready`].
    #[inline]
    pub(super) fn awaits_readiness(&self) -> bool {
        self.others.as_ref().is_some_and(|others| !others.ready.is_empty())
    }

    pub(super) fn note_lost_input(&mut self) {
        self.others.iter_mut().for_each(|others| others.has_lost_input = true);
    }

    pub(super) fn note_doom(&mut self) {
        self.others.iter_mut().for_each(|others| others.has_doomed_more = true);
    }

    fn others(&mut self) -> &mut Others {
        self.others.get_or_insert_default()
    }

    #[inline]
    pub(super) fn charging(&mut self) -> Option<&mut Charging> {
        self.others.as_mut()?.charging.as_deref_mut()
    }

    pub(super) fn charging_or_new(&mut self) -> &mut Charging {
        self.others().charging.get_or_insert_default()
    }

    /// `None` for a message that is no longer waited for.
    fn queue(&mut self, condition: Condition) -> Option<&mut Waiters> {
        Some(match condition {
            Condition::Message => &mut self.takers,
            Condition::Done => &mut self.others().done,
            Condition::Aborted => &mut self.others().aborted,
            Condition::Arrival => &mut self.others().watchers,
            Condition::End => &mut self.others().end,
            Condition::Processed(number) => self.others().receipts.get_mut(&number)?,
            Condition::Ready => &mut self.others().ready,
            Condition::Failed => &mut self.others().failed,
            Condition::Doom => &mut self.others().doom,
            Condition::InputEnded(_) | Condition::Through => &mut self.others().endings,
            Condition::ProcessedBefore(_)
            | Condition::Finished(_)
            | Condition::Probed
            | Condition::Delivered(_)
            | Condition::Offered
            | Condition::Idle
            | Condition::Beyond(_) => &mut self.others().observers,
            Condition::Quiet
            | Condition::Handled(_)
            | Condition::ActorsEnded
            | Condition::Change => &mut self.others().progress,
        })
    }

    /// Has an armed waiter woken when `condition` may hold.
    #[inline]
    pub(super) fn enqueue(&mut self, condition: Condition, waiter: &mut Waiter) {
        self.queue(condition).expect("its message is pending").enqueue(waiter, ());
    }

    #[inline]
    pub(super) fn leave(&mut self, condition: Condition, waiter: &mut Waiter) {
        if waiter.has_ticket()
            && let Some(queue) = self.queue(condition)
        {
            queue.leave(waiter);
        }
    }

    pub(super) fn expect_receipt(&mut self, number: u64) {
        self.others().receipts.insert(number, Waiters::default());
    }

    pub(super) fn is_pending(&self, number: u64) -> bool {
        self.others.as_ref().is_some_and(|others| others.receipts.contains_key(&number))
    }

    pub(super) fn note_failed(&mut self, number: u64) {
        if let Some(others) = &mut self.others {
            others.failed_messages.insert(number);
        }
    }

    /// For a message that was admitted with a receipt.
    pub(super) fn has_failed(&self, number: u64) -> bool {
        self.others.as_ref().is_some_and(|others| others.failed_messages.contains(&number))
    }

    pub(super) fn actors(&self) -> Option<&Actors> {
        self.others.as_ref().map(|others| &others.actors)
    }

    /// Gives them to be changed, and has those woken who care.
    pub(super) fn change_actors(&mut self, wakeups: &mut Wakeups) -> &mut Actors {
        let others = self.others();
        others.progress.wake_all(wakeups);
        &mut others.actors
    }

    /// Begins to count down the `pending` messages, which all come before the number `next`.
    pub(super) fn add_barrier(&mut self, next: u64, pending: u64) {
        self.others().barriers.extend((pending > 0).then_some((next, pending)));
    }

    pub(super) fn has_barrier(&self, number: u64) -> bool {
        self.others.as_ref().is_some_and(|others| others.barriers.contains_key(&number))
    }

    /// Notes that these messages are processed.
    #[inline]
    pub(super) fn settle(&mut self, numbers: Range<u64>) {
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

    #[inline]
    pub(super) fn wake(&mut self, outlook: Outlook, wakeups: &mut Wakeups) {
        let Outlook { takeable, has_arrival, has_ended, is_aborted, is_done, .. } = outlook;
        while (self.takers.woken() < takeable || has_ended) && !self.takers.is_empty() {
            self.takers.wake_first(wakeups);
        }
        if let Some(others) = self.others.as_mut().filter(|_| is_done) {
            others.failed_messages.extend(others.receipts.keys());
            self.settle(0..u64::MAX);
        }
        let Some(others) = self.others.as_deref_mut() else { return };
        let has_lost_input = std::mem::take(&mut others.has_lost_input);
        let has_doomed_more = std::mem::take(&mut others.has_doomed_more);
        for (is_due, queue) in [
            (has_arrival || has_ended, &mut others.watchers),
            (has_ended, &mut others.end),
            (outlook.is_ready, &mut others.ready),
            (outlook.has_failed, &mut others.failed),
            (has_doomed_more || is_aborted, &mut others.doom),
            (outlook.is_closed || has_lost_input, &mut others.endings),
            (is_aborted, &mut others.aborted),
            (is_done, &mut others.done),
            (true, &mut others.observers),
            (true, &mut others.progress),
        ] {
            if is_due {
                queue.wake_all(wakeups);
            }
        }
        while let Some(mut receipt) = others.due_receipts.pop() {
            receipt.wake_all(wakeups);
        }
    }

    pub(super) fn reader(&self) -> Option<Weak<dyn Activity>> {
        self.reader.clone()
    }

    pub(super) fn set_reader(&mut self, reader: Weak<dyn Activity>) {
        self.reader = Some(reader);
    }

    pub(super) fn abandoned_by(&self) -> Option<Arc<str>> {
        self.others.as_ref()?.abandoned_by.clone()
    }

    pub(super) fn abandon(&mut self, reader: Arc<str>) {
        self.others().abandoned_by = Some(reader);
    }

    /// Makes the running agent or block the reader.
    #[inline]
    pub(super) fn note_reader(&mut self) {
        with_activity(|activity| {
            let is_it = |known: &Weak<_>| std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(activity));
            if !self.reader.as_ref().is_some_and(is_it) {
                self.set_reader(Arc::downgrade(activity));
            }
        });
    }

    pub(super) fn awaited(&self) -> Option<Awaited> {
        self.others.as_ref()?.waits.latest().cloned()
    }

    /// Records that one of the block's own calls `begins` a wait, or ends it.
    pub(super) fn note_wait(&mut self, begins: bool, awaited: Option<Awaited>) {
        let waits = &mut self.others().waits;
        if begins { waits.begin(awaited) } else { waits.end() }
    }

    pub(super) fn waits(&self) -> usize {
        self.others.as_ref().map_or(0, |others| others.waits.count())
    }
}

#[cfg(all(test, not(concrt_loom)))]
mod tests {
    use super::*;

    const QUIET: Outlook = Outlook {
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
        outlook: Outlook,
        waiters: &[(Condition, Waiter)],
    ) -> Vec<usize> {
        waiting.wake(outlook, &mut Wakeups::default());
        let mut is_woken = |(condition, waiter): &(_, _)| {
            waiting.queue(*condition).is_none_or(|queue| queue.has_woken(waiter))
        };
        (0..waiters.len()).filter(|&index| is_woken(&waiters[index])).collect()
    }

    #[test]
    fn one_taker_is_woken_for_each_message_and_another_if_that_one_leaves() {
        let mut waiting = Waiting::default();
        let mut takers = waiters(&mut waiting, [Condition::Message; 4]);
        assert_eq!(wake(&mut waiting, Outlook { takeable: 2, ..QUIET }, &takers), [0, 1]);
        assert_eq!(wake(&mut waiting, Outlook { takeable: 2, ..QUIET }, &takers), [0, 1]);
        waiting.leave(Condition::Message, &mut takers[0].1);
        assert_eq!(wake(&mut waiting, Outlook { takeable: 2, ..QUIET }, &takers), [1, 2]);
        assert_eq!(wake(&mut waiting, Outlook { has_ended: true, ..QUIET }, &takers), [1, 2, 3]);
    }

    #[test]
    fn the_others_are_woken_only_for_their_own_condition() {
        use Condition::*;
        let mut waiting = Waiting::default();
        [5, 6].into_iter().for_each(|number| waiting.expect_receipt(number));
        let all =
            waiters(&mut waiting, [Idle, Arrival, Processed(5), Aborted, End, Processed(6), Done]);
        assert_eq!(wake(&mut waiting, QUIET, &all), [0]);
        assert_eq!(wake(&mut waiting, Outlook { has_arrival: true, ..QUIET }, &all), [0, 1]);
        waiting.settle(0..6);
        assert_eq!(wake(&mut waiting, Outlook { is_aborted: true, ..QUIET }, &all), [0, 1, 2, 3]);
        assert_eq!(wake(&mut waiting, Outlook { has_ended: true, ..QUIET }, &all).len(), 5);
        assert_eq!(wake(&mut waiting, Outlook { is_done: true, ..QUIET }, &all).len(), 7);
    }
}
