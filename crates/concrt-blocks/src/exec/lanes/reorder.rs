//! Results that wait for those of earlier messages.

use std::ops::Range;

use smallvec::SmallVec;

use super::messages::Ticket;
use super::number_map::{NumberMap, remove_range, trim_map};
use super::run::Span;
use crate::core::{Queue, Store};

pub(super) struct Reorder<O> {
    /// The earliest message that is not finished.
    head: u64,
    /// By the number of their first message.
    early: NumberMap<Early<O>>,
    /// How many results those have.
    waiting: usize,
}

struct Early<O> {
    span: Span,
    /// With their weights.
    results: SmallVec<[(O, usize); 1]>,
}

impl<O: Send + 'static> Reorder<O> {
    pub(super) fn new() -> Self {
        Self { head: 0, early: NumberMap::default(), waiting: 0 }
    }

    pub(super) fn is_earliest(&self, ticket: Ticket) -> bool {
        ticket.number == self.head
    }

    /// How many results take up room that this message's could use. None do for the earliest.
    pub(super) fn in_the_way_of(&self, ticket: Ticket) -> usize {
        if self.is_earliest(ticket) { 0 } else { self.waiting }
    }

    /// Takes a span and its results, the first of `results`, and moves all whose turn it is to the
    /// store, as far as message number `end`.
    pub(super) fn add(
        &mut self,
        span: Span,
        results: &mut Queue<O>,
        end: u64,
        store: &mut Store<O>,
    ) {
        if span.numbers.start != self.head || self.head >= end {
            let mut so_far = self
                .early
                .remove(&span.numbers.start)
                .map(|early| early.results)
                .unwrap_or_default();
            so_far.extend(results.pop_first(span.results));
            self.waiting += span.results;
            self.early.insert(span.numbers.start, Early { span, results: so_far });
            return;
        }
        if span.results == results.len() {
            store.produce_charged(|output| output.append(results));
            self.pass(span, [], store);
        } else {
            let results = results.pop_first(span.results);
            self.pass(span, results, store);
        }
        while self.head < end
            && let Some(Early { span, results }) = self.early.remove(&self.head)
        {
            self.waiting -= results.len();
            self.pass(span, results, store);
        }
        trim_map(&mut self.early);
    }

    fn pass(
        &mut self,
        span: Span,
        results: impl IntoIterator<Item = (O, usize)>,
        store: &mut Store<O>,
    ) {
        store.produce_charged(|output| {
            results.into_iter().for_each(|(result, weight)| output.push(result, weight))
        });
        self.head = span.numbers.end;
        store.count_processed(span.numbers, span.weight);
    }

    /// Drops the results of these messages.
    pub(super) fn discard(&mut self, numbers: Range<u64>, store: &mut Store<O>) {
        for Early { span, results } in remove_range(&mut self.early, numbers) {
            store.count_dropped_input(span.len(), span.weight);
            self.waiting -= results.len();
            store.garbage.add_all(results);
        }
    }
}
