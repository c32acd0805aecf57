//! The processors that nobody holds and the threads that hold none, and every move between them.
//!
//! A thread is *running* (it holds a processor), *waiting* (it is inside a task and has handed its
//! processor over) or *spare*. A wait that can fail does so rather than take the last thread, so
//! queued work has a thread to run it.

use std::collections::BTreeMap;
use std::sync::Arc;

use concrt_resource::Lease;

use super::job::{Job, Work};
use super::lending::Layout;
use super::parker::{Gift, Parker};
use super::processor::Processor;
use super::worker::Threads;
use super::{Core, monitor};
use crate::error::error;
use crate::internal::trace;
use crate::sync::MutexGuard;
use crate::sync::atomic::Ordering::{Acquire, Relaxed};
use crate::{ErrorKind, Event, Result, SchedulerStats};

#[derive(Default)]
pub(super) struct Pool {
    layout: Layout,
    pub(super) lease: Option<Arc<Lease>>,
    /// By index. The lowest is used first, so the highest retire when the limit falls.
    free: BTreeMap<usize, Box<Processor>>,
    /// The latest is used first, so the others can time out.
    spares: Vec<Arc<Parker>>,
    running: usize,
    waiting: usize,
    pub(super) threads: Threads,
    pub(super) shutdown_events: Vec<Event>,
}

/// What a thread does that is the last to run tasks, if no other can be started.
#[derive(Clone, Copy)]
pub(super) enum IfLast {
    Fail,
    Wait,
}

/// A locked pool, and what is to be done once it is unlocked.
struct Locked<'a> {
    core: &'a Arc<Core>,
    pool: MutexGuard<'a, Pool>,
    gift: Option<(Arc<Parker>, Gift)>,
}

impl Pool {
    fn thread_count(&self) -> usize {
        self.running + self.waiting + self.spares.len()
    }

    pub(super) fn running(&self) -> usize {
        self.running
    }

    pub(super) fn stats(&self, tasks_run: u64) -> SchedulerStats {
        SchedulerStats {
            virtual_processors: self.layout.granted,
            cpus: self.layout.cpus.to_vec(),
            threads: self.thread_count(),
            running_threads: self.running,
            waiting_threads: self.waiting,
            replaced_threads: self.layout.stand_ins,
            tasks_run,
            pinned_threads: self.threads.pinned,
            pinning_error: self.threads.pinning_error.clone(),
            priority_error: self.threads.priority_error.clone(),
        }
    }
}

impl Locked<'_> {
    fn has_free_processor(&self) -> bool {
        let lowest = self.pool.free.keys().next().copied();
        lowest.unwrap_or(self.core.queues.seat_count()) < self.pool.layout.limit()
    }

    fn has_thread(&self) -> bool {
        !self.pool.spares.is_empty() || self.pool.thread_count() < self.core.policy.max_threads()
    }

    fn make_processor(&mut self) {
        let processor = Processor::new(self.core.queues.seat_count());
        self.core.queues.add_seat(processor.seat.clone());
        self.pool.free.insert(processor.index, processor);
    }

    fn take_processor(&mut self) -> Option<Box<Processor>> {
        if !self.has_free_processor() {
            return None;
        }
        if self.pool.free.is_empty() {
            self.make_processor();
        }
        self.pool.free.pop_first().map(|(_, processor)| processor)
    }

    /// Gives up a processor. A thread that needs one to go on gets it first.
    fn put_processor(&mut self, processor: Box<Processor>) {
        self.pool.running -= 1;
        self.pool.free.insert(processor.index, processor);
        self.resume_next();
    }

    /// Gives a free processor to a thread that needs one to go on, and tells whether there were both.
    fn resume_next(&mut self) -> bool {
        let waiter = self.has_free_processor().then(|| self.core.queues.resumed.pop());
        let Some(waiter) = waiter.flatten() else { return false };
        let processor = self.take_processor().expect("one is free");
        self.resume(waiter, processor);
        true
    }

    fn resume(&mut self, parker: Arc<Parker>, processor: Box<Processor>) {
        self.pool.waiting -= 1;
        self.give(parker, Gift::Resume(processor));
    }

    fn give(&mut self, parker: Arc<Parker>, gift: Gift) {
        self.pool.running += 1;
        self.gift = Some((parker, gift));
    }

    fn add_spare(&mut self) -> Result<()> {
        let parker = self.pool.threads.spawn(self.core)?;
        self.pool.spares.push(parker);
        Ok(())
    }

    /// If the system refuses a thread, the work waits for one that exists.
    fn take_spare(&mut self) -> Option<Arc<Parker>> {
        if self.pool.spares.is_empty() && self.has_thread() {
            _ = self.add_spare();
        }
        self.pool.spares.pop()
    }

    fn unlock(self) {
        self.core.sleep.set_vacancy(self.has_free_processor() && self.has_thread());
        let Self { pool, gift, .. } = self;
        drop(pool);
        if let Some((parker, gift)) = gift {
            parker.give(gift);
            monitor::rouse();
        }
    }
}

