//! The processors that nobody holds and the threads that hold none, and every move between them.
//!
//! A thread is *running* (it holds a processor), *waiting* (it is inside a task and has handed its
//! processor over) or *spare*.

mod spares;
mod waits;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Wake;

use concrt_resource::Lease;

pub(super) use waits::Pause;

use self::spares::Spare;
use super::lending::Layout;
use super::parker::{Gift, Parker};
use super::processor::Processor;
use super::worker::Threads;
use super::{Core, monitor};
use crate::error::Result;
use crate::event::Event;
use crate::stats::SchedulerStats;
use crate::sync::MutexGuard;
use crate::sync::atomic::Ordering::{Acquire, Relaxed};
use crate::world;

#[derive(Default)]
pub(super) struct Pool {
    layout: Layout,
    pub(super) lease: Option<Arc<Lease>>,
    /// By index. The lowest is used first, so the highest retire when the limit falls.
    free: BTreeMap<usize, Box<Processor>>,
    /// The latest is used first, so the others can time out.
    spares: Vec<Spare>,
    /// How many times in a row every spare had slept on the core of whoever woke one.
    near_wakes: u32,
    running: usize,
    waiting: usize,
    /// The waits that can fail, by their parkers' tickets, which rise.
    refusable: BTreeMap<u64, Arc<Parker>>,
    last_ticket: u64,
    pub(super) threads: Threads,
    pub(super) shutdown_events: Vec<Event>,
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
        // The lowest that is free is then below the limit too.
        self.pool.running < self.pool.layout.limit()
    }

    fn has_thread(&self) -> bool {
        !self.pool.spares.is_empty() || self.pool.thread_count() < self.core.policy.max_threads()
    }

    fn make_processor(&mut self) {
        let processor = Processor::new(self.core.queues.seats.count());
        self.core.queues.seats.add(processor.seat.clone());
        self.pool.free.insert(processor.index, processor);
    }

    fn take_processor(&mut self) -> Option<Box<Processor>> {
        if !self.has_free_processor() {
            return None;
        }
        if self.pool.free.is_empty() {
            self.make_processor();
        }
        self.pool.free.keys().next().copied().map(|lowest| self.check_out(lowest))
    }

    fn check_out(&mut self, index: usize) -> Box<Processor> {
        self.core.queues.seats.set_listed(index, true);
        let mut processor = self.pool.free.remove(&index).expect("it is free");
        processor.is_surplus = false;
        processor
    }

    /// The caller looks for jobs again, as some may have moved.
    fn check_in(&mut self, processor: Box<Processor>) {
        if processor.index >= self.pool.layout.granted {
            processor.share_all(self.core);
            self.core.queues.seats.set_listed(processor.index, false);
        }
        self.pool.free.insert(processor.index, processor);
    }

    /// Gives up a processor. A thread that needs one to go on gets it first.
    fn put_processor(&mut self, processor: Box<Processor>) {
        self.pool.running -= 1;
        self.check_in(processor);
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
        self.pool.refusable.remove(&parker.ticket.load(Relaxed));
        self.give(parker, Gift::Resume(processor));
    }

    fn give(&mut self, parker: Arc<Parker>, gift: Gift) {
        self.pool.running += 1;
        self.gift = Some((parker, gift));
    }

    fn unlock(self) {
        // With no thread running, whoever queues a job must come and see what can be done.
        let has_thread = self.has_thread() || self.pool.running == 0;
        self.core.sleep.set_vacancy(self.has_free_processor() && has_thread);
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
            && let Some(parker) = locked.take_distant_spare()
        {
            let processor = locked.take_processor().expect("one is free");
            locked.give(parker, Gift::Search(processor));
            return locked.unlock();
        }
        // Ended under the lock, so whoever makes the next vacancy sees no search and wakes.
        self.sleep.end_search();
        self.sleep.before_last_look();
        let is_unstaffed = locked.pool.running == 0 && self.queues.has_work();
        // It stays listed until it has a processor, so that a second caller does not wake another.
        let refused = locked.pool.refusable.values().next_back().filter(|_| is_unstaffed).cloned();
        locked.unlock();
        refused.into_iter().for_each(Wake::wake);
        if is_unstaffed {
            monitor::rouse();
        }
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
        locked.pool.spares.push(Spare::of_this_thread(me));
        if searching {
            self.sleep.end_search();
        }
        let unwanted = !self.is_wanted();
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
        locked.pool.spares.push(Spare::of_this_thread(me));
        locked.resume(waiter, processor);
        locked.unlock();
        self.look_again();
    }

    /// Exchanges `processor` for a free one on `node`, if there is one.
    pub(super) fn move_to(self: &Arc<Self>, node: usize, processor: &mut Box<Processor>) -> bool {
        let mut locked = self.lock_pool();
        let (layout, made) = (&locked.pool.layout, self.queues.seats.count());
        let unmade = made..layout.limit().min(made + layout.cpus.len());
        let mut free =
            locked.pool.free.range(..layout.limit()).map(|(&index, _)| index).chain(unmade);
        let Some(index) =
            free.find(|&index| layout.cpu(index).is_some_and(|cpu| cpu.node() == node))
        else {
            return false;
        };
        (made..=index).for_each(|_| locked.make_processor());
        let left = std::mem::replace(processor, locked.check_out(index));
        locked.check_in(left);
        locked.unlock();
        self.look_again();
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
        processor.is_surplus = pool.running > pool.layout.limit();
    }

    /// A handle cannot keep it beyond the end of a simulated world.
    fn is_wanted(&self) -> bool {
        self.handles.load(Acquire) > 0 && !world::has_ended()
    }

    /// Dismisses every thread if there is no handle and no work. Only a running task can make a new
    /// handle, so none can appear once this has seen that no task runs.
    pub(super) fn end_if_finished(self: &Arc<Self>) {
        let mut locked = self.lock_pool();
        let pool = &mut *locked.pool;
        if pool.running + pool.waiting > 0 || self.is_wanted() || self.queues.has_work() {
            return;
        }
        let (spares, lease) = (std::mem::take(&mut pool.spares), pool.lease.take());
        locked.unlock();
        drop(lease);
        monitor::unregister(self);
        spares.iter().for_each(|spare| spare.parker.give(Gift::Dismissal));
    }

    pub(crate) fn on_shutdown(&self, event: Event) {
        self.pool.lock().shutdown_events.push(event);
    }
}
