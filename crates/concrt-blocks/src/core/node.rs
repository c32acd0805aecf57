//! What any block can be told, asked and waited for.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use concrt_scheduler::internal::{
    Activity, Awaited, Dispatch, Place, WaitKind, Waiter, Wakeups, busy_clock, of,
};
use concrt_scheduler::{Error, ErrorKind, Result};

use super::links::Ending;
use super::port::Handles;
use super::routes::Change;
use super::signal::Signals;
use super::{
    Accounts, Condition, Delivery, Edge, End, Engine, Kind, LinkObserver, Locked, Neighbor, Node,
    Phase, Progress, Signal, State, Store, Watch,
};
use crate::budget::Totals;

/// The first entries of a list.
pub(crate) struct Sample<T> {
    first: Vec<T>,
    pub(crate) omitted: usize,
}

impl<T> Sample<T> {
    pub(super) fn new(first: impl Iterator<Item = T>, total: usize) -> Self {
        let first: Vec<T> = first.collect();
        Self { omitted: total - first.len(), first }
    }
}

impl<T> Default for Sample<T> {
    fn default() -> Self {
        Self { first: Vec::new(), omitted: 0 }
    }
}

impl<T> std::ops::Deref for Sample<T> {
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
    pub(crate) done: bool,
    pub(crate) idle: bool,
    pub(crate) capacity: usize,
    pub(crate) is_weighted: bool,
    pub(crate) load: u128,
    pub(crate) running_for: Option<Duration>,
    pub(crate) inputs: Sample<End>,
    pub(crate) outputs: Sample<End>,
    /// Who waits for room. `None` is a thread or task that we know nothing about.
    pub(crate) senders: Sample<Option<Weak<dyn Activity>>>,
    pub(crate) has_receivers_waiting: bool,
    pub(crate) reader: Option<Weak<dyn Activity>>,
    /// The name of the actor that has ended, and left its messages.
    pub(crate) abandoned_by: Option<Arc<str>>,
    /// Its messages stay after they are read.
    pub(crate) keeps: bool,
    /// It is a timer that has not ended.
    pub(crate) ticks: bool,
    /// Its behavior has asked to be called later.
    pub(crate) has_timer: bool,
    pub(crate) needs_reader: bool,
    /// The budget that it waits for.
    pub(crate) awaited_budget: Option<Totals>,
}

impl<K: Kind> Engine<K> {
    /// Why the block takes no input, or has no more output.
    pub(crate) fn end(&self, store: &Store<K::Out>) -> Error {
        store.life.cause().cloned().unwrap_or_else(|| of(ErrorKind::Closed, Some(self.name.get())))
    }

    /// Locks the block with its accounts up to date.
    pub(super) fn lock_for_reading(&self) -> Locked<'_, K> {
        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        kind.catch_up(store);
        state
    }

    fn note_wait(&self, kind: WaitKind, begins: bool, awaited: Option<Awaited>) {
        let store = &mut self.lock().store;
        store.waiting.set_awaited(awaited);
        if let (WaitKind::Send, Some(ledger)) = (kind, store.metering.ledger()) {
            ledger.count_send(begins);
        }
    }

    /// Where there are copies, or messages are made on demand, any waiting receiver may get one.
    fn effective(condition: Condition) -> Condition {
        match condition {
            Condition::Message if !K::DELIVERY.is_queued() => Condition::Arrival,
            condition => condition,
        }
    }
}

impl<K: Kind> State<K> {
    fn is_idle(&self) -> bool {
        let Self { kind, store: store @ Store { output, accounts, .. } } = self;
        let status = kind.status(store);
        let is_working = status.busy_since.is_some()
            || status.has_timer
            || status.awaited_budget.is_some()
            || kind.has_work(store);
        // What an actor does with a message is no longer the work of its mailbox.
        let is_working = is_working && !status.has_actor;
        let is_routing = output.is_claimed()
            || output.is_routing_due()
            || (output.has_links() && (!output.is_empty() || status.withholds));
        K::DELIVERY == Delivery::Ticks || (!is_working && !is_routing && accounts.pending() == 0)
    }

    fn is_empty(&self) -> bool {
        let Store { accounts, admission, .. } = &self.store;
        let holds_nothing = accounts.held() == 0 && admission.load() == 0;
        (holds_nothing || K::DELIVERY == Delivery::Latest)
            && accounts.pending() == 0
            && !admission.has_waiters()
    }

    pub(super) fn is_ready(&self) -> bool {
        let Self { kind, store } = self;
        store.life.is_open() && store.admission.is_free_for(1) && kind.could_start(store)
    }

