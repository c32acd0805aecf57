//! Results that wait for those of earlier messages.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::backlog::Ticket;
use crate::core::{Store, trim};

pub(super) struct Reorder<O> {
    /// The earliest message that is not finished, which the first slot is for.
    head: u64,
    slots: VecDeque<Slot<O>>,
    /// The number of results in the slots.
    waiting: usize,
}

struct Slot<O> {
    results: SmallVec<[O; 1]>,
    /// That of the message, and so of each result.
    weight: usize,
    is_finished: bool,
}

impl<O: Send + 'static> Reorder<O> {
    pub(super) fn new() -> Self {
        Self { head: 0, slots: VecDeque::new(), waiting: 0 }
    }

    /// How many results take up room that this message's could use. None do for the earliest.
    pub(super) fn in_the_way_of(&self, ticket: Ticket) -> usize {
        if ticket.number == self.head { 0 } else { self.waiting }
    }

    #[inline]
    pub(super) fn add(&mut self, ticket: Ticket, result: Option<O>, is_finished: bool) {
        let index = (ticket.number - self.head) as usize;
        while self.slots.len() <= index {
            self.slots.push_back(Slot { results: SmallVec::new(), weight: 0, is_finished: false });
        }
        let slot = &mut self.slots[index];
        (slot.weight, slot.is_finished) = (ticket.tag.weight, is_finished);
        if let Some(result) = result {
            slot.results.push(result);
            self.waiting += 1;
        }
    }

    /// Moves the results whose turn it is to the store.
    pub(super) fn release(&mut self, store: &mut Store<O>) {
        let (first, mut weight) = (self.head, 0);
        store.produce(|output| {
            while let Some(slot) = self.slots.front_mut() {
                self.waiting -= slot.results.len();
                slot.results.reverse();
                while let Some(result) = slot.results.pop() {
                    output.push(result, slot.weight);
                }
                if !slot.is_finished {
                    break;
                }
                (self.head, weight) = (self.head + 1, weight + slot.weight as u128);
                self.slots.pop_front();
            }
        });
        store.count_processed(first..self.head, weight);
        trim(&mut self.slots);
    }

    /// Drops the results of the messages from number `from` on.
    pub(super) fn discard(&mut self, from: u64, store: &mut Store<O>) {
        let kept = from.saturating_sub(self.head).min(self.slots.len() as u64);
        for slot in self.slots.drain(kept as usize..) {
            if slot.is_finished {
                store.count_dropped_input(1, slot.weight as u128);
            }
            self.waiting -= slot.results.len();
            store.garbage.add_all(slot.results);
        }
    }
}
