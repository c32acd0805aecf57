//! What any block can be told, asked and waited for.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;

use concrt_scheduler::internal::sync::atomic::Ordering::Acquire;
use concrt_scheduler::internal::{
    Activity, Awaited, Dispatch, Waiter, Waiters, Wakeups, busy_clock, of,
};
use concrt_scheduler::{Error, ErrorKind, Result};

use super::route::Change;
use super::store::Ledger;
use super::wiring::Agenda;
use super::{Core, End, Ending, Handles, Kind, Node, Phase, Signal, State, Store};

#[derive(Clone, Copy)]
pub(crate) enum Condition {
    /// It is closed and has processed its input.
    Done,
    /// No message is in flight in it.
    Quiet,
    /// The message with this number is processed or dropped, and the links have been tried since.
    PassedOn(u64),
    /// It has produced more than this many results, or is closed.
    Beyond(u64),
    /// It drops everything, because of a cancellation or a failure downstream.
    Aborted,
    /// It never holds. The waiter is woken when there may be something to receive, or at the end.
    Arrival,
}

/// A wait for a condition of one block.
pub(crate) struct Watch {
    pub(crate) node: Arc<dyn Node>,
    condition: Condition,
    waiter: Waiter,
}

impl Watch {
    pub(crate) fn new(node: Arc<dyn Node>, condition: Condition) -> Self {
        Self { node, condition, waiter: Waiter::default() }
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<Result<()>> {
        self.waiter.arm(waker);
        self.node.poll(self.condition, &mut self.waiter)
    }

    /// Has `waker` woken by the next arrival. Look for messages after this, not before.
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
    pub(crate) ledger: Ledger,
    pub(crate) phase: Phase,
    pub(crate) cause: Option<Error>,
    pub(crate) done: bool,
    pub(crate) quiet: bool,
    pub(crate) capacity: usize,
    pub(crate) load: u128,
    pub(crate) running_for: Option<Duration>,
    pub(crate) inputs: Sample<End>,
    pub(crate) outputs: Sample<End>,
    /// Who waits for room. `None` is a thread or task that we know nothing about.
    pub(crate) senders: Sample<Option<Weak<dyn Activity>>>,
    pub(crate) has_receivers_waiting: bool,
    pub(crate) reader: Option<Weak<dyn Activity>>,
    /// Its messages stay after they are read.
    pub(crate) keeps: bool,
    /// It is a timer that has not ended.
    pub(crate) ticks: bool,
    /// Its behavior has asked to be called later.
    pub(crate) has_timer: bool,
    pub(crate) needs_reader: bool,
}

impl<K: Kind> Core<K> {
    /// Why the block takes no input, or has no more output.
    pub(crate) fn end(&self, store: &Store<K::Out>) -> Error {
        store.cause().cloned().unwrap_or_else(|| of(ErrorKind::Closed, Some(self.name.get())))
    }
}

impl<K: Kind> State<K> {
    fn is_quiet(&self) -> bool {
        let Self { kind, store } = self;
        let working = kind.busy_since().is_some() || kind.has_work(store) || kind.has_more_coming();
        let routing = store.is_claimed()
            || store.is_routing_due()
            || (store.has_links() && (!store.outbox.is_empty() || kind.withholds()));
        K::TICKS || (!working && !routing && store.ledger.pending() == 0)
    }

    fn waiters(&mut self, condition: Condition) -> &mut Waiters {
        match condition {
            Condition::Done => &mut self.store.finishers,
            Condition::Arrival => &mut self.store.watchers,
            _ => &mut self.store.observers,
        }
    }
}

impl<K: Kind> Node for Core<K> {
    fn node(&self) -> Arc<dyn Node> {
        self.arc()
    }

    fn handles(&self) -> &Handles {
        &self.handles
    }

    fn deliver(&self, signal: Signal, agenda: &mut Agenda) {
        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        match signal {
            Signal::Close => store.close(),
            Signal::Fail(phase, cause) => store.fail(phase, cause),
            Signal::InputEnded(id, ending) => store.input_ended(id, ending),
            Signal::OutputEnded(id, ending) => store.output_ended(id, ending, !K::COPIES),
            Signal::Room(id) => {
                store.change_routes(Change::Room(id));
                return self.commit(state);
            }
            Signal::Poke => kind.poke(store),
            Signal::InletsChanged => store.has_inlets = self.handles.inlets.load(Acquire) > 0,
            Signal::LastOutletGone => store.has_outlets = false,
        }
        self.commit_into(state, Dispatch::Next, agenda);
    }