    fn holds(&self, condition: Condition) -> bool {
        let Store { life, output, accounts, waiting, links, .. } = &self.store;
        match condition {
            Condition::Done => life.is_done(),
            Condition::Aborted => life.phase() >= Phase::Aborted,
            Condition::Processed(number) => !waiting.is_pending(number),
            Condition::ProcessedBefore(number) => !waiting.has_barrier(number),
            Condition::Delivered(count) => accounts.delivered() >= count || accounts.held() == 0,
            Condition::Resting => self.kind.status(&self.store).busy_since.is_none(),
            Condition::Ready => self.is_ready(),
            Condition::Failed => life.cause().is_some(),
            Condition::InputEnded(id) => !links.has_input(id),
            Condition::Through => {
                !life.is_open()
                    && self.kind.status(&self.store).progress == Progress::Retired
                    && self.store.garbage.is_empty()
                    && !self.store.is_disposing()
            }
            // A claim that is out may have been taken before the latest result was there.
            Condition::Offered => !(output.is_claimed() && output.has_links()),
            Condition::Idle => self.is_idle() || life.cause().is_some(),
            Condition::Beyond(count) => accounts.produced() > count || !life.is_open(),
            Condition::Doom | Condition::Message | Condition::Arrival | Condition::End => false,
        }
    }
}

impl<K: Kind> Node for Engine<K> {
    fn node(&self) -> Arc<dyn Node> {
        self.arc()
    }

    fn place(&self) -> &Place {
        &self.place
    }

    fn delivery(&self) -> Delivery {
        K::DELIVERY
    }

    fn handles(&self) -> &Handles {
        &self.handles
    }

    fn parts(&self) -> Vec<Arc<dyn Node>> {
        K::parts(self)
    }

    fn deliver(&self, signal: Signal, signals: &mut Signals) {
        if let Signal::Close | Signal::Fail(..) = signal {
            self.check_world();
        }
        let mut state = self.lock();
        if matches!(signal, Signal::CloseIfEmpty) && !state.is_empty() {
            return;
        }
        let State { kind, store } = &mut *state;
        match signal {
            Signal::Close | Signal::CloseIfEmpty => store.life.close(),
            Signal::Stop => store.life.stop(),
            Signal::Fail(phase, cause) => store.fail(phase, cause),
            Signal::InputEnded(id, ending) => {
                store.input_ended(id, ending);
                kind.lose_input(store);
            }
            Signal::OutputEnded(id, ending) => store.output_ended(id, ending, K::DELIVERY.copies()),
            Signal::Room(id) => store.output.change_routes(Change::Room(id)),
            Signal::Wake(token) => {
                // Its caller may hold a lock that a destructor needs, so it drops nothing.
                kind.wake(token, store);
                self.schedule(state, Dispatch::Next, &mut Wakeups::default());
                return;
            }
            Signal::Defer(is_deferred) => store.life.set_deferred(is_deferred),
            Signal::InletsChanged => store.has_inlets = self.handles.has_inlets(),
            Signal::LastOutletGone => store.has_outlets = false,
        }
        if store.has_nothing_to_end() {
            self.commit(state);
        } else {
            self.commit_into(state, Dispatch::Next, signals);
        }
    }

    fn add_input(&self, id: u64, end: End) -> Result<()> {
        self.check_world();
        let store = &mut self.lock().store;
        if !store.life.is_open() {
            return Err(self.end(store));
        }
        store.links.inputs().insert(id, end);
        Ok(())
    }

    fn ending_of_input(&self, id: u64) -> Option<Ending> {
        let store = &self.lock().store;
        (!store.links.has_input(id)).then(|| store.life.ending())
    }

    fn add_output(&self, id: u64, end: End) {
        self.check_world();
        let mut state = self.lock();
        state.store.links.outputs().insert(id, end);
        self.commit(state);
    }

    fn observe_links(&self, observer: Weak<dyn LinkObserver>) -> Vec<Arc<Edge>> {
        let links = &mut self.lock().store.links;
        links.observe(observer);
        links
            .sample(usize::MAX)
            .iter()
            .flat_map(|ends| ends.iter())
            .filter_map(End::edge)
            .cloned()
            .collect()
    }

    fn link_observers(&self) -> Vec<Arc<dyn LinkObserver>> {
        self.check_world();
        self.lock().store.links.observers()
    }

    fn add_neighbor(&self, neighbor: Neighbor) {
        let mut state = self.lock();
        state.store.has_agents |= matches!(&neighbor, Neighbor::Party(party) if party.is_agent());
        let forgotten = state.store.links.add_neighbor(neighbor);
        drop((state, forgotten));
    }

