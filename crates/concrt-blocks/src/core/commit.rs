//! What follows from a block's state, worked out under its lock and done after it.

use concrt_scheduler::ErrorKind;
use concrt_scheduler::internal::{Dispatch, Hold, Wakeups, error, of, world};

use super::links::Ending;
use super::signal::{Signals, deliver_all};
use super::waiting::Outlook;
use super::{Delivery, End, Engine, Kind, Locked, Node, Owner, Phase, Progress, State, Store};
use crate::profile::Occupancy;

impl<K: Kind> Engine<K> {
    /// Unlocks, and does what the state calls for.
    #[inline]
    pub(crate) fn commit(&self, state: Locked<'_, K>) {
        self.commit_as(state, Dispatch::Next);
    }

    /// As [`Engine::commit_as`], after nothing more than a message or a turn has come or gone. In most mailboxes and
    /// calls that concerns only their own code, which saves a sixth of an actor's hop and a quarter of a call's.
    #[inline(always)]
    pub(crate) fn commit_lightly(&self, mut state: Locked<'_, K>, dispatch: Dispatch) {
        let State { kind, store } = &mut *state;
        let Some(occupancy) = kind.plain_occupancy(store) else {
            return self.commit_as(state, dispatch);
        };
        let is_alone = store.life.is_open()
            && !store.admission.has_waiters()
            && store.waiting.is_empty()
            && !store.output.was_ever_claimed();
        let Some(ledger) = store.metering.unreported_ledger().filter(|_| is_alone) else {
            return self.commit_as(state, dispatch);
        };
        match K::DELIVERY {
            Delivery::Buffered => ledger.set_sparsely(occupancy),
            _ => ledger.set(occupancy),
        }
        if occupancy == Occupancy::Runnable && !std::mem::replace(&mut store.is_scheduled, true) {
            let dispatch = if kind.is_brief() { Dispatch::Keep } else { dispatch };
            drop(state);
            self.place.turn(self.arc(), dispatch);
        }
    }

    /// As [`Engine::commit`], with a choice of how a turn is queued.
    pub(crate) fn commit_as(&self, state: Locked<'_, K>, dispatch: Dispatch) {
        if state.store.has_nothing_to_end() {
            self.schedule_and_wake(state, dispatch);
        } else {
            let mut signals = Signals::new();
            self.commit_into(state, dispatch, &mut signals);
            deliver_all(signals);
        }
    }

    #[inline]
    fn schedule_and_wake(&self, state: Locked<'_, K>, dispatch: Dispatch) {
        let mut wakeups = Wakeups::default();
        if self.schedule(state, dispatch, &mut wakeups) {
            self.report_news();
        }
    }

    /// Unlocks, and queues a turn if one is due. The caller wakes `wakeups`. It tells whether there is
    /// news for the reports, which can be left to a later commit.
    #[inline]
    pub(super) fn schedule(
        &self,
        mut state: Locked<'_, K>,
        dispatch: Dispatch,
        wakeups: &mut Wakeups,
    ) -> bool {
        let Store { admission, life, .. } = &mut state.store;
        if admission.has_waiters() {
            admission.grant(!life.is_open(), wakeups);
        }
        let is_ready = state.store.waiting.awaits_readiness() && state.is_ready();
        let State { kind, store } = &mut *state;
        store.collect_wakeups(is_ready, wakeups);
        let needs_turn = !store.is_scheduled
            && (store.output.is_routing_due()
                || kind.has_work(store)
                || (store.windows.is_sending && !kind.input_can_wait(store)));
        store.is_scheduled |= needs_turn;
        let is_kept = kind.is_brief() && dispatch != Dispatch::Share;
        state.meter();
        let has_news = state.has_news();
        drop(state);
        if needs_turn {
            self.place.turn(self.arc(), if is_kept { Dispatch::Keep } else { dispatch });
        }
        has_news
    }