impl Core {
    fn lock_pool<'a>(self: &'a Arc<Self>) -> Locked<'a> {
        Locked { core: self, pool: self.pool.lock(), gift: None }
    }

    pub(super) fn start_first_thread(self: &Arc<Self>) -> Result<()> {
        self.lock_pool().add_spare()
    }

    /// Wakes a worker for a job that has just been queued, if one is needed and can be had.
    #[inline]
    pub(super) fn notify(self: &Arc<Self>) {
        if self.sleep.should_wake() {
            self.wake_searcher();
        }
    }

    fn wake_searcher(self: &Arc<Self>) {
        let mut locked = self.lock_pool();
        if locked.has_free_processor()
            && let Some(parker) = locked.take_spare()
        {
            let processor = locked.take_processor().expect("one is free");
            locked.give(parker, Gift::Search(processor));
        } else {
            // Ended under the lock, so whoever makes the next vacancy sees no search and wakes.
            self.sleep.end_search();
        }
        locked.unlock();
    }

    /// Looks for jobs whose owners counted on a search that has ended, or found no vacancy.
    pub(super) fn look_again(self: &Arc<Self>) {
        self.sleep.before_last_look();
        if self.sleep.has_vacancy() && self.queues.has_work() {
            self.notify();
        }
    }

    /// Makes the running thread a spare, because it found nothing to do or must retire.
    pub(super) fn rest(
        self: &Arc<Self>,
        me: &Arc<Parker>,
        processor: Box<Processor>,
        searching: bool,
    ) {
        let mut locked = self.lock_pool();
        locked.put_processor(processor);
        locked.pool.spares.push(me.clone());
        if searching {
            self.sleep.end_search();
        }
        let unwanted = self.handles.load(Acquire) == 0;
        locked.unlock();
        self.look_again();
        if unwanted {
            self.end_if_finished();
        }
    }

    /// Makes the running thread a spare, so that `waiter` can go on.
    pub(super) fn make_way(
        self: &Arc<Self>,
        me: &Arc<Parker>,
        processor: Box<Processor>,
        waiter: Arc<Parker>,
    ) {
        let mut locked = self.lock_pool();
        locked.pool.running -= 1;
        locked.pool.spares.push(me.clone());
        locked.resume(waiter, processor);
        locked.unlock();
        self.look_again();
    }

    /// Hands the running thread's processor over. `take` gives up the job that was to run next, and
    /// the processor.
    pub(super) fn begin_wait(
        self: &Arc<Self>,
        if_last: IfLast,
        take: impl FnOnce() -> (Option<Job>, Box<Processor>),
    ) -> Result<()> {
        let mut locked = self.lock_pool();
        if locked.pool.running + locked.pool.spares.len() == 1 {
            match (locked.has_thread(), if_last) {
                (true, IfLast::Fail) => locked.add_spare()?,
                (true, IfLast::Wait) => _ = locked.add_spare(),
                (false, IfLast::Fail) => {
                    drop(locked);
                    return Err(self.too_many_threads());
                }
                (false, IfLast::Wait) => {}
            }
        }
        let (job, processor) = take();
        match job {
            Some(Job { work: Work::Resume(waiter), .. }) => {
                locked.pool.running -= 1;
                locked.resume(waiter, processor);
            }
            Some(job) if let Some(spare) = locked.take_spare() => {
                locked.pool.running -= 1;
                locked.give(spare, Gift::Run(processor, job));
            }
            job => {
                job.into_iter().for_each(|job| processor.push_back(self, job));
                locked.put_processor(processor);
            }
        }
        locked.pool.waiting += 1;
        locked.unlock();
        self.look_again();
        Ok(())
    }

    #[cold]
    fn too_many_threads(&self) -> crate::Error {
        let (name, limit) = (&self.policy.name, self.policy.max_threads());
        trace!(warn, "thread limit reached", scheduler = name, max_threads = limit);
        let advice = format!(
            "blocking here would leave none of its {limit} to run tasks; \
             await the `_async` form in an async task, or raise max_threads"
        );
        error(ErrorKind::TooManyThreads, Some(name), advice)
    }

    /// Finds a processor for a thread whose wait has ended, now or when one comes free.
    pub(super) fn end_wait(self: &Arc<Self>, waiter: Arc<Parker>) {
        let mut locked = self.lock_pool();
        match locked.take_processor() {
            Some(processor) => locked.resume(waiter, processor),
            None => self.queues.resumed.push(waiter),
        }
        locked.unlock();
    }

    /// Exchanges `processor` for a free one on `node`, if there is one.
    pub(super) fn move_to(self: &Arc<Self>, node: usize, processor: &mut Box<Processor>) -> bool {
        let mut locked = self.lock_pool();
        let (layout, made) = (&locked.pool.layout, self.queues.seat_count());
        let unmade = made..layout.limit().min(made + layout.cpus.len());
        let mut free =
            locked.pool.free.range(..layout.limit()).map(|(&index, _)| index).chain(unmade);
        let Some(index) =
            free.find(|&index| layout.cpu(index).is_some_and(|cpu| cpu.node() == node))
        else {
            return false;
        };
        (made..=index).for_each(|_| locked.make_processor());
        let left =
            std::mem::replace(processor, locked.pool.free.remove(&index).expect("it is free"));
        locked.pool.free.insert(left.index, left);
        locked.unlock();
        true
    }

    /// Edits the layout. Workers follow it between tasks.
    pub(super) fn change_layout(
        self: &Arc<Self>,
        edit: impl FnOnce(&mut Layout, Option<&Lease>),
    ) -> Layout {
        let mut locked = self.lock_pool();
        let Pool { layout, lease, .. } = &mut *locked.pool;
        edit(layout, lease.as_deref());
        let layout = layout.clone();
        self.epoch.fetch_add(1, Relaxed);
        // They bring their own threads, so they can go on even at the thread limit.
        while locked.resume_next() {
            locked.unlock();
            locked = self.lock_pool();
        }
        locked.unlock();
        self.look_again();
        layout
    }

    pub(super) fn refresh(&self, processor: &mut Processor) {
        let pool = self.pool.lock();
        processor.adopt(pool.layout.clone(), self.epoch.load(Relaxed));
    }

    /// Whether there are more spares than could be put to work at once.
    pub(super) fn has_surplus(&self) -> bool {
        let pool = self.pool.lock();
        pool.spares.len() + pool.running > pool.layout.granted
    }

    /// Lets a spare that has not been needed for long end, if it is surplus and still spare.
    pub(super) fn try_retire(self: &Arc<Self>, me: &Arc<Parker>) -> bool {
        let mut locked = self.lock_pool();
        let pool = &mut *locked.pool;
        let surplus = pool.spares.len() + pool.running > pool.layout.granted;
        let at = pool.spares.iter().position(|spare| surplus && Arc::ptr_eq(spare, me));
        let retired = at.map(|at| pool.spares.remove(at)).is_some();
        locked.unlock();
        retired
    }

    /// Dismisses every thread if there is no handle and no work. Only a running task can make a new
    /// handle, so none can appear once this has seen that no task runs.
    pub(super) fn end_if_finished(self: &Arc<Self>) {
        let mut locked = self.lock_pool();
        let pool = &mut *locked.pool;
        if pool.running + pool.waiting > 0
            || self.handles.load(Acquire) > 0
            || self.queues.has_work()
        {
            return;
        }
        let (spares, lease) = (std::mem::take(&mut pool.spares), pool.lease.take());
        locked.unlock();
        drop(lease);
        monitor::unregister(self);
        spares.iter().for_each(|spare| spare.give(Gift::Dismissal));
    }

    pub(crate) fn on_shutdown(&self, event: Event) {
        self.pool.lock().shutdown_events.push(event);
    }
}