    fn neighbors(&self) -> Vec<Neighbor> {
        self.lock().store.links.neighbors()
    }

    fn set_reader(&self, reader: Weak<dyn Activity>) {
        self.check_world();
        self.lock().store.waiting.set_reader(reader);
    }

    fn reader(&self) -> Option<Weak<dyn Activity>> {
        self.lock().store.waiting.reader()
    }

    fn abandon(&self, reader: Arc<str>) {
        self.lock().store.waiting.abandon(reader);
    }

    fn is_open(&self) -> bool {
        self.lock().store.life.is_open()
    }

    fn barrier(&self) -> Condition {
        let Store { accounts, waiting, .. } = &mut self.lock().store;
        waiting.add_barrier(accounts.accepted(), accounts.pending());
        Condition::ProcessedBefore(accounts.accepted())
    }

    fn poll(&self, condition: Condition, waiter: &mut Waiter) -> Poll<Result<()>> {
        self.check_world();
        let (condition, mut state) = (Self::effective(condition), self.lock());
        // Every commit would wake a taker of a block that has ended.
        if state.holds(condition) || (condition == Condition::Message && state.store.has_ended()) {
            state.store.waiting.leave(condition, waiter);
            let outcome = state.store.life.outcome();
            if condition == Condition::Offered {
                self.commit(self.route_if_due(state));
            }
            return Poll::Ready(outcome);
        }
        state.store.waiting.enqueue(condition, waiter);
        if condition.is_demand() && state.kind.awaits_demand() {
            self.commit(state);
        }
        Poll::Pending
    }

    fn leave(&self, condition: Condition, waiter: &mut Waiter) {
        let (condition, mut state) = (Self::effective(condition), self.lock());
        state.store.waiting.leave(condition, waiter);
        // It may have been woken earlier, waited again, and then taken from another source.
        if condition == Condition::Message && state.store.waiting.has_takers() {
            self.commit(state);
        }
    }

    fn inspect(&self, most: usize) -> Inspection {
        self.check_world();
        let state = self.lock_for_reading();
        let State { kind, store } = &*state;
        let (status, [inputs, outputs]) = (kind.status(store), store.links.sample(most));
        Inspection {
            accounts: store.accounts,
            phase: store.life.phase(),
            cause: store.life.cause().cloned(),
            done: store.life.is_done(),
            idle: state.is_idle(),
            capacity: store.admission.capacity(),
            is_weighted: self.screen.as_ref().is_some_and(|screen| screen.weight.is_some()),
            load: store.admission.load(),
            running_for: status.busy_since.map(|since| busy_clock().saturating_sub(since)),
            inputs,
            outputs,
            senders: store.admission.parties(most),
            has_receivers_waiting: store.waiting.has_receivers(),
            reader: store.waiting.reader(),
            abandoned_by: store.waiting.abandoned_by(),
            keeps: status.kept > 0,
            ticks: K::DELIVERY == Delivery::Ticks && store.life.is_open(),
            has_timer: status.has_timer,
            needs_reader: store.life.needs_reader(),
            awaited_budget: status.awaited_budget.map(|share| share.totals()),
        }
    }
}

impl<K: Kind> Activity for Engine<K> {
    fn name(&self) -> &Arc<str> {
        self.name.get()
    }

    fn is_canceling(&self) -> bool {
        self.lock().holds(Condition::Aborted)
    }

    fn watch_canceling(&self, waker: &Waker) -> Option<Box<dyn Send>> {
        let mut watch = Watch::new(self.node(), Condition::Doom);
        watch.renew(waker);
        Some(Box::new(watch))
    }

    fn begin_wait(&self, kind: WaitKind, awaited: Option<Awaited>) {
        self.note_wait(kind, true, awaited);
    }

    fn end_wait(&self, kind: WaitKind) {
        self.note_wait(kind, false, None);
    }

    fn awaited(&self) -> Option<Awaited> {
        self.lock().store.waiting.awaited()
    }

    fn related(&self, most: usize) -> Vec<Arc<dyn Activity>> {
        let State { kind, store } = &*self.lock();
        kind.related(store, most)
    }

    fn reveal(&self) -> Option<Box<dyn Any>> {
        Some(Box::new(self.node()))
    }

    fn into_any(self: Arc<Self>) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(self)
    }

    fn flush(&self, wakeups: &mut Wakeups) -> bool {
        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        let found = store.life.phase() < Phase::Aborted && kind.flush(store);
        if found {
            // The caller may be the monitor, so what is to be dropped waits for the running call.
            self.schedule(state, Dispatch::Share, wakeups);
        }
        found
    }
}
