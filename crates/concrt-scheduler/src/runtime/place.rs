//! Where work runs, and what keeps a scheduler alive. The two are apart so that a finished block
//! can let its scheduler end and still know where it belongs.

use std::fmt;
use std::sync::Arc;

use async_task::Runnable;

use super::job::{Job, Work};
use super::queues::Group;
use super::worker::here;
use super::{Core, Dispatch, Turn};
use crate::sync::atomic::Ordering::{AcqRel, Relaxed};
use crate::tokio::TokioContext;
use crate::world::Stamp;

/// A group of a scheduler. It does not count as a handle.
#[derive(Clone)]
pub struct Place {
    core: Arc<Core>,
    group: Option<Arc<Group>>,
}

impl Place {
    pub(crate) fn current_in(core: Arc<Core>) -> Self {
        Self { group: here::group_in(&core), core }
    }

    /// The running task's group, if that is a named group of `core`.
    pub(crate) fn inherited(core: &Arc<Core>) -> Option<Self> {
        here::group_in(core).map(|group| Self { core: core.clone(), group: Some(group) })
    }

    pub(crate) fn default_of(core: Arc<Core>) -> Self {
        Self { core, group: None }
    }

    pub(crate) fn new_group(core: Arc<Core>, node: Option<usize>) -> Self {
        Self { core, group: Some(Arc::new(Group::new(node))) }
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.core
    }

    /// That of its scheduler, which stands for all that runs there.
    #[inline]
    pub fn stamp(&self) -> &Stamp {
        &self.core.stamp
    }

    /// Keeps the scheduler alive.
    pub fn hold(&self) -> Hold {
        Hold::new(&self.core)
    }

    /// Whether the calling thread is one of the scheduler's workers.
    pub fn is_here(&self) -> bool {
        here::works_for(&self.core)
    }

    /// The most virtual processors that the scheduler can be granted, under today's CPU quota.
    pub fn most_concurrency(&self) -> usize {
        self.core.policy.most_concurrency(self.core.manager.budget())
    }

    /// How many virtual processors it is granted now.
    pub fn concurrency(&self) -> usize {
        self.core.granted.load(Relaxed)
    }

    /// Whether its policy lets other threads take the place of those that sleep in the kernel.
    pub fn replaces_blocked(&self) -> bool {
        self.core.policy.replace_blocked()
    }

    /// The runtime of what is built here: that of the policy, or else the one that it was `built_in`.
    pub fn tokio_or(&self, built_in: impl FnOnce() -> TokioContext) -> TokioContext {
        self.core.policy.tokio.clone().or(built_in)
    }

    /// Queues a lightweight task.
    pub fn call(&self, task: impl FnOnce() + Send + 'static) {
        let task = Box::new(task);
        here::submit(
            &self.core,
            Job { work: Work::Call(task), group: self.group.clone() },
            Dispatch::Share,
        );
    }

    /// Queues one turn.
    pub fn turn(&self, turn: Arc<dyn Turn>, dispatch: Dispatch) {
        self.submit(turn, Work::Turn, dispatch);
    }

    pub(crate) fn poll(&self, task: Runnable, dispatch: Dispatch) {
        self.submit(task, Work::Poll, dispatch);
    }

    /// The job is put together where it goes, since one that is passed through memory stalls on its own stores.
    #[inline(always)]
    fn submit<W>(&self, work: W, wrap: impl Fn(W) -> Work, dispatch: Dispatch) {
        let mut work = Some(work);
        let mut job = || Some(Job { work: wrap(work.take()?), group: self.group.clone() });
        if dispatch == Dispatch::Next && self.group.is_none() {
            here::fill_run_next(&self.core, &mut job);
        }
        job().into_iter().for_each(|job| here::submit(&self.core, job, dispatch));
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        let group = |place: &Self| place.group.as_ref().map(Arc::as_ptr);
        Arc::ptr_eq(&self.core, &other.core) && group(self) == group(other)
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Place").field(&self.core.policy.name).finish()
    }
}

/// One count of a scheduler's handles.
pub struct Hold(Arc<Core>);

impl Hold {
    fn new(core: &Arc<Core>) -> Self {
        core.handles.fetch_add(1, Relaxed);
        Self(core.clone())
    }
}

impl Clone for Hold {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.0.handles.fetch_sub(1, AcqRel) == 1 {
            self.0.stamp.visit(|| self.0.end_if_finished());
        }
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Hold").field(&self.0.policy.name).finish()
    }
}
