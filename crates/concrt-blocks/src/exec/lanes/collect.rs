//! Taking in what runs have done, and dropping what a failure has doomed.

use concrt_scheduler::Error;
use concrt_scheduler::internal::sync::atomic::Ordering::Relaxed;

use super::Lanes;
use super::backlog::Ticket;
use super::lane::Suspended;
use super::run::{Entry, Run};
use crate::core::{Phase, Store};
use crate::exec::{Style, Until};

/// A burst of futures leaves no more idle lanes than this.
const KEPT_LANES: usize = 1024;

impl<I: Send + 'static, O: Send + 'static> Lanes<I, O> {
    /// Takes everything from `run` but its current call, and tells whether there was anything.
    /// Call [`Lanes::follow_up`] afterwards.
    pub(super) fn collect(&mut self, run: &Run<I, O>, store: &mut Store<O>) -> bool {
        let work = &mut *run.lock();
        let found = work.log.len() + work.messages.len() + work.resumed.len() > 0;
        self.idle.append(&mut work.idle);
        self.backlog.put_back(&mut work.messages);
        while let Some(suspended) = work.resumed.pop_back() {
            self.woken.push_front(suspended);
        }
        for (ticket, entry) in work.log.drain(..) {
            match entry {
                Entry::Result(result) if ticket.number >= self.doomed_from => {
                    store.garbage.add(result)
                }
                Entry::Result(result) => self.add_result(ticket, Some(result), false, store),
                entry if ticket.number >= self.doomed_from => {
                    store.accounts.count_errors(usize::from(matches!(entry, Entry::Failed(_))));
                    store.count_dropped_input(1, ticket.tag.weight as u128);
                    store.retire([entry]);
                }
                Entry::Finished(result) => self.add_result(ticket, result, true, store),
                Entry::Failed(fatal) => {
                    store.accounts.count_errors(1);
                    self.add_result(ticket, None, true, store);
                    fatal.into_iter().for_each(|error| self.note_failure(ticket, *error, store));
                }
                Entry::Suspended(lane, until, since) => {
                    match (Suspended { lane, ticket, since }, until) {
                        (stalled, Until::Room) => self.stalled.push(stalled),
                        (pending, Until::Woken) if pending.park() => {
                            _ = self.parked.insert(ticket.number, pending)
                        }
                        (woken, Until::Woken) => self.woken.push_back(woken),
                    }
                }
            }
        }
        found
    }

    #[inline]
    fn add_result(
        &mut self,
        ticket: Ticket,
        result: Option<O>,
        is_finished: bool,
        store: &mut Store<O>,
    ) {
        if let Some(reorder) = &mut self.reorder {
            return reorder.add(ticket, result, is_finished);
        }
        if let Some(result) = result {
            store.produce(|output| output.push(result, ticket.tag.weight));
        }
        if is_finished {
            store.count_processed(ticket.number..ticket.number + 1, ticket.tag.weight as u128);
            self.backlog.finish(ticket);
        }
    }

    /// In input order the messages before it are still finished, and one of them may fail in turn.
    #[cold]
    fn note_failure(&mut self, ticket: Ticket, error: Error, store: &mut Store<O>) {
        let spared = if self.reorder.is_some() { ticket.number + 1 } else { 0 };
        match self.failed_before {
            Some(earlier) if earlier <= spared => return store.garbage.add(error),
            Some(_) => store.correct_cause(error),
            None => store.fail(Phase::Halted, error),
        }
        self.failed_before = Some(spared);
    }

    /// Does what follows from [`Lanes::collect`].
    pub(super) fn follow_up(&mut self, store: &mut Store<O>) {
        if let Some(from) = self.failed_before {
            self.doom(from, store);
        }
        if let Some(reorder) = &mut self.reorder {
            reorder.release(store);
        }
        if self.style == Style::Async
            && self.idle.len() > 2 * KEPT_LANES
            && self.backlog.ready() == 0
        {
            self.unmade += self.idle.len() - KEPT_LANES;
            store.garbage.add_all(self.idle.split_off(KEPT_LANES));
        }
    }

    /// Leaves each run only its current call, and tells whether any had more.
    pub(super) fn cut_runs(&mut self, store: &mut Store<O>) -> bool {
        let (running, mut found) = (std::mem::take(&mut self.running), false);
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
        self.doomed_from = from;
        for (run, _) in self.running.values() {
            let mut work = run.lock();
            work.is_doomed = work.current >= from;
        }
        let is_doomed = |suspended: &Suspended<I, O>| suspended.ticket.number >= from;
        let (mut lanes, spared): (Vec<_>, Vec<_>) = self.woken.drain(..).partition(is_doomed);
        self.woken = spared.into();
        lanes.extend(
            self.parked.extract_if(|_, parked| is_doomed(parked)).map(|(_, parked)| parked),
        );
        lanes.extend(self.stalled.extract_if(.., |stalled| is_doomed(stalled)));
        let messages = self.backlog.split_off(from);
        let tickets =
            messages.iter().map(|&(ticket, _)| ticket).chain(lanes.iter().map(|lane| lane.ticket));
        tickets.for_each(|ticket| store.count_dropped_input(1, ticket.tag.weight as u128));
        store.garbage.add_all(messages);
        store.retire(lanes);
        if let Some(reorder) = &mut self.reorder {
            reorder.discard(from, store);
        }
    }
}
