//! A block as the scheduler sees it while the block's own code runs.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;

use concrt_scheduler::Event;
use concrt_scheduler::internal::activity::{Activity, Awaited, WaitKind};
use concrt_scheduler::internal::jobs::Dispatch;
use concrt_scheduler::internal::waits::Wakeups;

use super::endings::interruption::Interruption;
use super::life::Phase;
use super::waiting::condition::{Condition, Watch};
use super::{Block, BlockState};

/// Returns the block that `activity` is, or `None` if it is not a block.
pub(crate) fn as_block(activity: &dyn Activity) -> Option<Arc<Block>> {
    activity.boxed_handle()?.downcast().ok().map(|block| *block)
}

impl Block {
    fn note_own_wait(&self, kind: WaitKind, begins: bool, awaited: Option<Awaited>) {
        let store = &mut self.lock().store;
        if kind == WaitKind::Event {
            store.waiting.note_event_wait(begins);
            return;
        }
        store.waiting.note_wait(begins, awaited);
        if kind == WaitKind::Send {
            store.metering.count_send(begins);
        }
    }
}

impl Activity for Block {
    fn name(&self) -> &Arc<str> {
        self.name.get()
    }

    fn is_canceling(&self) -> bool {
        self.lock().store.life.phase() >= Phase::Aborted
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.interruption().is_some_and(Interruption::has_begun)
    }

    fn interrupt(&self) -> Option<&Event> {
        self.interruption().map(|interruption| &interruption.event)
    }

    fn watch_canceling(&self, waker: &Waker) -> Option<Box<dyn Send>> {
        let mut watch = Watch::new(self.arc(), Condition::CallsCanceled);
        watch.renew(waker);
        Some(Box::new(watch))
    }

    fn begin_wait(&self, kind: WaitKind, awaited: Option<Awaited>) {
        self.note_own_wait(kind, true, awaited);
    }

    fn end_wait(&self, kind: WaitKind) {
        self.note_own_wait(kind, false, None);
    }

    fn awaited(&self) -> Option<Awaited> {
        self.lock().store.waiting.awaited()
    }

    fn defers_endings(&self) -> bool {
        true
    }

    fn related(&self, most: usize) -> Vec<Arc<dyn Activity>> {
        let targets = self.router().map(|router| router.holding_up(most)).unwrap_or_default();
        targets.into_iter().map(|target| target as _).collect()
    }

    fn boxed_handle(&self) -> Option<Box<dyn Any>> {
        Some(Box::new(self.arc()))
    }

    fn flush(&self, wakeups: &mut Wakeups) -> bool {
        let mut state = self.lock();
        let BlockState { kind, store } = &mut *state;
        let found = store.life.phase() < Phase::Aborted && kind.flush(store);
        if found {
            wakeups.append(&mut self.commit_restricted(state, Dispatch::Share));
        }
        found
    }
}