    fn add_input(&self, id: u64, end: End) -> Result<()> {
        let store = &mut self.lock().store;
        if !store.is_open() {
            return Err(self.end(store));
        }
        store.wiring().inputs.insert(id, end);
        Ok(())
    }

    fn ending_of_input(&self, id: u64) -> Option<Ending> {
        let store = &mut self.lock().store;
        (!store.wiring().inputs.contains(id)).then(|| store.ending())
    }

    fn add_output(&self, id: u64, end: End) {
        let mut state = self.lock();
        state.store.wiring().outputs.insert(id, end);
        self.commit(state);
    }

    fn set_reader(&self, reader: Weak<dyn Activity>) {
        self.lock().store.reader = Some(reader);
    }

    fn poll(&self, condition: Condition, waiter: &mut Waiter) -> Poll<Result<()>> {
        let mut state = self.lock();
        let holds = match condition {
            Condition::Done => state.store.done,
            Condition::Quiet => state.is_quiet() || state.store.cause().is_some(),
            Condition::PassedOn(number) => {
                let settled = state.store.done || state.kind.has_processed(number, &state.store);
                // A claim that is out may have been taken before the result was there.
                let held_up = state.store.is_claimed() && state.store.has_links();
                if settled && !held_up && state.store.is_routing_due() {
                    self.commit(self.route_if_due(state));
                    state = self.lock();
                }
                settled && !held_up
            }
            Condition::Beyond(count) => {
                state.store.ledger.produced > count || !state.store.is_open()
            }
            Condition::Aborted => state.store.phase >= Phase::Aborted,
            Condition::Arrival => false,
        };
        if holds {
            state.waiters(condition).leave(waiter);
            return Poll::Ready(state.store.cause().cloned().map_or(Ok(()), Err));
        }
        state.waiters(condition).enqueue(waiter, ());
        if matches!(condition, Condition::Arrival) && state.kind.seeks_taker() {
            self.commit(state);
        }
        Poll::Pending
    }

    fn leave(&self, condition: Condition, waiter: &mut Waiter) {
        self.lock().waiters(condition).leave(waiter);
    }

    fn is_queue(&self) -> bool {
        K::STORES && !K::COPIES
    }

    fn inspect(&self, most: usize) -> Inspection {
        let state = self.lock();
        let State { kind, store } = &*state;
        let wiring = store.wiring.as_deref();
        Inspection {
            ledger: store.ledger,
            phase: store.phase,
            cause: store.cause().cloned(),
            done: store.done,
            quiet: state.is_quiet(),
            capacity: store.gate.capacity,
            load: store.gate.load(),
            running_for: kind.busy_since().map(|since| busy_clock().saturating_sub(since)),
            inputs: wiring.map(|wiring| wiring.inputs.sample(most)).unwrap_or_default(),
            outputs: wiring.map(|wiring| wiring.outputs.sample(most)).unwrap_or_default(),
            senders: store.gate.parties(most),
            has_receivers_waiting: store.has_receivers_waiting(),
            reader: store.reader.clone(),
            has_timer: kind.has_timer(),
            needs_reader: store.needs_reader,
            keeps: kind.kept() > 0,
            ticks: K::TICKS && store.is_open(),
        }
    }
}

impl<K: Kind> Activity for Core<K> {
    fn name(&self) -> &Arc<str> {
        self.name.get()
    }

    fn is_canceling(&self) -> bool {
        self.lock().store.phase >= Phase::Aborted
    }

    fn set_awaited(&self, awaited: Option<Awaited>) {
        self.lock().store.wiring().awaited = awaited;
    }

    fn awaited(&self) -> Option<Awaited> {
        self.lock().store.wiring.as_ref()?.awaited.clone()
    }

    fn reveal(&self) -> Option<Box<dyn Any>> {
        Some(Box::new(self.node()))
    }

    fn flush(&self, wakeups: &mut Wakeups) -> bool {
        let mut state = self.lock();
        let State { kind, store } = &mut *state;
        let found = store.phase < Phase::Aborted && kind.flush(store);
        if found {
            // The caller may be the monitor, so what is to be dropped waits for the running call.
            self.schedule(state, Dispatch::Share, wakeups);
        }
        found
    }
}
