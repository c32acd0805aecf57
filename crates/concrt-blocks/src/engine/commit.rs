//! What follows from a block's state, worked out under its lock and done after it.

use concrt_scheduler::internal::{Dispatch, Hold, Wakeups, error, in_context, trace};
use concrt_scheduler::{Error, ErrorKind};

use super::trash::Trash;
use super::wiring::{Agenda, work_off};
use super::{Core, Kind, Locked, Phase, Progress, State};

impl<K: Kind> Core<K> {
    /// Unlocks, and does what the state calls for.
    #[inline]
    pub(crate) fn commit(&self, state: Locked<'_, K>) {
        self.commit_as(state, Dispatch::Next);
    }

    /// As [`Core::commit`], with a choice of how a turn is queued.
    pub(crate) fn commit_as(&self, state: Locked<'_, K>, dispatch: Dispatch) {
        if state.is_steady() {
            self.schedule(state, dispatch, &mut Wakeups::default());
        } else {
            let mut agenda = Agenda::new();
            self.commit_into(state, dispatch, &mut agenda);
            work_off(agenda);
        }
    }

    /// All of a commit while nothing ends and nothing is dropped. The caller wakes `wakeups`.
    #[inline]
    pub(super) fn schedule(
        &self,
        mut state: Locked<'_, K>,
        dispatch: Dispatch,
        wakeups: &mut Wakeups,
    ) {
        let turn = state.attend(wakeups);
        let dispatch = state.dispatch(dispatch);
        drop(state);
        if turn {
            self.place.turn(self.arc(), dispatch);
        }
    }

    /// Leaves the signals for other blocks on `agenda`.
    #[cold]
    pub(super) fn commit_into<'a>(
        &'a self,
        mut state: Locked<'a, K>,
        dispatch: Dispatch,
        agenda: &mut Agenda,
    ) {
        loop {
            let mut wakeups = Wakeups::default();
            let hold = self.wind_down(&mut state, agenda);
            let turn = state.attend(&mut wakeups);
            let trash = std::mem::take(&mut state.store.trash);
            state.store.disposing += u32::from(!trash.is_empty());
            let dispatch = state.dispatch(dispatch);
            drop(state);
            if turn {
                self.place.turn(self.arc(), dispatch);
            }
            drop((wakeups, hold));
            match self.dispose(trash) {
                Some(relocked) => state = relocked,
                None => return,
            }
        }
    }

    /// A wait returns only after the block's values are dropped, so this must report back.
    fn dispose(&self, trash: Trash) -> Option<Locked<'_, K>> {
        if trash.is_empty() {
            return None;
        }
        let panic = trash.dispose().err().map(|panic| self.blame(panic));
        let mut state = self.lock();
        state.store.disposing -= 1;
        if let Some(panic) = panic {
            state.store.fail(Phase::Halted, panic);
        }
        Some(state)
    }

    /// Names this block as the place where user code went wrong. Call it under no lock.
    #[cold]
    pub(crate) fn blame(&self, error: Error) -> Error {
        let error = in_context(error, self.name.get());
        trace!(warn, "block error", block = self.name.get(), error = error);
        error
    }

    /// Takes the block as far towards its end as it can go. Returns its hold on the scheduler if it
    /// gets there.
    fn wind_down(&self, state: &mut State<K>, agenda: &mut Agenda) -> Option<Hold> {
        let State { kind, store } = state;
        if store.is_open() {
            if store.needs_reader && store.is_unread() {
                store.abandoned = true;
                store.close();
            } else if !store.has_inlets && !store.is_fed() {
                store.close();
            } else if store.is_clogged() {
                let cause = "it is full of messages that no link wants; add a link for them, or a `Receiver`";
                store.fail(Phase::Halted, error(ErrorKind::Unrouted, Some(self.name.get()), cause));
            }
        }
        if !store.is_open() {
            store.end_inputs(agenda);
        }
        if store.phase >= Phase::Halted {
            kind.halt(store);
        }
        if store.phase >= Phase::Aborted {
            store.end_outputs(true, agenda);
            store.exhausted = true;
        }
        if store.phase >= Phase::Aborted || store.is_unread() {
            store.drop_output();
        }
        store.drop_unused_routes();
        if store.is_open() || !store.trash.is_empty() || store.disposing > 0 {
            return None;
        }

        let progress = kind.progress(store);
        store.done |= progress >= Progress::Processed
            && !(store.phase >= Phase::Aborted && store.is_claimed());
        store.exhausted |= progress == Progress::Retired;
        if store.exhausted && store.has_passed_everything_on() {
            store.end_outputs(false, agenda);
            store.drop_unused_routes();
        }
        let finished = progress == Progress::Retired
            && store.ledger.held() == kind.kept() as u64
            && !store.has_links();
        store.hold.take_if(|_| finished)
    }
}

