//! Results that wait for those of earlier messages.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::block::Store;
use crate::chunk::{Chunk, Weight};

/// So many empty chunks are kept for reuse.
const SPARE_CHUNKS: usize = 64;

#[derive(Default)]
pub(super) struct Sequencer {
    /// The number of the earliest message that is not finished.
    head: u64,
    /// By the number of their first message.
    early: BTreeMap<u64, Early>,
    /// How many results those have.
    waiting: usize,
    spare: Vec<Chunk>,
}

/// Consecutive messages that are finished, with their results. The last of those may belong to the
/// message at `end`, which has more to come.
struct Early {
    end: u64,
    weight: Weight,
    results: Chunk,
}

impl Sequencer {
    pub(super) fn is_earliest(&self, number: u64) -> bool {
        number == self.head
    }

    /// How many results take up room that this message's could use. None do for the earliest.
    pub(super) fn in_the_way_of(&self, number: u64) -> usize {
        if self.is_earliest(number) { 0 } else { self.waiting }
    }

    /// Takes all `results` of the messages with these `numbers` and this `weight`. It moves all
    /// whose turn it is to the store, but none from the number `stop` on.
    pub(super) fn add(
        &mut self,
        (numbers, weight): (Range<u64>, Weight),
        results: &mut Chunk,
        stop: u64,
        store: &mut Store,
    ) {
        if numbers.start != self.head || self.head >= stop {
            // They join the messages just before them, unless a failure lies between.
            let before = self.early.range(..=numbers.start).next_back();
            let joins = before.filter(|(_, it)| it.end == numbers.start && numbers.start < stop);
            let first = joins.map_or(numbers.start, |(&first, _)| first);
            let new = || Early { end: 0, weight: 0, results: self.spare.pop().unwrap_or_default() };
            let early = self.early.entry(first).or_insert_with(new);
            (early.end, early.weight) = (numbers.end, early.weight + weight);
            self.waiting += results.len();
            return early.results.append_all(results);
        }
        self.pass(numbers.end, weight, results, store);
        while let Some(entry) = self.early.first_entry().filter(|it| *it.key() == self.head)
            && self.head < stop
        {
            let Early { end, weight, mut results } = entry.remove();
            self.waiting -= results.len();
            self.pass(end, weight, &mut results, store);
            if self.spare.len() < SPARE_CHUNKS {
                self.spare.push(results);
            }
        }
    }

    #[inline]
    fn pass(&mut self, end: u64, weight: Weight, results: &mut Chunk, store: &mut Store) {
        for charge in results.columns.charges() {
            charge.set_outstanding();
        }
        store.produce(|output| output.append_all(results));
        store.count_processed(self.head..end, weight);
        self.head = end;
    }

    /// Drops the results of the messages from number `from` on.
    pub(super) fn drop_from(&mut self, from: u64, store: &mut Store) {
        for (first, Early { end, weight, mut results }) in self.early.split_off(&from) {
            store.count_dropped_input((end - first) as usize, weight);
            self.waiting -= results.len();
            store.garbage.add_chunk(None, &mut results);
        }
    }

    pub(super) fn free_spare_memory(&mut self) {
        self.spare = Vec::new();
    }
}
