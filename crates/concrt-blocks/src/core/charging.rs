//! A block's part in budgets: the charges of its own results, and those of the messages that it has.

use std::collections::VecDeque;
use std::ops::Range;

use concrt_scheduler::internal::Wakeups;

use super::{Phase, Queue, Store};
use crate::budget::{Charges, Share};

#[derive(Default)]
pub(super) struct Charging {
    /// With how many of the block's results it knows to have been delivered.
    own: Option<(Share, u64)>,
    /// Each with the number of its first message, in that order.
    held: VecDeque<(u64, Charges)>,
    /// The next commit wakes them.
    wakeups: Wakeups,
}

impl Charging {
    fn release(&mut self, numbers: Range<u64>) {
        let mut index = self.held.partition_point(|&(first, _)| first < numbers.end);
        while let Some((first, charges)) = index.checked_sub(1).map(|last| &mut self.held[last])
            && *first + charges.len() as u64 > numbers.start
        {
            let [start, end] = [numbers.start, numbers.end].map(|n| n.saturating_sub(*first));
            charges.release(start as usize..end as usize, &mut self.wakeups);
            index -= 1;
            if charges.are_released() {
                self.held.remove(index);
            }
        }
    }
}

impl<T: Send + 'static> Store<T> {
    /// Has its results released when they leave or are dropped.
    pub(crate) fn set_share(&mut self, share: Share) {
        self.waiting.charging_or_new().own = Some((share, 0));
    }

    /// Where to leave those whom a budget wakes.
    pub(crate) fn budget_wakeups(&mut self) -> &mut Wakeups {
        &mut self.waiting.charging_or_new().wakeups
    }

    /// Keeps the charges of messages that are about to be accepted, until the kind is done with those.
    pub(super) fn hold_charges(&mut self, charges: Charges) {
        let held = (!charges.are_released()).then_some((self.accounts.accepted(), charges));
        self.waiting.charging_or_new().held.extend(held);
    }

    /// Notes that it is done with these messages. Each may be named once.
    #[inline]
    pub(crate) fn release_charges(&mut self, numbers: Range<u64>) {
        if let Some(charging) = self.waiting.charging().filter(|_| !numbers.is_empty()) {
            charging.release(numbers);
        }
    }

    pub(super) fn release_all_charges(&mut self) {
        if let Some(Charging { held, wakeups, .. }) = self.waiting.charging() {
            held.drain(..).for_each(|(_, mut charges)| charges.release_all(wakeups));
        }
    }

    /// As [`Store::produce`] for results that, if they are charged, carry that in place of their weights.
    #[inline]
    pub(crate) fn produce_charged(&mut self, fill: impl FnOnce(&mut Queue<T>)) {
        let Some(Charging { own: Some((share, _)), wakeups, .. }) = self.waiting.charging() else {
            self.produce(fill);
            return;
        };
        let mut results = Queue::default();
        fill(&mut results);
        share.list(&results.take_weights(), wakeups);
        self.produce(|output| output.append(&mut results));
    }

    /// Releases results that a link has dropped.
    #[inline]
    pub(super) fn release_dropped(&mut self, count: usize) {
        if let (1.., Some(Charging { own: Some((share, _)), wakeups, .. })) =
            (count, self.waiting.charging())
        {
            share.note_gone(count, wakeups);
        }
    }

    /// Tells its budget what has become of its results, and passes on whom to wake.
    pub(super) fn settle_charges(&mut self, wakeups: &mut Wakeups) {
        let (is_aborted, is_unread) = (self.life.phase() >= Phase::Aborted, self.is_unread());
        let Some(charging) = self.waiting.charging() else { return };
        wakeups.append(&mut charging.wakeups);
        match &mut charging.own {
            Some((share, _)) if is_aborted => share.abandon(wakeups),
            Some((share, _)) if is_unread => share.note_gone(usize::MAX, wakeups),
            Some((share, known)) if *known < self.accounts.delivered() => {
                let count = self.accounts.delivered() - *known;
                *known += count;
                share.note_gone(count as usize, wakeups);
            }
            _ => {}
        }
    }
}
