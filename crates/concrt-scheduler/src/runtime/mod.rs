//! The machinery behind a scheduler.
//!
//! A *processor* is a permit to compute, with a queue. It is an owned value that moves between
//! threads, and a thread runs tasks only while it holds one. Processors that nobody holds and
//! threads that hold none wait in the *pool*.
//!
//! Lock order: the pool, then the resource manager or any one spin lock. The monitor's lock is
//! never held with another.

mod crowding;
mod job;
mod lending;
mod monitor;
mod parker;
mod patience;
mod place;
mod pool;
mod processor;
mod queues;
mod rescue;
mod seat;
mod sleep;
mod sleepers;
mod worker;

#[cfg(all(test, concrt_loom))]
mod models;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use concrt_resource::ResourceManager;

pub use job::{Dispatch, Turn};
pub(crate) use parker::Parker;
pub use patience::linger;
#[cfg(feature = "sim")]
pub(crate) use patience::wait;
pub use place::{Hold, Place};
pub use sleepers::Sleeper;
pub(crate) use worker::here::{
    call_here, current_core, job_number, lend_processor, slice_is_over, yield_processor,
};
pub use worker::here::{has_processor, long_running, share_next, waits_so_far, watch};

use crate::census::{self, Report, Resident};
use crate::error::Result;
use crate::policy::Policy;
use crate::stats::SchedulerStats;
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sync::{CachePadded, Lock, Mutex, fork};
use crate::world::Stamp;

/// One scheduler. It works whether or not it has handles: they only say when its threads may end.
pub(crate) struct Core {
    pub(crate) id: u64,
    pub(crate) policy: Policy,
    /// Of the process that has its threads.
    generation: usize,
    stamp: Stamp,
    manager: ResourceManager,
    /// The manager's budget when the first claim was made.
    first_budget: usize,
    /// A copy of the layout's count, for those who cannot take the pool's lock.
    granted: std::sync::atomic::AtomicUsize,
    queues: queues::Queues,
    sleep: sleep::Sleep,
    pool: CachePadded<Mutex<pool::Pool>>,
    sleepers: CachePadded<Lock<sleepers::Sleepers>>,
    /// Counts changes to the layout, so that a worker notices them with one load between tasks.
    epoch: AtomicUsize,
    /// The demand last told to the resource manager.
    demand: AtomicUsize,
    handles: CachePadded<AtomicUsize>,
}

impl Core {
    pub(crate) fn new(policy: Policy) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let manager = policy.resource_manager();
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            generation: fork::generation(),
            stamp: Stamp::here(),
            first_budget: manager.budget(),
            granted: 0.into(),
            queues: queues::Queues::new(&manager.topology().nodes()),
            sleep: sleep::Sleep::default(),
            pool: CachePadded::default(),
            sleepers: CachePadded::default(),
            epoch: AtomicUsize::new(0),
            demand: AtomicUsize::new(0),
            handles: CachePadded::default(),
            manager,
            policy,
        })
    }

    /// Takes a share of the machine, and starts the one thread that a scheduler always has.
    pub(crate) fn start(self: &Arc<Self>) -> Result<()> {
        self.start_first_thread()?;
        self.take_lease();
        monitor::register(self)?;
        census::enrol(self);
        Ok(())
    }

    /// # Panics
    /// If it belongs to another simulated world than the calling thread.
    #[inline]
    pub(crate) fn check_world(&self) {
        self.stamp.check(|| format!("the scheduler {:?}", self.policy.name));
    }

    pub(crate) fn stats(&self) -> SchedulerStats {
        let tasks_run = self.queues.seats.all().map(|seat| seat.progress()).sum();
        self.pool.lock().stats(tasks_run)
    }
}

impl Resident for Core {
    /// If it is busy, the last worker to rest does this.
    fn evict(self: Arc<Self>) {
        self.end_if_finished();
    }

    fn report(self: Arc<Self>, report: &mut Report) {
        if self.queues.has_work() && self.pool.lock().running() == 0 {
            report.say(self.unstaffed());
        }
    }
}
