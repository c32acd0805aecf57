//! A *turn* is a job that does one step of a block's work on a worker.
//!
//! [`Store::turns`](super::Store::turns) counts the turns that are sure to look for work: those
//! that are queued, and those that are running but are not in a step. A turn that is in a step does
//! not count, because user code may take any time. So a commit queues another turn if results are
//! to be passed on meanwhile, or if another lane has work.

use std::sync::Arc;
use std::time::Instant;

use concrt_scheduler::Context;
use concrt_scheduler::internal::jobs::{Dispatch, Turn, share_next_jobs};

use super::Block;
use super::observer::BlockEvent;

impl Turn for Block {
    /// Offers the waiting results to the links, does one step of work, and offers its results.
    fn turn(self: Arc<Self>) {
        // This spins for a few microseconds if another thread is filling the send bypass.
        self.let_chunk_gather();
        let mut state = self.lock();
        let began = state.store.metering.is_traced().then(Context::now);
        self.note_pickup(&mut state);
        state = self.offer_in_turn(state);

        // The turn does not count while it is in user code. See the module's docs.
        state.store.turns -= 1;
        state = (self.kind_fns.work)(&self, state);
        state.store.turns += 1;

        state = self.offer_in_turn(state);
        if state.store.accounts.pending() > 0 && state.kind.keeps_worker(&state.store) {
            // The turn still counts, and is queued again. The turns that it has woken go elsewhere.
            self.commit(state);
            share_next_jobs();
            self.spawner.queue_turn(self.clone(), Dispatch::Next);
        } else {
            // If there is more to do, the commit queues another turn behind other work.
            state.store.turns -= 1;
            self.commit_as(state, Dispatch::Later);
        }
        self.report_turn(began);
    }
}

impl Block {
    /// Puts a turn on the timeline. `began` is `None` unless a timeline is being written.
    #[inline]
    pub(crate) fn report_turn(&self, began: Option<Instant>) {
        if let Some(began) = began {
            self.notify_observer(BlockEvent::Turn(began));
        }
    }
}
