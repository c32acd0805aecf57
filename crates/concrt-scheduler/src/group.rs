//! The handle to a schedule group.

use std::fmt;
use std::sync::Arc;

use crate::runtime::{Core, Hold, Place};
use crate::tokio::TokioContext;
use crate::{Scheduler, Task, world};

/// Related tasks, which a worker serves by the scheduler's [`Protocol`](crate::Protocol).
/// It counts as a handle to its scheduler.
///
/// ```
/// let group = concrt_scheduler::CurrentScheduler::create_schedule_group();
/// assert_eq!(group.spawn(|| 1 + 1).join()?, 2);
/// # Ok::<(), concrt_scheduler::Error>(())
/// ```
#[derive(Clone)]
pub struct ScheduleGroup {
    place: Place,
    owner: Owner,
}

#[derive(Clone)]
enum Owner {
    /// The default group is the scheduler's handle itself.
    Itself {
        _hold: Hold,
    },
    Other(Arc<Scheduler>),
}

impl ScheduleGroup {
    pub(crate) fn default_of(core: &Arc<Core>) -> Self {
        let place = Place::default_of(core.clone());
        Self { owner: Owner::Itself { _hold: place.hold() }, place }
    }

    pub(crate) fn named(scheduler: Scheduler, node: Option<usize>) -> Self {
        let place = Place::new_group(scheduler.core().clone(), node);
        Self { place, owner: Owner::Other(Arc::new(scheduler)) }
    }

    /// # Panics
    /// If it belongs to another simulated world than the calling thread.
    #[inline]
    pub(crate) fn place(&self) -> &Place {
        self.place.core().check_world();
        &self.place
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        self.place.core()
    }

    /// Its place, for a call that puts work there.
    #[inline]
    pub(crate) fn enter(&self) -> &Place {
        world::before_spawn();
        self.place()
    }

    /// The scheduler that it belongs to.
    pub fn scheduler(&self) -> &Scheduler {
        match &self.owner {
            Owner::Itself { .. } => Scheduler::of_default_group(self),
            Owner::Other(scheduler) => scheduler,
        }
    }

    /// [`Scheduler::schedule_task`] in this group.
    pub fn schedule_task(&self, task: impl FnOnce() + Send + 'static) {
        self.enter().call(task);
    }

    /// [`Scheduler::spawn`] in this group.
    #[track_caller]
    pub fn spawn<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        Task::spawn(self.enter(), task)
    }

    /// [`Scheduler::spawn_async`] in this group.
    #[track_caller]
    pub fn spawn_async<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        Task::spawn_async(self.enter(), TokioContext::current().around(task))
    }
}

impl AsRef<Self> for ScheduleGroup {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl fmt::Debug for ScheduleGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScheduleGroup").field("scheduler", self.scheduler()).finish_non_exhaustive()
    }
}

impl Place {
    /// Where `group`'s work runs.
    pub fn of(group: &ScheduleGroup) -> Self {
        group.place().clone()
    }
}
