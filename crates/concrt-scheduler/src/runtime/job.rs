//! The things that wait in a scheduler's queues.

use std::sync::Arc;

use async_task::Runnable;

use super::Parker;
use super::queues::Group;

/// Something that schedules itself again and again without allocating, as a block does.
pub trait Turn: Send + Sync {
    /// Does a bounded amount of work.
    fn turn(self: Arc<Self>);
}

/// How a job is queued when the thread that queues it is a worker of the same scheduler.
/// From any other thread it is always shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dispatch {
    /// It was woken by the running task: run it next on this worker, and wake nobody.
    Next,
    /// It is so brief that moving it to another core would cost more than running it: run it soon
    /// on this worker, and wake nobody.
    Keep,
    /// Put it at the back, and wake a worker for it.
    Share,
    /// The running task is about to end and wants to go on after the others: put it at the back.
    /// It stays on this worker, and wakes nobody, while the others are all brief.
    Later,
}

pub(super) struct Job {
    pub(super) work: Work,
    /// `None` is the default group.
    pub(super) group: Option<Arc<Group>>,
}

pub(super) enum Work {
    Call(Box<dyn FnOnce() + Send>),
    Poll(Runnable),
    Turn(Arc<dyn Turn>),
    /// A thread whose wait has ended, and that needs a processor to go on.
    Resume(Arc<Parker>),
}

impl From<Arc<Parker>> for Job {
    fn from(parker: Arc<Parker>) -> Self {
        Self { work: Work::Resume(parker), group: None }
    }
}