impl<K: Kind> State<K> {
    /// Whether nothing is ending and nothing is to be dropped.
    #[inline]
    fn is_steady(&self) -> bool {
        let store = &self.store;
        store.is_open()
            && store.trash.is_empty()
            && (store.has_inlets || store.is_fed())
            && store.is_plainly_wired()
    }

    #[inline]
    fn dispatch(&self, asked: Dispatch) -> Dispatch {
        if self.kind.is_brief() && asked != Dispatch::Share { Dispatch::Keep } else { asked }
    }

    /// Collects the wake-ups that are due, and tells whether to queue a turn.
    #[inline]
    fn attend(&mut self, wakeups: &mut Wakeups) -> bool {
        let Self { kind, store } = self;
        if store.gate.has_waiters() {
            store.gate.grant(!store.is_open(), wakeups);
        }
        if store.has_receivers_waiting() {
            let ended = store.has_ended();
            let available = if ended { usize::MAX } else { store.takeable() };
            while (store.woken_takers as usize) < available
                && store.takers.wake_first(wakeups).is_some()
            {
                store.woken_takers += 1;
            }
            if store.arrived || ended {
                store.watchers.wake_all(wakeups);
            }
        }
        store.arrived = false;
        store.observers.wake_all(wakeups);
        if store.done {
            store.finishers.wake_all(wakeups);
        }
        let turn = !store.scheduled && (store.is_routing_due() || kind.has_work(store));
        store.scheduled |= turn;
        turn
    }
}

impl<T: Send + 'static> super::Store<T> {
    /// Whether a link or `Sender` can send to it.
    fn is_fed(&self) -> bool {
        self.wiring.as_ref().is_some_and(|wiring| !wiring.inputs.is_empty())
    }

    /// Whether its outputs call for nothing to be dropped, closed or failed.
    #[inline]
    fn is_plainly_wired(&self) -> bool {
        let plain = |wiring: &super::wiring::Wiring<T>| {
            wiring.aside.is_empty()
                && (wiring.links > 0 || (wiring.routes.is_none() && wiring.changes.is_empty()))
        };
        self.wiring.as_deref().is_none_or(plain)
            && !(self.is_unread() && (self.needs_reader || !self.outbox.is_empty()))
    }

    /// Whether messages that no link wants keep out all others, and nothing is there to take them.
    fn is_clogged(&self) -> bool {
        self.wiring.as_ref().is_some_and(|wiring| {
            let aside = wiring.aside.weight();
            let full = aside >= self.gate.capacity as u128
                || (aside == self.gate.load() && self.gate.holds_back_a_waiter());
            !wiring.aside.is_empty()
                && full
                && !wiring.has_new_link
                && wiring.links > 0
                && wiring.links == wiring.outputs.len()
        })
    }

    fn has_passed_everything_on(&self) -> bool {
        let owes_copy = self.wiring.as_ref().is_some_and(|wiring| wiring.owes_copy);
        self.outbox.is_empty() && !self.is_claimed() && !self.offer_due && !owes_copy
    }

    fn drop_unused_routes(&mut self) {
        if let Some(wiring) =
            self.wiring.as_mut().filter(|wiring| wiring.links == 0 && self.claimant.is_none())
            && (wiring.routes.is_some() || !wiring.changes.is_empty())
        {
            self.trash.add((wiring.routes.take(), std::mem::take(&mut wiring.changes)));
        }
    }
}