    /// Leaves the signals for other blocks in `signals`.
    #[cold]
    pub(super) fn commit_into<'a>(
        &'a self,
        mut state: Locked<'a, K>,
        dispatch: Dispatch,
        signals: &mut Signals,
    ) {
        self.visit_windows(&mut state, false);
        loop {
            let hold = self.wind_down(&mut state, signals);
            let garbage = std::mem::take(&mut state.store.garbage);
            state.store.disposing += u32::from(!garbage.is_empty());
            let is_observed = !garbage.is_empty() && state.store.links.is_observed();
            let witness = self.this.upgrade().filter(|_| is_observed).map(|this| this as _);
            self.schedule_and_wake(state, dispatch);
            drop(hold);
            if garbage.is_empty() {
                return;
            }
            // A wait returns only after the block's values are dropped, so this must report back.
            let owner = Owner { failure: None, witness };
            let panic = owner.dropping(|| garbage.dispose()).map_err(|panic| self.blame(panic));
            state = self.lock();
            state.store.disposing -= 1;
            panic.unwrap_or_else(|panic| state.store.fail(Phase::Halted, panic));
        }
    }

    /// Takes the block as far towards its end as it can go. Returns its hold on the scheduler if it
    /// gets there.
    fn wind_down(&self, state: &mut State<K>, signals: &mut Signals) -> Option<Hold> {
        let State { kind, store } = state;
        if store.life.is_open() {
            self.close_if_due(store);
        }
        let phase = store.life.phase();
        if phase > Phase::Open {
            kind.lose_input(store);
            store.links.end_inputs(store.life.ending(), signals);
        }
        if phase >= Phase::Halted {
            kind.halt(store);
            store.garbage.add_all(K::interruption(&self.shared).and_then(|it| it.begin()));
        }
        if world::is_inside() {
            store
                .life
                .cause_to_be_seen(self.name.get())
                .inspect(|cause| world::must_be_seen(cause));
        }
        if phase >= Phase::Aborted {
            let ending = match store.life.ending() {
                // It was stopped, so whoever is still downstream has not got everything.
                Ending::Normal => Ending::Canceled(of(ErrorKind::Canceled, Some(self.name.get()))),
                ending => ending,
            };
            store.links.end_outputs(|_| true, ending, signals);
            store.output.end_routes();
        }
        if phase >= Phase::Aborted || store.is_unread() {
            store.drop_output();
        }
        store.output.drop_unused_routes(&mut store.garbage);
        if phase == Phase::Open || !store.garbage.is_empty() || store.disposing > 0 {
            return None;
        }

        let status = kind.status(store);
        if store.life.is_deferred() {
            return None;
        } else if status.progress == Progress::Retired {
            let ties = store.links.take_ties();
            store.retire(ties);
            store.garbage.add_all(store.links.take_keepsake());
            store.release_all_charges();
            if store.accounts.held() == status.kept as u64 && !status.has_actor() {
                self.spend(store);
            }
        }
        if !store.garbage.is_empty() || (phase >= Phase::Aborted && store.output.is_claimed()) {
            return None;
        }
        store.life.reach(status.progress);
        if store.life.is_exhausted()
            && store.output.has_links()
            && store.output.owes_links_nothing()
        {
            store.links.end_outputs(End::is_routed, store.life.ending(), signals);
            store.output.end_routes();
            store.output.drop_unused_routes(&mut store.garbage);
        }
        let is_finished = status.progress == Progress::Retired
            && store.accounts.held() == status.kept as u64
            && !store.output.has_links();
        is_finished.then(|| store.life.finish())?
    }

    fn close_if_due(&self, store: &mut Store<K::Out>) {
        if store.life.needs_reader() && store.is_unread() {
            store.life.abandon();
        } else if store.is_unfed() {
            store.life.close();
        } else if store.is_clogged() {
            let cause =
                "it is full of messages that no link wants; add a link for them, or a `Receiver`";
            store.fail(Phase::Halted, error(ErrorKind::Unrouted, Some(self.name.get()), cause));
        }
    }
}

impl<T: Send + 'static> Store<T> {
    /// Whether nothing is to be closed, failed or dropped.
    #[inline]
    pub(super) fn has_nothing_to_end(&self) -> bool {
        self.life.is_open()
            && self.garbage.is_empty()
            && !self.is_unfed()
            && self.output.is_tidy()
            && !(self.is_unread() && (self.life.needs_reader() || !self.output.is_empty()))
    }

    #[inline]
    fn collect_wakeups(&mut self, is_ready: bool, wakeups: &mut Wakeups) {
        let has_arrival = self.output.take_announcement();
        if !self.waiting.is_empty() {
            let outlook = Outlook {
                takeable: self.output.takeable(),
                has_arrival,
                has_ended: self.has_ended(),
                is_ready,
                is_closed: !self.life.is_open(),
                has_failed: self.life.cause().is_some(),
                is_aborted: self.life.phase() >= Phase::Aborted,
                is_done: self.life.is_done(),
            };
            self.waiting.wake(outlook, wakeups);
            self.settle_charges(wakeups);
        }
    }

    /// Whether messages that no link wants keep out all others, and nothing is there to take them.
    fn is_clogged(&self) -> bool {
        let fills_it = |unwanted| {
            unwanted >= self.admission.capacity() as u128
                || (unwanted == self.admission.load() && self.admission.holds_back_a_waiter())
        };
        self.output.unwanted().is_some_and(fills_it)
            && self.output.link_count() == self.links.output_count()
    }
}
