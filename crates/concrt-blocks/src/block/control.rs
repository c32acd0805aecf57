//! What a block can be told, other than messages. Each method locks, changes and commits.

use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use concrt_scheduler::internal::jobs::Dispatch;
use concrt_scheduler::{Error, ErrorKind};

use super::kind::{Delivery, Notice};
use super::life::Phase;
use super::links::edge::RunTraffic;
use super::links::table::Change;
use super::store::Store;
use super::{Block, BlockState};

impl Block {
    fn change(&self, change: impl FnOnce(&mut BlockState)) {
        let mut state = self.lock();
        change(&mut state);
        self.commit(state);
    }

    /// Closes the block, which then refuses input and processes what it has.
    pub fn close(&self) {
        self.check_world();
        self.change(|state| state.store.life.close());
    }

    /// Closes the block for a user. If a run's messages are still passing through the block, it
    /// fails instead, since they would be lost.
    pub(crate) fn close_by_user(&self) {
        self.check_world();
        self.change(|BlockState { store, .. }| {
            if store.links.run_traffic().is_none() {
                return store.life.close();
            }
            let cause = "it was closed while a run was passing through it";
            self.fail_instead_of_closing(store, cause);
        });
    }

    /// Closes the block at the request of its own `Behavior`. That ends a run early, or fails it if
    /// jobs of a shared queue would be lost.
    pub(crate) fn close_itself(&self, store: &mut Store) {
        if store.links.run_traffic() != Some(RunTraffic::SharedJobs) {
            return store.life.close();
        }
        let cause = "it closed itself while the stages before it had jobs of a shared queue; end \
                     the run with `take_while` or `until`";
        self.fail_instead_of_closing(store, cause);
    }

    fn fail_instead_of_closing(&self, store: &mut Store, cause: &'static str) {
        let error = Error::new(ErrorKind::InvalidState, cause).with_origin(self.name().clone());
        store.fail(Phase::Draining, error);
    }

    /// Closes the block, unless it has a message or a sender is waiting.
    pub fn close_if_empty(&self) {
        let mut state = self.lock();
        let Store { accounts, admission, life, .. } = &mut state.store;
        let holds_nothing = accounts.held() == 0 && admission.load() == 0;
        if (holds_nothing || self.delivery() == Delivery::Latest)
            && accounts.pending() == 0
            && !admission.has_waiters()
        {
            life.close();
            self.commit(state);
        }
    }

    /// Has the block drop its input and results and end its inputs, without a failure.
    pub fn stop(&self) {
        self.change(|state| state.store.life.stop());
    }

    /// Moves the block on to `phase` because of `cause`.
    pub fn fail(&self, phase: Phase, cause: Error) {
        self.check_world();
        self.change(|state| state.store.fail(phase, cause));
    }

    /// Cancels the block for a user, who has canceled `whole`. That is this block, or the one that
    /// it is a part of.
    pub(crate) fn cancel(&self, whole: &Self) {
        self.fail(
            Phase::Canceled,
            Error::from(ErrorKind::Canceled).with_origin(whole.name().clone()),
        );
    }

    /// Tells the kind that something which it waits for has happened. The kind chose `token`. No
    /// destructor runs here, since user code may call the waker under any lock.
    pub fn wake(&self, token: u64) {
        let mut state = self.lock();
        let BlockState { kind, store } = &mut *state;
        kind.notify(Notice::Wake(token), store);
        self.commit_restricted(state, Dispatch::Next);
    }

    pub(crate) fn notify(&self, notice: Notice) {
        self.change(|BlockState { kind, store }| kind.notify(notice, store));
    }

    /// Puts off the block's end, which until then can still become a failure, or allows it again.
    /// Readers get the results meanwhile.
    pub(crate) fn defer_end(&self, is_deferred: bool) {
        self.change(|state| state.store.life.set_deferred(is_deferred));
    }

    /// Pauses or resumes the offers to the links, so that links which are made during the pause all
    /// begin at the same message. Pauses nest.
    pub(crate) fn pause_offers(&self, is_paused: bool) {
        self.change(|state| {
            let cursor = state.first_for_a_new_link();
            state.store.output.pause(is_paused, cursor);
        });
    }

    /// Records that the wiring of a run through this block begins or ends. Calls nest.
    pub(crate) fn expect_run(&self, begins: bool) {
        self.change(|state| state.store.links.expect_run(begins));
    }

    /// Makes the block the last stage of a pipeline that nobody waits for. The block drops
    /// `exit_guard` together with its function.
    pub(crate) fn mark_as_exit(&self, exit_guard: Box<dyn Send>) {
        self.change(|BlockState { store, .. }| {
            store.life.mark_as_exit();
            store.links.keep(exit_guard);
        });
    }

    /// Tells the block that the target of the link with this `id` has granted it room. The link's
    /// waker calls this, so like [`Block::wake`] it runs no destructor.
    pub(super) fn note_room(&self, id: u64) {
        let mut state = self.lock();
        state.store.output.change_routes(Change::Room(id));
        self.commit_restricted(state, Dispatch::Next);
    }

    /// Updates the state after the number of inlets may have reached or left 0.
    pub(super) fn recount_inlets(&self) {
        self.change(|state| state.store.has_inlets = self.handles.has_inlets());
    }

    /// Treats the block as having no outlets, so that it drops its results whenever it has no link
    /// or `Receiver`.
    pub(crate) fn forget_outlets(&self) {
        self.change(|BlockState { store, .. }| {
            store.has_outlets = false;
            store.waiting.note_lost_end();
        });
    }

    /// A waker that calls [`Block::wake`] while the block lives.
    pub(crate) fn waker(this: Weak<Self>, token: u64) -> Waker {
        Self::weak_waker(this, move |block| block.wake(token))
    }

    /// A waker that calls `wake` while the block lives.
    pub(crate) fn weak_waker(
        this: Weak<Self>,
        wake: impl Fn(&Self) + Send + Sync + 'static,
    ) -> Waker {
        waker(move || {
            if let Some(block) = this.upgrade() {
                wake(&block);
            }
        })
    }
}

/// A waker that calls `wake`.
pub(crate) fn waker(wake: impl Fn() + Send + Sync + 'static) -> Waker {
    struct OnWake<F>(F);

    impl<F: Fn()> Wake for OnWake<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    Arc::new(OnWake(wake)).into()
}
