//! The commit, which ends an operation on a block and does whatever the new state calls for.
//!
//! No transition wakes a waiter, queues a turn or ends a link by itself. A transition only changes
//! the state. The commit derives all of those actions from the state alone while it holds the lock,
//! and carries them out after it has unlocked.
//!
//! # Why no wake-up is lost
//!
//! A waiter checks its condition and joins a queue in one critical section of the block's lock.
//! Whoever makes a change that could end a wait or need a turn then commits. So either the waiter
//! sees the change, or that commit sees the waiter. A commit asks whether a condition holds and not
//! what has changed, so the order of two racing transitions does not matter. (Only the waits for an
//! event, such as `Condition::Arrival`, are woken by a flag that the change has set.)
//!
//! The commit almost always comes before the lock is given up. The exception is a turn that goes
//! straight from its step to an offer: it unlocks for the offer, and commits both when the offer
//! ends. The step's wake-ups are then late by the time that the links take, and are not lost.
//!
//! A change that can neither end a wait nor need a turn, such as taking the claim, needs no commit.
//! Queueing a waiter usually needs none either, with two exceptions: a waiting sender may make the
//! block grow or fail as clogged, and a waiting receiver is a demand on a kind that gives only on
//! demand.
//!
//! Two kinds of wake-up go to one waiter and not to all: room for a sender, and a message for a
//! receiver. A waiter that leaves without using such a wake-up commits too, and that commit wakes
//! the next waiter.
//!
//! Turns follow the same rule. [`Store::turns`](super::Store::turns) counts the turns that are sure
//! to look for work, and each commit queues as many as are missing. The one way to change a block
//! without its lock is a bypass, and `bypass.rs` argues why that loses nothing.

use concrt_scheduler::internal::jobs::Dispatch;
use concrt_scheduler::internal::waits::Wakeups;

use super::endings::signal::Signals;
use super::lock::Locked;
use super::{Block, BlockState};

/// The options of a commit, and the work that the commit leaves to its caller.
pub(super) struct Effects {
    /// The waiters to wake. They are woken when this field is dropped.
    pub(super) wakeups: Wakeups,
    /// Signals for the blocks at the other ends of links that have ended.
    pub(super) signals: Signals,
    /// How the first turn that is needed is queued.
    pub(super) dispatch: Dispatch,
}

impl Effects {
    #[inline]
    pub(super) fn new(dispatch: Dispatch) -> Self {
        Self { wakeups: Wakeups::default(), signals: Signals::new(), dispatch }
    }
}

impl Block {
    /// Unlocks, and does what the state calls for.
    #[inline]
    pub(crate) fn commit(&self, state: Locked<'_>) {
        self.commit_as(state, Dispatch::Next);
    }

    /// Commits, and queues the first turn that is needed as `dispatch` says. A turn whose step is
    /// known to be brief stays on this worker, unless `dispatch` is `Share`.
    pub(crate) fn commit_as(&self, state: Locked<'_>, dispatch: Dispatch) {
        if state.store.has_nothing_to_end() {
            // The waiters are woken when `wakeups` is dropped, which is after `wake_and_schedule`
            // has unlocked.
            let mut wakeups = Wakeups::default();
            let is_restricted = false;
            self.wake_and_schedule(state, dispatch, &mut wakeups, is_restricted);
        } else {
            self.commit_endings(state, dispatch);
        }
    }

    /// Commits without running any user code, for a caller that may be the monitor or may hold a
    /// lock that a destructor needs. Whatever needs user code is left to a turn. The waiters are
    /// woken when the result is dropped.
    #[inline]
    pub(super) fn commit_restricted(&self, state: Locked<'_>, dispatch: Dispatch) -> Wakeups {
        let mut wakeups = Wakeups::default();
        let is_restricted = true;
        self.wake_and_schedule(state, dispatch, &mut wakeups, is_restricted);
        wakeups
    }

    /// The commit of a block that is closed, or has something to end or to drop.
    #[cold]
    fn commit_endings(&self, state: Locked<'_>, dispatch: Dispatch) {
        let mut effects = Effects::new(dispatch);
        self.commit_into(state, &mut effects);
        effects.deliver_signals();
    }

    /// Commits, but leaves the wake-ups and the signals in `effects` for the caller to deliver.
    pub(super) fn commit_into<'a>(&'a self, mut state: Locked<'a>, effects: &mut Effects) {
        loop {
            let is_ending = !state.store.has_nothing_to_end();
            let leftovers = is_ending.then(|| self.wind_down(&mut state, &mut effects.signals));
            let is_restricted = false;
            self.wake_and_schedule(state, effects.dispatch, &mut effects.wakeups, is_restricted);
            match leftovers.and_then(|leftovers| self.dispose(leftovers, effects)) {
                Some(again) => state = again,
                None => return,
            }
        }
    }

    /// Collects the wake-ups that are due in `wakeups`, unlocks, and queues the turns that are
    /// missing. This is the whole commit of an open block with nothing to end or to drop.
    #[inline(always)]
    fn wake_and_schedule(
        &self,
        mut state: Locked<'_>,
        dispatch: Dispatch,
        wakeups: &mut Wakeups,
        is_restricted: bool,
    ) {
        let (turns, dispatch) = state.schedule(dispatch, wakeups);
        let must_report = state.meter(self.observer) && !is_restricted;
        if state.store.bypasses.may_be_worth_opening() {
            self.open_bypasses(&mut state);
        }
        drop(state);

        for turn in 0..turns {
            self.spawner.queue_turn(self.arc(), if turn == 0 { dispatch } else { Dispatch::Share });
        }
        if must_report {
            self.report_metering();
        }
    }
}

impl BlockState {
    /// Collects the wakers of everyone whose wait is over. Returns how many turns to queue, which
    /// are already counted in [`Store::turns`](super::Store::turns), and how to queue the first.
    #[inline(always)]
    fn schedule(&mut self, dispatch: Dispatch, wakeups: &mut Wakeups) -> (usize, Dispatch) {
        let Self { kind, store } = self;
        if store.sizing.is_some() {
            store.resize(kind.pressure(store), wakeups);
        }
        let work_needed = kind.work_needed(store);
        if store.admission.has_waiters() {
            let is_closed = !store.life.is_open();
            store.admission.grant(is_closed, wakeups);
        }
        let has_arrival = store.output.take_announcement();
        if !store.waiting.is_empty() {
            self.wake_waiters(has_arrival, wakeups);
        }

        let store = &mut self.store;
        // The block itself needs a turn to offer results to its links, to drop the garbage of a
        // restricted commit, or to fetch the messages that are likely to arrive in the send bypass.
        let needs_a_turn = store.output.is_offer_due()
            || !store.garbage.is_empty()
            || (store.bypasses.has_stream() && !work_needed.input_can_wait);
        let wanted = (work_needed.turns as usize).max(needs_a_turn.into());
        let turns = wanted.saturating_sub(store.turns as usize).min(MOST_NEW_TURNS);
        store.turns += turns as u32;
        if turns > 0 || !wakeups.is_empty() {
            store.bypasses.end_streaks();
        }
        let stays_here = work_needed.is_brief && dispatch != Dispatch::Share;
        (turns, if stays_here { Dispatch::Brief } else { dispatch })
    }
}

/// One commit queues no more turns than this. Each of them commits before its step and so queues
/// more, which wakes the lanes of a wide stage as a tree and not as a chain.
const MOST_NEW_TURNS: usize = 8;
