//! What the calling thread is to its scheduler, and what code inside a task can ask of it.
//!
//! The thread-local is never borrowed while user code runs.

use std::cell::RefCell;
use std::sync::Arc;

use super::threads::Pin;
use crate::activity::Activity;
use crate::error::Result;
use crate::os;
use crate::runtime::job::{Job, Work};
use crate::runtime::pool::Pause;
use crate::runtime::processor::Processor;
use crate::runtime::queues::Group;
use crate::runtime::{Core, Dispatch, Parker, crowding};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{fork, local};

local! {
    static HERE: RefCell<Option<Here>> = RefCell::new(None);
}

struct Here {
    core: Arc<Core>,
    /// `None` while the thread is spare, waits, or is in an oversubscribed call.
    processor: Option<Box<Processor>>,
    /// The running job's group.
    group: Option<Arc<Group>>,
    /// Counts the jobs that it has begun.
    jobs: u64,
    /// Counts the times that its jobs have said that they wait.
    waits: u64,
    thread: u32,
    pin: Pin,
}

#[inline(always)]
fn with<R>(use_it: impl FnOnce(&mut Here) -> Option<R>) -> Option<R> {
    HERE.try_with(|here| here.borrow_mut().as_mut().and_then(use_it)).ok().flatten()
}

#[inline]
pub(super) fn with_processor<R>(use_it: impl FnOnce(&mut Processor) -> Option<R>) -> Option<R> {
    with(|here| use_it(here.processor.as_mut()?))
}

/// The calling thread is a worker while this lives.
pub(super) struct Employed;

pub(super) fn employ(core: Arc<Core>) -> Employed {
    let new = Here {
        core,
        processor: None,
        group: None,
        jobs: 0,
        waits: 0,
        thread: os::thread_id(),
        pin: Pin::default(),
    };
    HERE.with(|here| here.replace(Some(new)));
    Parker::forget_own();
    Employed
}

impl Drop for Employed {
    fn drop(&mut self) {
        Parker::forget_own();
        if let Some(mut here) = HERE.with(RefCell::take) {
            here.pin.record(&here.core, false);
        }
    }
}

pub(in crate::runtime) fn works_for(core: &Arc<Core>) -> bool {
    with(|here| Some(Arc::ptr_eq(&here.core, core))).unwrap_or(false)
}

pub(crate) fn current_core() -> Option<Arc<Core>> {
    with(|here| Some(here.core.clone()))
}

/// Tells the running job from the others of this thread, if it is a worker.
pub(crate) fn job_number() -> Option<u64> {
    with(|here| Some(here.jobs))
}

/// How often this worker has waited in a way that the scheduler sees.
pub fn waits_so_far() -> u64 {
    with(|here| Some(here.waits)).unwrap_or(0)
}

/// Whether this thread is a worker that holds a virtual processor.
pub fn has_processor() -> bool {
    with_processor(|_| Some(())).is_some()
}

/// Counts a wait, and tells whether the thread has a processor.
fn count_wait() -> bool {
    let count = |here: &mut Here| {
        here.waits += 1;
        here.processor.as_ref().map(drop)
    };
    with(count).is_some()
}

/// Whether the running job should let others have the processor, if it can.
#[inline]
pub(crate) fn slice_is_over() -> bool {
    with_processor(|processor| Some(processor.slice_is_over())).unwrap_or(false)
}

#[inline]
pub(in crate::runtime) fn group_in(core: &Arc<Core>) -> Option<Arc<Group>> {
    with(|here| here.group.clone().filter(|_| Arc::ptr_eq(&here.core, core)))
}

pub(super) fn begin(Job { work, group }: Job) -> Work {
    with(|here| {
        (here.group, here.jobs) = (group, here.jobs + 1);
        here.processor.as_ref().map(|processor| processor.seat.advance())
    });
    work
}

impl Here {
    fn settle_in(&mut self) -> Option<()> {
        let processor = self.processor.as_mut()?;
        if processor.epoch != Some(self.core.epoch.load(Relaxed)) {
            self.core.refresh(processor);
        }
        processor.seat.set_thread(Some(self.thread));
        self.pin.follow(&self.core, processor.layout.cpu(processor.index));
        Some(())
    }
}

/// Takes up a processor.
pub(in crate::runtime) fn seat(processor: Box<Processor>) {
    with(|here| {
        here.processor = Some(processor);
        here.settle_in()
    });
}

/// Takes up a processor in the middle of a job, which has thereby shown itself to be a long one.
pub(in crate::runtime) fn reseat(processor: Box<Processor>) {
    processor.seat.advance();
    seat(processor);
    long_running();
    current_core().inspect(|core| core.reclaim_cores());
}

/// Lets go of the processor. The caller looks for jobs again, as its run-next job is now shared.
pub(super) fn unseat(core: &Core) -> Box<Processor> {
    let mut processor = with(|here| here.processor.take()).expect("the thread holds a processor");
    processor.demote_next(core);
    processor.seat.set_thread(None);
    processor
}

/// Begins the next job if there is one at hand and nothing else to see to.
#[inline]
pub(super) fn begin_next(core: &Core, wake: &mut bool) -> Option<Work> {
    with(|here| {
        let processor = here.processor.as_mut().filter(|processor| processor.is_current(core))?;
        let Job { work, group } = processor.pop(core, wake)?;
        processor.seat.advance();
        (here.group, here.jobs) = (group, here.jobs + 1);
        Some(work)
    })
}

