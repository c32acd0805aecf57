//! Taking in what runs have done, and dropping what a failure has doomed.

use concrt_scheduler::Error;
use concrt_scheduler::internal::sync::atomic::Ordering::Relaxed;

use super::Lanes;
use super::lane::Suspended;
use super::messages::Ticket;
use super::number_map::remove_range;
use super::run::{Entry, Run, Span};
use crate::core::{Queue, Store, trim};
use crate::exec::{Style, Until};

/// A burst of futures leaves no more idle lanes than this.
const KEPT_LANES: usize = 1024;

impl<I: Send + 'static, O: Send + 'static> Lanes<I, O> {
    /// Takes everything from `run` but its current call, and tells whether there was anything.
    /// Call [`Lanes::follow_up`] afterwards.
    pub(super) fn collect(&mut self, run: &Run<I, O>, store: &mut Store<O>) -> bool {
        let work = &mut *run.lock();
        let found = work.log.len() + work.messages.len() + work.resumed.len() > 0;
        self.tuning.count_retries(&mut work.retries);
        self.idle.append(&mut work.idle);
        self.backlog.put_back(&mut work.messages, (work.current, work.current_key));
        while let Some(suspended) = work.resumed.pop_back() {
            self.woken.push_front(suspended);
        }
        if self.reorder.is_none() && self.doomed_from > 0 {
            store.produce_charged(|output| output.append(&mut work.results));
        }
        for entry in work.log.drain(..) {
            match entry {
                Entry::Progress(span) => self.advance(span, &mut work.results, store),
                Entry::Failed(ticket, fatal) => {
                    store.accounts.count_errors(1);
                    self.tuning.count_failed();
                    fatal.into_iter().for_each(|error| self.note_failure(ticket, *error, store));
                    self.advance(Span::of(ticket, true), &mut work.results, store);
                }
                Entry::Suspended(doomed, _) if doomed.ticket.number >= self.doomed_from => {
                    store.count_dropped_input(1, doomed.ticket.tag.weight as u128);
                    store.retire([doomed]);
                }
                Entry::Suspended(stalled, Until::Room) => self.stalled.push(stalled),
                Entry::Suspended(pending, Until::Woken) if pending.park() => {
                    self.parked.insert(pending.ticket.number, pending);
                }
                Entry::Suspended(woken, Until::Woken) => self.woken.push_back(woken),
            }
        }
        debug_assert!(work.results.is_empty());
        found
    }

    /// The span's results are the first of `results`, unless they have left already.
    #[inline]
    fn advance(&mut self, span: Span, results: &mut Queue<O>, store: &mut Store<O>) {
        store.release_charges(span.numbers.clone());
        self.tuning.count_finished(span.len());
        if span.numbers.start >= self.doomed_from {
            store.count_dropped_input(span.len(), span.weight);
            store.garbage.add_all(results.pop_first(span.results).collect::<Vec<_>>());
        } else if let Some(reorder) = &mut self.reorder {
            reorder.add(span, results, self.failed_before.unwrap_or(u64::MAX), store);
        } else {
            self.backlog.finish(span.numbers.clone(), span.key);
            store.count_processed(span.numbers, span.weight);
        }
    }

    /// In input order the messages before it are still finished, and one of them may fail in turn.
    #[cold]
    fn note_failure(&mut self, ticket: Ticket, error: Error, store: &mut Store<O>) {
        store.note_failed(ticket.number);
        let spared = if self.reorder.is_some() { ticket.number + 1 } else { 0 };
        match self.failed_before {
            _ if ticket.number >= self.doomed_from => return store.garbage.add(error),
            Some(earlier) if earlier <= spared => return store.garbage.add(error),
            Some(_) => store.correct_cause(error),
            None => store.fail_at_message(error),
        }
        self.failed_before = Some(spared);
    }

    /// Does what follows from [`Lanes::collect`].
    pub(super) fn follow_up(&mut self, store: &mut Store<O>) {
        if let Some(from) = self.failed_before {
            self.doom(from, store);
        }
        trim(&mut self.woken);
        if self.style == Style::Async
            && self.idle.len() > 2 * KEPT_LANES
            && self.backlog.ready() == 0
        {
            self.unmade += self.idle.len() - KEPT_LANES;
            store.garbage.add_all(self.idle.split_off(KEPT_LANES));
            self.idle.shrink_to(2 * KEPT_LANES);
        }
    }

    /// Leaves each run only its current call, and tells whether that sets anything free.
    pub(super) fn cut_runs(&mut self, store: &mut Store<O>) -> bool {
        let was_ahead = self.run_ahead.take_if(|_| !self.begins_in_order).is_some();
        let holds_others_back = was_ahead && self.backlog.ready() > 0;
        let (running, mut found) = (std::mem::take(&mut self.running), holds_others_back);
        for (run, _) in running.range(self.first_unflushed..).map(|(_, running)| running) {
            run.cut.store(true, Relaxed);
            found |= self.collect(run, store);
        }
        (self.running, self.first_unflushed) = (running, self.next_run);
        found
    }

    /// Drops the messages from number `from` on, and tells those of their calls that are running.
    pub(super) fn doom(&mut self, from: u64, store: &mut Store<O>) {
        if from >= self.doomed_from {
            return;
        }
        self.cut_runs(store);
        let from = from.min(self.failed_before.unwrap_or(from));
        let doomed = from..std::mem::replace(&mut self.doomed_from, from);
        for (run, _) in self.running.values() {
            let mut work = run.lock();
            work.is_doomed = work.current >= from;
        }
        store.announce_doom();
        let is_doomed = |suspended: &Suspended<I, O>| suspended.ticket.number >= from;
        let (mut lanes, spared): (Vec<_>, Vec<_>) = self.woken.drain(..).partition(is_doomed);
        self.woken = spared.into();
        lanes.extend(remove_range(&mut self.parked, doomed.clone()));
        lanes.extend(self.stalled.extract_if(.., |stalled| is_doomed(stalled)));
        let messages = self.backlog.split_off(from);
        let tickets =
            messages.iter().map(|&(ticket, _)| ticket).chain(lanes.iter().map(|lane| lane.ticket));
        tickets.for_each(|ticket| store.count_dropped_input(1, ticket.tag.weight as u128));
        store.garbage.add_all(messages);
        store.retire(lanes);
        if let Some(reorder) = &mut self.reorder {
            reorder.discard(doomed, store);
        }
    }
}
