//! The run that a lane is working on. Its lock is taken under the block's, never the other way.

use std::collections::VecDeque;
use std::task::Waker;

use concrt_scheduler::internal::Wakeups;
use concrt_scheduler::internal::sync::{Guard, Lock};

use crate::engine::trash::Trash;

pub(crate) struct Batch<I, O>(Lock<Work<I, O>>);

pub(super) struct Work<I, O> {
    pub(super) inputs: VecDeque<I>,
    pub(super) results: VecDeque<O>,
    /// How many inputs have been processed since the block last looked.
    pub(super) finished: usize,
    /// The block wants nothing more of it.
    abandoned: bool,
    /// That of an async lane.
    waker: Option<Waker>,
}

impl<I, O> Default for Batch<I, O> {
    fn default() -> Self {
        let (inputs, results) = Default::default();
        Self(Lock::new(Work { inputs, results, finished: 0, abandoned: false, waker: None }))
    }
}

impl<I, O> Batch<I, O> {
    pub(super) fn lock(&self) -> Guard<'_, Work<I, O>> {
        self.0.lock()
    }

    pub(crate) fn first(&self) -> Option<I> {
        self.lock().inputs.pop_front()
    }

    /// Hands in one message's result, if it has any, and takes the next message.
    #[inline]
    pub(crate) fn exchange(&self, result: Option<O>) -> Option<I> {
        let mut work = self.lock();
        work.finish(result);
        work.inputs.pop_front()
    }

    /// Whether the block has given the run up. If not, `waker` is woken when it does.
    pub(super) fn is_abandoned(&self, waker: Option<&Waker>) -> bool {
        let mut waker = waker.cloned();
        let mut work = self.lock();
        std::mem::swap(&mut work.waker, &mut waker);
        work.abandoned
    }
}

impl<I, O> Work<I, O> {
    #[inline]
    pub(super) fn finish(&mut self, result: Option<O>) {
        self.finished += 1;
        if let Some(result) = result {
            self.results.push_back(result);
        }
    }
}

impl<I: Send + 'static, O: Send + 'static> Batch<I, O> {
    pub(super) fn abandon(&self, trash: &mut Trash) {
        let mut work = self.lock();
        work.abandoned = true;
        trash.add_all(std::mem::take(&mut work.inputs));
        trash.add_all(std::mem::take(&mut work.results));
        if let Some(waker) = work.waker.take() {
            let mut wakeups = Wakeups::default();
            wakeups.push(waker);
            trash.add(wakeups);
        }
    }
}
