//! What any block can be told, asked and waited for.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use concrt_scheduler::internal::{
    Activity, Awaited, Dispatch, Place, WaitKind, Waiter, Wakeups, error, of,
};
use concrt_scheduler::{Error, ErrorKind, Event, Result};

use super::links::{Ending, Passage};
use super::port::Handles;
use super::routes::Change;
use super::signal::Signals;
use super::{
    ActorNews, Condition, Delivery, Edge, End, Engine, Gathers, Inspection, Kind, LinkObserver,
    Locked, Neighbor, Node, Phase, Progress, Signal, State, Status, Store, Watch, Witness,
};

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
        store.waiting.note_wait(begins, awaited);
        if let (WaitKind::Send, Some(ledger)) = (kind, store.metering.ledger()) {
            ledger.count_send(begins);
        }
    }

    /// What a wait gives once its `condition` holds.
    fn outcome(&self, state: &State<K>, condition: Condition) -> Result<()> {
        match condition {
            Condition::Processed(number) | Condition::Finished(number) => {
                let has_failed = state.store.waiting.has_failed(number);
                if has_failed { Err(self.end(&state.store)) } else { Ok(()) }
            }
            Condition::Handled(count) => self.outcome_of_handling(state, count),
            Condition::ActorsEnded => match state.actor_failure() {
                Some(failure) => Err(failure.clone()),
                None => self.outcome_of_handling(state, u64::MAX),
            },
            _ => state.store.life.outcome(),
        }
    }

    /// Closes it at a user's request.
    fn close_by_user(&self, store: &mut Store<K::Out>) {
        if store.links.passage().is_none() {
            return store.life.close();
        }
        let cause = "it was closed while a run was passing through it";
        store.fail(Phase::Draining, error(ErrorKind::InvalidState, Some(self.name.get()), cause));
    }

    /// For a behavior that closes its own block. That ends a run early, unless jobs would be lost.
    pub(crate) fn close_itself(&self, store: &mut Store<K::Out>) {
        if store.links.passage() != Some(Passage::SharedJobs) {
            return store.life.close();
        }
        let cause = "it closed itself while the stages before it had jobs of a shared queue; end \
                     the run with `take_while` or `until`";
        store.fail(Phase::Draining, error(ErrorKind::InvalidState, Some(self.name.get()), cause));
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
    /// Whether it has a call to make or to finish. A timer for what it has gathered does not count.
    pub(super) fn is_working(&self, status: &Status) -> bool {
        let is_gathering = status.gathers.is_some_and(|gathers| gathers != Gathers::Unknown);
        status.busy_since.is_some()
            || (status.has_timer && !is_gathering)
            || status.awaited_budget.is_some()
            || self.kind.has_work(&self.store)
    }

    /// Whether it has no input to process, and no result to give to a link.
    fn has_passed_all_on(&self, status: &Status) -> bool {
        let Store { output, accounts, .. } = &self.store;
        let is_routing = output.is_claimed()
            || output.is_routing_due()
            || (output.has_links() && (!output.is_empty() || status.withholds));
        // What an actor does with a message is no longer the work of its mailbox.
        let is_working = self.is_working(status) && !status.has_actor();
        K::DELIVERY == Delivery::Ticks || (!is_working && !is_routing && accounts.pending() == 0)
    }

    fn is_idle(&self) -> bool {
        let status = self.kind.status(&self.store);
        self.has_passed_all_on(&status) && !status.has_timer
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.has_passed_all_on(&self.kind.status(&self.store)) && self.has_handled(u64::MAX)
    }

    /// Whether a taker would find no result, though it may keep messages for later.
    fn has_nothing_to_give(&self) -> bool {
        let status = self.kind.status(&self.store);
        self.store.accounts.held() == 0 && !status.withholds && status.calls == 0
    }

    /// Whether a message before the one with this `number` counts as processed, but has results to come.
    fn has_unfinished_before(&self, number: u64) -> bool {
        self.kind.status(&self.store).unfinished.is_some_and(|first| first < number)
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
            Condition::ProcessedBefore(number) => {
                !waiting.has_barrier(number) && !self.has_unfinished_before(number)
            }
            Condition::Finished(number) => !self.has_unfinished_before(number + 1),
            Condition::Delivered(count) => accounts.gone() >= count || self.has_nothing_to_give(),
            Condition::Probed => !self.kind.status(&self.store).is_probing,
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
            Condition::Quiet => self.is_quiet() || life.cause().is_some(),
            Condition::Handled(count) => self.has_handled(count),
            Condition::ActorsEnded => self.actors().all(|actor| actor.has_ended),
            Condition::Beyond(count) => accounts.produced() > count || !life.is_open(),
            Condition::Change
            | Condition::Doom
            | Condition::Message
            | Condition::Arrival
            | Condition::End => false,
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
        if let Signal::Close | Signal::CloseByUser | Signal::Fail(..) = signal {
            self.check_world();
        }
        let mut state = self.lock();
        if matches!(signal, Signal::CloseIfEmpty) && !state.is_empty() {
            return;
        }
        let cursor = matches!(signal, Signal::Pause(_)).then(|| state.first_for_a_new_link());
        let State { kind, store } = &mut *state;
        match signal {
            Signal::CloseByUser => self.close_by_user(store),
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
            Signal::Release => kind.release(),
            Signal::Limit(limit) => kind.limit(limit),
            Signal::Pause(is_paused) => store.output.pause(is_paused, cursor.unwrap_or_default()),
            Signal::ExpectRun(begins) => store.links.expect_run(begins),
            Signal::Exit(keepsake) => {
                store.life.mark_as_exit();
                store.links.keep(keepsake);
            }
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

    fn witness(&self) -> Arc<dyn Witness> {
        self.arc()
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

    fn check(&self, condition: Condition) -> Option<Result<()>> {
        let state = self.lock();
        state.holds(condition).then(|| self.outcome(&state, condition))
    }

    fn hear(&self, news: ActorNews) -> usize {
        let (mut wakeups, mut state) = (Wakeups::default(), self.lock());
        let gone = state.store.accounts.gone();
        let (index, _later_failure) =
            state.store.waiting.change_actors(&mut wakeups).learn(news, gone);
        drop(state);
        index
    }

    fn poll(&self, condition: Condition, waiter: &mut Waiter) -> Poll<Result<()>> {
        self.check_world();
        let (condition, mut state) = (Self::effective(condition), self.lock());
        // Every commit would wake a taker of a block that has ended.
        if state.holds(condition) || (condition == Condition::Message && state.store.has_ended()) {
            state.store.waiting.leave(condition, waiter);
            let outcome = self.outcome(&state, condition);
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
        self.inspection(&state, most)
    }
}

impl<K: Kind> Witness for Engine<K> {
    fn sender_ended(self: Arc<Self>, target: &Arc<dyn Node>) {
        let observers = self.lock().store.links.observers();
        observers.into_iter().for_each(|observer| observer.sender_ended(&self.node(), target));
    }
}

impl<K: Kind> Activity for Engine<K> {
    fn name(&self) -> &Arc<str> {
        self.name.get()
    }

    fn is_canceling(&self) -> bool {
        self.lock().holds(Condition::Aborted)
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        K::interruption(&self.shared).is_some_and(|interruption| interruption.has_begun())
    }

    fn interrupt(&self) -> Option<&Event> {
        K::interruption(&self.shared).map(|interruption| &interruption.event)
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

    fn holds_back_endings(&self) -> bool {
        true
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