/// As [`begin_next`], if that would begin the job in the run-next slot.
#[inline(always)]
pub(super) fn begin_woken(core: &Core) -> Option<Work> {
    with(|here| {
        let processor = here.processor.as_mut().filter(|processor| processor.is_current(core))?;
        let Job { work, group } = processor.pop_woken()?;
        processor.seat.advance();
        (here.group, here.jobs) = (group, here.jobs + 1);
        Some(work)
    })
}

/// Follows a change of layout, and tells whether the processor may still be held.
#[inline]
pub(super) fn follow_layout(core: &Core) -> bool {
    let may_hold = with(|here| {
        if here.processor.as_ref()?.epoch != Some(core.epoch.load(Relaxed)) {
            here.settle_in();
        }
        here.processor.as_ref().map(|processor| processor.may_be_held())
    });
    may_hold.unwrap_or(false)
}

pub(super) fn move_to(core: &Arc<Core>, node: usize) {
    let mut processor = unseat(core);
    if processor.node() != Some(node) {
        core.move_to(node, &mut processor);
    }
    seat(processor);
}

/// Takes the `job` if this is a worker of `core` that can run it next, and displaces nothing.
#[inline(always)]
pub(in crate::runtime) fn fill_run_next(core: &Arc<Core>, job: impl FnOnce() -> Option<Job>) {
    with(|here| {
        let processor = here.processor.as_mut().filter(|_| Arc::ptr_eq(&here.core, core))?;
        processor.fill_run_next(job)
    });
}

pub(in crate::runtime) fn submit(core: &Arc<Core>, job: Job, dispatch: Dispatch) {
    let mut job = Some(job);
    let local = with(|here| {
        let processor = here.processor.as_mut().filter(|_| Arc::ptr_eq(&here.core, core))?;
        Some(processor.push(core, job.take()?, dispatch))
    });
    if let Some(job) = job {
        if core.generation != fork::generation() {
            return fork::explain();
        }
        core.stamp.visit(|| {
            core.queues.push(job);
            core.notify();
        });
    } else if local == Some(true) {
        core.notify();
    }
}

/// Queues a task in the running task's group, or hands it back if this is no worker.
pub(crate) fn call_here(task: Box<dyn FnOnce() + Send>) -> Result<(), Box<dyn FnOnce() + Send>> {
    let mut task = Some(task);
    with(|here| {
        let job = Job { work: Work::Call(task.take()?), group: here.group.clone() };
        match &here.processor {
            Some(processor) => processor.push_back(&here.core, job),
            None => here.core.queues.push(job),
        }
        here.core.notify();
        Some(())
    });
    task.map_or(Ok(()), Err)
}

/// Whether other work is waiting for this thread's processor.
pub(in crate::runtime) fn is_needed() -> bool {
    let needed = with(|here| {
        let crowded = || !here.core.sleep.has_vacancy() && here.core.queues.has_work();
        Some(here.processor.as_ref()?.has_own_work() || crowded())
    });
    needed.unwrap_or(false)
}

/// Lets other workers have the jobs that were to run next, because the running job has more to do.
pub fn share_next() {
    with(|here| here.processor.as_mut()?.demote_next(&here.core).then(|| here.core.clone()))
        .inspect(|core| core.notify());
}

/// Says that the running job will not end soon, so that jobs it wakes go to other workers.
pub fn long_running() {
    with_processor(|processor| {
        processor.seat.mark_slow(processor.seat.progress());
        Some(())
    });
}

/// Has the monitor flush `activity` if the running job turns out slow, or with `None` no longer.
pub fn watch(activity: Option<Arc<dyn Activity>>) {
    with_processor(|processor| std::mem::replace(&mut *processor.seat.watched.lock(), activity));
}

/// Hands the processor over for a wait, and tells whether the thread had one.
pub(in crate::runtime) fn hand_over(core: &Arc<Core>, pause: Pause<'_>) -> Result<bool> {
    if !count_wait() {
        return Ok(false);
    }
    watch(None);
    core.begin_wait(pause, || (next_job(core), unseat(core))).map(|()| true)
}

/// The job that would run next here, unless the processor is to retire.
fn next_job(core: &Core) -> Option<Job> {
    with_processor(|processor| {
        // The hand-over looks for jobs again, which stands in for the wake-up.
        processor.is_current(core).then(|| processor.pop(core, &mut false))?
    })
}

/// Lets queued work have the processor first.
pub(crate) fn yield_processor() {
    let Some(core) = current_core().filter(|_| is_needed()) else {
        return crowding::offer_core();
    };
    let parker = Parker::new(None);
    count_wait();
    watch(None);
    let mut job = next_job(&core);
    // Changing places with a thread that waits needs no new one.
    let is_swap = matches!(job, Some(Job { work: Work::Resume(_), .. }));
    let step_aside = || {
        core.queues.push(parker.clone().into());
        (job.take(), unseat(&core))
    };
    if core
        .begin_wait(if is_swap { Pause::Unavoidable } else { Pause::Voluntary }, step_aside)
        .is_ok()
    {
        parker.await_processor();
    } else if let Some(job) = job {
        core.queues.push(job);
        core.notify();
    }
}

/// While this lives, the thread's processor is with another thread.
pub(crate) struct Lent(Arc<Core>);

pub(crate) fn lend_processor() -> Option<Lent> {
    current_core().filter(|core| hand_over(core, Pause::Voluntary).unwrap_or(false)).map(Lent)
}

impl Drop for Lent {
    fn drop(&mut self) {
        let parker = Parker::new(None);
        self.0.end_wait(parker.clone());
        parker.await_processor();
    }
}
